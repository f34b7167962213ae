// Searches for the radius at which a test stops holding.

/** Radii are tried at three significant digits, so the one that is printed is the one that was tested. */
const rounded = (radius: number): number => Number(radius.toPrecision(3));

export interface Search {
  readonly start: number;
  /** The search gives up outside these radii. */
  readonly least: number;
  readonly greatest: number;
  /** It ends when the two sides are within this ratio. */
  readonly ratio: number;
  /** The factor of its first step. Each later one is twice as far from 1. */
  readonly stride?: number;
  /** A radius that is known to hold. */
  readonly known?: number;
  /** An estimate of the answer, from what has held so far. */
  readonly guess?: () => number | undefined;
}

/** After this many guesses that all held, they are taken to be creeping, and the search strides again. */
const MOST_GUESSES = 6;

/**
 * Strides out from `start` until `holds` has been both true and false, then bisects on a log scale. The caller keeps
 * the results as they come, so a search that is stopped loses nothing. `holds` ends it by giving no answer.
 */
export async function bracket(holds: (radius: number) => Promise<boolean | undefined>, search: Search): Promise<void> {
  const { start, least, greatest, ratio, known = 0, guess } = search;
  let [low, high] = [known, Number.POSITIVE_INFINITY];
  let [stride, guesses] = [search.stride ?? 4, 0];
  for (let radius = rounded(start); radius > low && radius < high && high > low * ratio; ) {
    const answer = await holds(radius);
    if (answer === undefined) return;
    if (answer) low = radius;
    else high = radius;
    // Rounding adds up to half a percent, which must not take a last step past the ratio.
    const guessed = Math.max((answer && guess?.()) || Number.NaN, low * (ratio - 0.005));
    let next = high === Number.POSITIVE_INFINITY ? low * stride : Math.sqrt(low) * Math.sqrt(high);
    if (low === known && high > low * stride ** 2) next = high / stride;
    if (rounded(guessed) < high && guesses++ < MOST_GUESSES) next = guessed;
    else stride = 2 * stride - 1;
    radius = rounded(Math.min(Math.max(next, least), greatest));
  }
}

/**
 * Where a bound will use up the lead, from the shares of it that it used at two radii. A bound's loss grows as
 * r/(1 − r/R), in proportion at first and then without limit, so r/loss is nearly a line in r.
 */
export function extrapolate(losses: readonly (readonly [radius: number, share: number])[]): number | undefined {
  if (losses.length < 2) return undefined;
  const [[a, first], [b, second]] = losses.slice(-2);
  const slope = (b / second - a / first) / (b - a);
  const radius = (b / second - slope * b) / (1 - slope);
  return radius > 0 && Number.isFinite(radius) ? radius : undefined;
}
