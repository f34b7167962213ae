// Searches for the radius at which a test stops holding.

/** Radii are tried at three significant digits, so the one that is printed is the one that was tested. */
export const rounded = (radius: number): number => Number(radius.toPrecision(3));

export interface Search {
  readonly start: number;
  /** The search gives up outside these radii. */
  readonly least: number;
  readonly greatest: number;
  /** It ends when the two sides are within this ratio. */
  readonly ratio: number;
  /** The factor of its first step. Each later one is twice as far from 1. */
  readonly stride?: number;
  /** A radius that is known to hold, and one that is known not to. */
  readonly known?: number;
  readonly failed?: number;
  /** An estimate of the answer, from what has been tried so far. */
  readonly guess?: () => number | undefined;
}

/** After this many guesses, they are taken to be creeping, and the search strides again. */
const MOST_GUESSES = 6;

/**
 * Strides out from `start` until `holds` has been both true and false, then bisects on a log scale. The caller keeps
 * the results as they come, so a search that is stopped loses nothing. `holds` ends it by giving no answer.
 */
export async function bracket(holds: (radius: number) => Promise<boolean | undefined>, search: Search): Promise<void> {
  const { start, least, greatest, ratio, known = 0, failed = Number.POSITIVE_INFINITY, guess } = search;
  let [low, high] = [known, failed];
  let [stride, guesses] = [search.stride ?? 4, 0];
  // Rounding moves a radius by up to half a percent, which must not take a last step past the ratio.
  const step = ratio - 0.005;
  /** Just short of the estimate, so that one more step past it closes the bracket. */
  const guessed = (): number | undefined => {
    const estimate = guess?.();
    if (!estimate || estimate > high * ratio || guesses++ >= MOST_GUESSES) return undefined;
    return Math.max(Math.min(estimate / Math.sqrt(step), high / step), low * step);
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

/**
 * Where a bound will use up the lead, from the shares of it that it used at the two radii nearest to that. A bound's loss grows as
 * r/(1 − r/R), in proportion at first and then without limit, so r/loss is nearly a line in r.
 */
export function extrapolate(losses: readonly (readonly [radius: number, share: number])[]): number | undefined {
  if (losses.length < 2) return undefined;
  const [[a, first], [b, second]] = losses.toSorted(([, x], [, y]) => Math.abs(Math.log(x)) - Math.abs(Math.log(y)));
  const slope = (b / second - a / first) / (b - a);
  const radius = (b / second - slope * b) / (1 - slope);
  return radius > 0 && Number.isFinite(radius) ? radius : undefined;
}
