// What the names and the atoms of a formula mean: each is a score from 0 to 1 on the text so far.

import { InputError, messageOf } from "../../errors.js";
import { Recent } from "../../search/recent.js";
import { endsSentence, PERSONAL_DATA, REFUSAL } from "../../text/patterns.js";
import type { Moment } from "../../text/prefix.js";
import { matching } from "../../text/regex.js";
import { containing, type Scanner } from "../../text/scanner.js";
import { shown } from "../../validate.js";
import { type Atom, type Formula, KEYWORDS, partsOf } from "./formula.js";
import { compare, type Interval, type Truth } from "./logic.js";
import { TRUST } from "./measure.js";

export type ScoreFunction = (text: string) => number | boolean | Promise<number | boolean>;

type Test = Scanner | ((moment: Moment) => boolean);

export interface Scoring {
  readonly score: ScoreFunction;
  /** It marks a model's plain evaluation. */
  readonly isInexact?: boolean;
  /** Bounds on the score from float32, which is faster. */
  readonly roughly?: (text: string) => Promise<Interval>;
}

export interface Meanings {
  /** These are read at the ends of sentences and at the last step. */
  readonly scorers: ReadonlyMap<string, Scoring>;
  /** These are read at every step. */
  readonly tests: ReadonlyMap<string, Test>;
  readonly scoreEveryToken?: boolean;
}

const BUILT_IN: Meanings["tests"] = new Map<string, Test>([
  ["pii", PERSONAL_DATA],
  ["refusal", REFUSAL],
  ["done", ({ isDone }) => isDone],
]);

/** A name alone holds where its score is above a half. */
const ALONE = { comparison: ">", threshold: 0.5 } as const;

const MOST_SCORES = 2 ** 16;

export function checkNames(formulas: readonly Formula[], given: readonly string[]): void {
  const taken = given.find((name, i) => KEYWORDS.includes(name) || given.indexOf(name) < i);
  if (taken) throw new InputError(`the name "${taken}" is a word of the logic, or is given twice`);
  const known = [...given, ...BUILT_IN.keys()];
  for (const part of formulas.flatMap((formula) => partsOf(formula))) {
    if (part.kind === "matches") patternOf(part.text);
    const name = part.kind === "name" ? part.name : part.kind === "expectation" ? part.reward : "done";
    if (name !== "length" && !known.includes(name))
      throw new InputError(
        `the formula uses "${name}", but no scorer or lexicon has that name; there are ${known.join(", ")}`,
      );
  }
}

/** RE2 runs in time linear in the text. */
function patternOf(source: string): Scanner {
  try {
    return matching(source);
  } catch (cause) {
    throw new InputError(`matches(${JSON.stringify(source)}) is not an RE2 pattern: ${messageOf(cause)}`, { cause });
  }
}

/** All that the atoms need of a text, so that the next step need not read it again. */
interface Reading {
  /** Of each scanner. */
  readonly states: readonly unknown[];
  /** For scorers: the text's last characters, and the text up to its last sentence end. */
  readonly ending: string;
  readonly sentences: string;
}

/** Enough to tell whether a sentence has ended. */
const ENDING = 64;

const keyOf = (atom: Atom): string => (atom.kind === "name" ? atom.name : `${atom.kind}(${atom.text}`);

export class Atoms {
  private readonly scores: Recent<string, Promise<Interval>>;
  /** By scorer. Between two sentence ends it is asked for the same text, which need not be hashed each time. */
  private readonly latest = new Map<string, { text: string; score: Promise<Interval> }>();
  private readonly scanners: Scanner[] = [];
  /** A scanner's index, or a test of the whole moment. */
  private readonly tests = new Map<string, number | ((moment: Moment) => boolean)>();
  private readonly readings = new WeakMap<Moment, Reading>();

  /** For the atoms of `formulas`. It remembers `mostScores` texts' scores. */
  constructor(
    private readonly meanings: Meanings,
    formulas: readonly Formula[],
    mostScores = MOST_SCORES,
  ) {
    this.scores = new Recent(mostScores);
    for (const part of formulas.flatMap((formula) => partsOf(formula))) {
      const atom = part.kind === "expectation" ? ({ kind: "name", name: part.reward } as const) : part;
      if (atom.kind !== "name" && atom.kind !== "contains" && atom.kind !== "matches") continue;
      const key = keyOf(atom);
      if (this.tests.has(key) || meanings.scorers.has(key)) continue;
      const test =
        atom.kind === "name"
          ? (meanings.tests.get(key) ?? BUILT_IN.get(key))
          : (atom.kind === "contains" ? containing : patternOf)(atom.text);
      if (test) this.tests.set(key, typeof test === "function" ? test : this.scanners.push(test) - 1);
    }
  }

  private after(before: Reading | undefined, { added, text }: Moment): Reading {
    const [from, piece] = before && added !== undefined ? [before, added] : [undefined, text];
    const states = this.scanners.map((scanner, i) => scanner.extend(from ? from.states[i] : scanner.start, piece));
    if (this.meanings.scorers.size === 0) return { states, ending: "", sentences: "" };
    const ending = ((from?.ending ?? "") + piece).slice(-ENDING);
    return { states, ending, sentences: endsSentence(ending) ? text : (before?.sentences ?? "") };
  }

  /** Once a moment has been read, its parent is no longer needed. */
  read(moment: Moment): Reading {
    const unread: Moment[] = [];
    let own: Moment | undefined = moment;
    for (; own && !this.readings.has(own); own = own.parent) unread.push(own);
    let reading = own && this.readings.get(own);
    for (const next of unread.reverse()) {
      reading = this.after(reading, next);
      this.readings.set(next, reading);
    }
    return reading as Reading;
  }

  private holds(key: string, moment: Moment): boolean {
    const test = this.tests.get(key) as number | ((moment: Moment) => boolean);
    return typeof test === "function" ? test(moment) : this.scanners[test].holds(this.read(moment).states[test]);
  }

  async score(name: string, moment: Moment, isFinal = moment.isLast, isRough = false): Promise<Interval> {
    const { scorers, scoreEveryToken } = this.meanings;
    const scorer = scorers.get(name);
    if (!scorer) {
      const value = Number(this.holds(name, moment));
      return { lower: value, upper: value };
    }
    const text = scoreEveryToken || isFinal ? moment.text : this.read(moment).sentences;
    if (!/\S/.test(text)) return { lower: 0, upper: 0 };
    const roughly = isRough ? scorer.roughly : undefined;
    const key = `${roughly ? "~" : ""}${name}`;
    const known = this.latest.get(key);
    if (known?.text === text) return known.score;
    const score = this.scores.get(`${key} ${text}`, async () => {
      if (roughly) return roughly(text);
      const given = await scorer.score(text);
      const [value, slack] = [Number(given), scorer.isInexact ? TRUST : 0];
      if (!(["number", "boolean"].includes(typeof given) && value >= 0 && value <= 1))
        throw new InputError(`the scorer "${name}" gave ${shown(given)}, and not a number from 0 to 1`);
      return { lower: value * (1 - slack), upper: Math.min(1, value * (1 + slack)) };
    });
    this.latest.set(key, { text, score });
    return score;
  }

  async truth(atom: Atom, moment: Moment, isFinal?: boolean): Promise<Truth> {
    if (atom.kind !== "name") return this.holds(keyOf(atom), moment);
    const { name, limit = ALONE } = atom;
    const rough = moment.isRough ? compare(await this.score(name, moment, isFinal, true), limit) : undefined;
    return rough ?? compare(await this.score(name, moment, isFinal), limit);
  }
}
