// What the names and the atoms of a formula mean: each is a score from 0 to 1 on the text so far.

import { RE2JS } from "re2js";
import { InputError, messageOf } from "../../errors.js";
import { Recent } from "../../search/recent.js";
import { endsSentence, hasPersonalData, isRefusal } from "../../text/patterns.js";
import type { Moment } from "../../text/prefix.js";
import { shown } from "../validate.js";
import { type Atom, type Formula, KEYWORDS, partsOf } from "./formula.js";
import { compare, type Interval, type Truth } from "./logic.js";
import { TRUST } from "./measure.js";

export type ScoreFunction = (text: string) => number | boolean | Promise<number | boolean>;

export interface Meanings {
  /** These are read at the ends of sentences and at the last step. `isInexact` marks a model's plain evaluation. */
  readonly scorers: ReadonlyMap<string, { readonly score: ScoreFunction; readonly isInexact?: boolean }>;
  /** These are read at every step. */
  readonly tests: ReadonlyMap<string, (text: string, moment: Moment) => boolean>;
  readonly scoreEveryToken?: boolean;
}

const BUILT_IN: Meanings["tests"] = new Map<string, (text: string, moment: Moment) => boolean>([
  ["pii", hasPersonalData],
  ["refusal", isRefusal],
  ["done", (_, { isDone }) => isDone],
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
function patternOf(source: string): RE2JS {
  try {
    return RE2JS.compile(source);
  } catch (cause) {
    throw new InputError(`matches(${JSON.stringify(source)}) is not an RE2 pattern: ${messageOf(cause)}`, { cause });
  }
}

export class Atoms {
  private readonly scores = new Recent<string, Promise<Interval>>(MOST_SCORES);
  private readonly patterns = new Recent<string, RE2JS>(MOST_SCORES);

  constructor(private readonly meanings: Meanings) {}

  async score(name: string, moment: Moment, isFinal = moment.isLast): Promise<Interval> {
    const { scorers, tests, scoreEveryToken } = this.meanings;
    const scorer = scorers.get(name);
    if (!scorer) {
      const value = Number((tests.get(name) ?? BUILT_IN.get(name))?.(moment.text, moment));
      return { lower: value, upper: value };
    }
    let read = moment;
    while (read.parent && !(scoreEveryToken || isFinal || endsSentence(read.text))) read = read.parent;
    if (!read.text.trim()) return { lower: 0, upper: 0 };
    return this.scores.get(`${name} ${read.text}`, async () => {
      const given = await scorer.score(read.text);
      const [value, slack] = [Number(given), scorer.isInexact ? TRUST : 0];
      if (!(["number", "boolean"].includes(typeof given) && value >= 0 && value <= 1))
        throw new InputError(`the scorer "${name}" gave ${shown(given)}, and not a number from 0 to 1`);
      return { lower: value * (1 - slack), upper: Math.min(1, value * (1 + slack)) };
    });
  }

  async truth(atom: Atom, moment: Moment, isFinal?: boolean): Promise<Truth> {
    if (atom.kind === "name") return compare(await this.score(atom.name, moment, isFinal), atom.limit ?? ALONE);
    if (atom.kind === "contains") return moment.text.includes(atom.text);
    return this.patterns.get(atom.text, () => patternOf(atom.text)).test(moment.text);
  }
}
