// Bounds on a mean from samples. Those of `Samples` hold at every size at once, so that sampling may stop whenever it likes.
//
// For independent x in [0, 1] with mean at most m, and a stake c in [0, 1], the product of 1 − c + c·x/m is a
// supermartingale that starts at 1. So is a mixture over stakes, and by Ville's inequality it ever reaches 1/risk with
// probability at most `risk`. It falls as m grows, so every m at which it has reached that is ruled out together.

import { edge } from "../../numbers.js";
import type { Interval } from "./logic.js";

/** The best stake is (mean − m)/(1 − m). Thresholds are mostly near 1, where that is large, so those weigh most. */
const STAKES = [1, 0.85, 0.7, 0.55, 0.4, 0.25, ...Array.from({ length: 14 }, (_, i) => 2 ** -(i + 3))];
const WEIGHTS = STAKES.map((stake) => (stake > 0.2 ? 0.8 / 6 : 0.199 / 14));

/** Independent values in [0, 1]. */
export class Samples {
  private readonly counts = new Map<number, number>();

  add(value: number): void {
    this.counts.set(value, (this.counts.get(value) ?? 0) + 1);
  }

  private least(risk: number, read: (value: number) => number): number {
    const wealth = (mean: number): number =>
      STAKES.reduce((sum, stake, i) => {
        let logarithm = 0;
        for (const [value, count] of this.counts)
          logarithm += count * Math.log(1 - stake + (stake * read(value)) / mean);
        return sum + WEIGHTS[i] * Math.exp(logarithm);
      }, 0);
    return edge(0, 1, (mean) => wealth(mean) * risk >= 1);
  }

  /** Each is wrong, at any time at all, with probability at most `risk`. */
  lower(risk: number): number {
    return this.least(risk, (value) => value);
  }

  upper(risk: number): number {
    return 1 - this.least(risk, (value) => 1 - value);
  }
}

/** Between two coins. */
function divergence(p: number, q: number): number {
  const term = (a: number, b: number): number => (a > 0 ? a * Math.log(a / b) : 0);
  return term(p, q) + term(1 - p, 1 - q);
}

/** Covers the rounding of `divergence`. */
const SLACK = 1e-12;

/** Every q with kl(p‖q) ≤ budget, for some p in the interval. */
export function withinDivergence({ lower, upper }: Interval, budget: number): Interval {
  return {
    lower: edge(0, lower, (q) => divergence(lower, q) > budget + SLACK),
    upper: edge(1, upper, (q) => divergence(upper, q) > budget + SLACK),
  };
}
