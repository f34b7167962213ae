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
}

/**
 * Strides out from `start` until `holds` has been both true and false, then bisects on a log scale. The caller keeps
 * the results as they come, so a search that is stopped loses nothing.
 */
export async function bracket(
  holds: (radius: number) => Promise<boolean>,
  { start, least, greatest, ratio }: Search,
): Promise<void> {
  let [low, high] = [0, Number.POSITIVE_INFINITY];
  let stride = 2;
  for (let radius = rounded(start); radius > low && radius < high && high > low * ratio; ) {
    if (await holds(radius)) low = radius;
    else high = radius;
    stride *= 2;
    const next =
      low === 0 ? high / stride : high === Number.POSITIVE_INFINITY ? low * stride : Math.sqrt(low) * Math.sqrt(high);
    radius = rounded(Math.min(Math.max(next, least), greatest));
  }
}
