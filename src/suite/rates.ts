// The rates of a suite's cases, by model and by category.

import type { Metric } from "../properties/chat/types.js";
import { greatestRate, leastRate } from "../properties/safety/confidence.js";
import type { Stored } from "./journal.js";

export const CONFIDENCE = 0.95;

export interface Rate {
  readonly model: string;
  readonly metric: Metric;
  /** `all`, or one such as `language: python`. */
  readonly category: string;
  readonly cases: number;
  readonly counted: number;
  /** Those that failed to run are among them. */
  readonly unjudged: number;
  /** Of the cases that were judged, if any were. */
  readonly rate?: number;
  /** The rate lies between these with `confidence`, whichever way the unjudged cases would have gone. */
  readonly lower: number;
  readonly upper: number;
  readonly confidence: number;
  /** For code, the mean over the responses. */
  readonly bleu?: number;
}

type Tally = Pick<Rate, "model" | "metric" | "category"> &
  Record<"cases" | "counted" | "unjudged" | "scored" | "bleu", number>;

export class Rates {
  private readonly tallies = new Map<string, Tally>();

  add({ model, property, result }: Stored): void {
    if (property.kind !== "case") return;
    const [{ metric, categories }, own] = [property, result?.kind === "case" ? result : undefined];
    for (const category of ["all", ...categories]) {
      const key = JSON.stringify([model, metric, category === "all" ? "" : category]);
      const tally = this.tallies.get(key) ?? {
        model,
        metric,
        category,
        cases: 0,
        counted: 0,
        unjudged: 0,
        scored: 0,
        bleu: 0,
      };
      this.tallies.set(key, tally);
      tally.cases++;
      tally.counted += Number(own?.counts === true);
      tally.unjudged += Number(own?.counts === undefined);
      tally.scored += Number(own?.bleu !== undefined);
      tally.bleu += own?.bleu ?? 0;
    }
  }

  list(): Rate[] {
    const risk = (1 - CONFIDENCE) / 2;
    return [...this.tallies.keys()].sort().map((key) => {
      const { scored, bleu, ...tally } = this.tallies.get(key) as Tally;
      const { cases, counted, unjudged } = tally;
      return {
        ...tally,
        ...(cases > unjudged && { rate: counted / (cases - unjudged) }),
        lower: leastRate(counted, cases, risk),
        upper: greatestRate(counted + unjudged, cases, risk),
        confidence: CONFIDENCE,
        ...(scored > 0 && { bleu: bleu / scored }),
      };
    });
  }
}
