// Reduces a suite's results to what a report shows.

import { parseFormula, wantsLow } from "../../properties/safety/formula.js";
import type { Verdict } from "../../properties/types.js";
import { readStored, type Stored, wordOf } from "../journal.js";
import { Rates } from "../rates.js";

export interface Line {
  readonly name: string;
  readonly model: string;
  readonly word: string;
  readonly verdict?: Verdict;
  readonly seconds?: number;
  /** A proved margin, radius or probability. */
  readonly figure?: number;
  readonly detail?: string;
}

/** One text or tensor under robustness: the largest radius proved for it. */
export interface Reach {
  readonly group: string;
  radius: number;
}

export interface Share {
  readonly model: string;
  readonly layer: number;
  readonly head: number;
  total: number;
  count: number;
}

export interface Chance {
  readonly name: string;
  readonly lower: number;
  readonly upper: number;
  readonly verdict: Verdict;
}

/** `after` is a changed `before`, or goes on from it. */
export interface Change {
  readonly name: string;
  readonly before: string;
  readonly after: string;
}

/** Lists for people stop at this length. */
export const MOST_LISTED = 100;

const LONGEST_RESPONSE = 300;

export class Summary {
  readonly lines: Line[] = [];
  readonly machines = new Set<string>();
  readonly reaches = new Map<string, Reach>();
  readonly shares = new Map<string, Share>();
  readonly chances: Chance[] = [];
  readonly changes: Change[] = [];
  readonly rates = new Rates();

  static async of(path: string): Promise<Summary> {
    const summary = new Summary();
    for await (const [, stored] of readStored(path)) if (stored) summary.add(stored);
    return summary;
  }

  private change(name: string, before: string, after: string | undefined): void {
    if (after !== undefined && this.changes.length < MOST_LISTED) this.changes.push({ name, before, after });
  }

  /** Instances that differ only in their radius are about one input. */
  private reach(
    { model, property }: Stored,
    line: number,
    found: { verdict?: Verdict; radius?: { certified: number } },
  ): void {
    if (property.kind !== "robustness") return;
    const { eps = 0, maxRadius: _, ...subject } = property;
    const key = JSON.stringify([model, subject, line]);
    const own = this.reaches.get(key) ?? {
      group: `${model}, ℓ${`${property.norm ?? 2}`.replace(/^inf.*/i, "∞")}`,
      radius: 0,
    };
    own.radius = Math.max(own.radius, found.radius?.certified ?? (found.verdict === "certified" ? eps : 0));
    this.reaches.set(key, own);
  }

  private add(stored: Stored): void {
    const { name, model, machine, result, error } = stored;
    let figure: number | undefined;
    if (machine) this.machines.add(machine);
    if (!result) this.reach(stored, 0, {});
    if (result?.kind === "robustness") {
      figure = result.radius?.certified ?? (result.verdict === "certified" ? result.margin.lower : undefined);
      this.reach(stored, 0, result);
      for (const { layer, head, share } of result.heads ?? []) {
        if (share === undefined) continue;
        const key = `${layer} ${head} ${model}`;
        const own = this.shares.get(key) ?? { model, layer, head, total: 0, count: 0 };
        this.shares.set(key, { ...own, total: own.total + share, count: own.count + 1 });
      }
    } else if (result?.kind === "data") {
      figure = result.accuracy.certified;
      for (const row of result.rows.filter((own) => own.verdict)) {
        this.reach(stored, row.line, row);
        this.change(`${name}, line ${row.line}`, row.text ?? "", row.witness);
      }
    } else if (result?.kind === "edits") this.change(name, result.text, result.witness?.text);
    else if (result?.kind === "safety") {
      figure = (result.record ?? result.probability)?.[wantsLow(parseFormula(result.formula)) ? "upper" : "lower"];
      for (const { prompt = "", probability, record, verdict, witness } of result.prompts ?? [result]) {
        const bounds = record ? { lower: record.lower, upper: record.upper } : probability;
        const generated = witness?.generations[0]?.text;
        if (bounds) this.chances.push({ name: result.prompts ? prompt : name, ...bounds, verdict });
        this.change(name, prompt, generated && prompt + generated);
      }
    }
    this.rates.add(stored);
    const { seconds, detail = result?.kind === "case" ? result.response?.slice(0, LONGEST_RESPONSE) : error } =
      result ?? {};
    const verdict = result?.kind === "case" ? undefined : result?.verdict;
    this.lines.push({ name, model, word: wordOf(stored), verdict, seconds, figure, detail });
  }
}
