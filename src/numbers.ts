// Arithmetic on the host that several parts share.

/** Of an even count, the higher of the middle two. */
export const median = (values: readonly number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1];

const BISECTIONS = 50;

/** The last point from `from` towards `to` at which `holds` is true, if it is so up to some point and then false. */
export function edge(from: number, to: number, holds: (value: number) => boolean): number {
  let [inside, outside] = [from, to];
  for (let i = 0; i < BISECTIONS; i++) {
    const middle = (inside + outside) / 2;
    if (holds(middle)) inside = middle;
    else outside = middle;
  }
  return inside;
}
