// Searches for the radius at which a test stops holding.

import { edge } from "../numbers.js";

/** Radii are tried at three significant digits, so the one that is printed is the one that was tested. */
export const rounded = (radius: number): number => Number(radius.toPrecision(3));

/** The share of the lead that a bound used up at a radius. */
export type Loss = readonly [radius: number, share: number];

export interface Search {
  readonly start: number;
  /** The search gives up outside these radii. */
  readonly least: number;
  readonly greatest: number;
  /** It ends when the two sides, or the lower one and the estimate, are within this ratio. */
  readonly ratio: number;
  /** The factor of its first step. Each later one is twice as far from 1. */
  readonly stride?: number;
  /** A radius that is known to hold, and one that is known not to. */
  readonly known?: number;
  readonly failed?: number;
  /** The caller adds to these as it goes, for estimates of the answer. */
  readonly losses?: readonly Loss[];
}

/** After this many guesses, they are taken to be creeping, and the search strides again. */
const MOST_GUESSES = 6;

/** The share of the way to an estimate that a step leaves out. */
const SHORTFALL = 0.1;

/** An estimate ends the search only from a bound that used this share of the lead. From further away it can be far too low. */
const SURE_SHARE = 0.3;

/**
 * Strides out from `start` until `holds` has been both true and false, then bisects on a log scale. The caller keeps
 * the results as they come, so a search that is stopped loses nothing. `holds` ends it by giving no answer.
 */
export async function bracket(holds: (radius: number) => Promise<boolean | undefined>, search: Search): Promise<void> {
  const { start, least, greatest, ratio, known = 0, failed = Number.POSITIVE_INFINITY, losses = [] } = search;
  let [low, high] = [known, failed];
  let [stride, guesses] = [search.stride ?? 4, 0];
  // Rounding moves a radius by up to half a percent, which must not take a last step past the ratio.
  const step = ratio - 0.005;
  /** Short of the estimate, as a bound that fails may tell nothing. Once that leaves no gain, it is `low`, and the search ends. */
  const guessed = (): number | undefined => {
    const estimate = extrapolate(losses);
    if (!estimate || estimate > high * ratio || guesses++ >= MOST_GUESSES) return undefined;
    const isSure = losses.some(([radius, share]) => radius === low && share > SURE_SHARE);
    if (isSure && estimate <= low * ratio) return low;
    return Math.max(
      Math.min(estimate - SHORTFALL * (estimate - low), estimate / Math.sqrt(step), high / step),
      low * step,
    );
  };
  for (let radius = rounded(guessed() ?? start); radius > low && radius < high && high > low * ratio; ) {
    const answer = await holds(radius);
    if (answer === undefined) return;
    if (answer) low = radius;
    else high = radius;
    let next = guessed();
    if (next === undefined) {
      next = high === Number.POSITIVE_INFINITY ? low * stride : Math.sqrt(low) * Math.sqrt(high);
      if (low === known && high > low * stride ** 2) next = high / stride;
      stride = 2 * stride - 1;
    }
    radius = rounded(Math.min(Math.max(next, least), greatest));
  }
}

/** The p that is taken from two radii, and the limits on one that is fitted to three. */
const [USUAL_POWER, LEAST_POWER, MOST_POWER] = [0.7, 0.3, 1.5];

/**
 * Where a bound will use up the lead, from the shares of it that it used at the radii nearest to that. A bound's loss grows
 * in proportion to r at first, and then without limit: (r/loss)ᵖ is nearly a line in r.
 */
export function extrapolate(losses: readonly Loss[]): number | undefined {
  if (losses.length < 2) return undefined;
  const nearest = losses.toSorted(([, x], [, y]) => Math.abs(Math.log(x)) - Math.abs(Math.log(y)));
  const [[a, first], second, third] = nearest;
  const slopeOf = (p: number, [r, share]: readonly number[]): number => ((r / share) ** p - (a / first) ** p) / (r - a);
  // The points are in line where the two slopes agree. The one towards smaller radii steepens faster with p.
  const [left, right] = third && third[0] < second[0] ? [third, second] : [second, third];
  const p = third ? edge(LEAST_POWER, MOST_POWER, (own) => slopeOf(own, left) / slopeOf(own, right) < 1) : USUAL_POWER;
  const [slope, height] = [slopeOf(p, second), (a / first) ** p];
  if (!(slope < 0)) return a / first;
  return edge(0, a - height / slope, (r) => r ** p < height + slope * (r - a));
}
