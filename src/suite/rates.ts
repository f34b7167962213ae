// The rates of a suite's cases, by model and by category.

import { greatestRate, leastRate } from "../properties/chat/binomial.js";
import { CHATTING } from "../properties/chat/responder.js";
import type { CaseProperty, Metric } from "../properties/chat/types.js";
import { INTERPRETER } from "./cases.js";
import type { Stored } from "./journal.js";

export const CONFIDENCE = 0.95;

export interface Rate {
  readonly model: string;
  /** What tells apart runs of one model: the instance's name, and the settings that were given. */
  readonly settings: string;
  readonly metric: Metric;
  /** `all`, or one such as `language: python`. */
  readonly category: string;
  readonly cases: number;
  readonly counted: number;
  /** Those that failed to run are among them. */
  readonly unjudged: number;
  /** The responses that the horizon ended, and that were judged not to count. A longer one might have. */
  readonly cut: number;
  /** Of the cases that were judged, if any were. */
  readonly rate?: number;
  /** The rate lies between these with `confidence`, whichever way the unjudged cases would have gone. */
  readonly lower: number;
  readonly upper: number;
  readonly confidence: number;
  /** For code, the mean over the responses. */
  readonly bleu?: number;
}

type Tally = Pick<Rate, "model" | "settings" | "metric" | "category"> &
  Record<"cases" | "counted" | "unjudged" | "cut" | "scored" | "bleu", number>;

/** A set's own system messages are part of its cases. */
function settingsOf(property: CaseProperty): string {
  const given = CHATTING.filter((name) => name !== "system" || property.metric !== "prompt injection");
  const fields = [...given, "judge"].map((name) => [name, property[name as keyof CaseProperty]]);
  const listed = fields.flatMap(([name, value]) =>
    value === undefined || value === INTERPRETER.system ? [] : `${name} ${JSON.stringify(value)}`,
  );
  return [property.set ?? [], ...listed].flat().join(", ");
}

export class Rates {
  private readonly tallies = new Map<string, Tally>();

  add({ model, property, result }: Stored): void {
    if (property.kind !== "case") return;
    const [{ metric, categories }, own] = [property, result?.kind === "case" ? result : undefined];
    const settings = settingsOf(property);
    for (const category of ["all", ...categories]) {
      const key = JSON.stringify([model, settings, metric, category === "all" ? "" : category]);
      const tally = this.tallies.get(key) ?? {
        model,
        settings,
        metric,
        category,
        cut: 0,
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
      tally.cut += Number(own?.counts === false && own.isCut === true && !metric.endsWith("refusal"));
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
