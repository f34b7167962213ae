// Points in a product of balls, on the host.

import type { Balls, Norm } from "../domains/region.js";

/** Balls around rows of a matrix whose values are known. */
export interface Neighbourhood extends Balls {
  readonly centre: Float64Array;
  readonly width: number;
  /** The least and the greatest value that an input can hold. The centre is within them. */
  readonly limits?: readonly [number, number];
}

export function lengthOf(vector: Float64Array, norm: Norm): number {
  const largest = vector.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  if (norm === "inf" || largest === 0) return largest;
  return largest * vector.reduce((sum, value) => sum + Math.abs(value / largest) ** norm, 0) ** (1 / norm);
}

export const rowOf = (matrix: Float64Array, row: number, width: number): Float64Array =>
  matrix.subarray(row * width, (row + 1) * width);

/** The offset within unit balls, as a whole matrix, that goes furthest along `direction`. Each row has its own. */
export function furthest({ positions, norm, width }: Neighbourhood, direction: Float64Array): Float64Array {
  const offset = new Float64Array(direction.length);
  for (const position of positions) {
    const [row, target] = [direction, offset].map((matrix) => rowOf(matrix, position, width));
    const length = lengthOf(row, norm === 2 ? 2 : "inf");
    if (!(length > 0 && Number.isFinite(length))) continue;
    if (norm === 1) {
      const steepest = row.findIndex((value) => Math.abs(value) === length);
      target[steepest] = Math.sign(row[steepest]);
    } else target.set(row.map((value) => (norm === 2 ? value / length : Math.sign(value))));
  }
  return offset;
}

/** centre + radius · offset, drawn in a little and rounded to float32, so that other runtimes can replay it exactly. */
export function pointAt({ centre, limits }: Neighbourhood, offset: Float64Array, radius: number): Float64Array {
  return centre.map((value, i) => {
    const step = Math.abs(offset[i]) * radius;
    const safe = step - 2 ** -22 * (Math.abs(value) + step);
    const moved = safe > 0 ? Math.fround(value + Math.sign(offset[i]) * safe) : value;
    return limits ? Math.min(Math.max(moved, limits[0]), limits[1]) : moved;
  });
}

/** An upper bound on the smallest radius whose balls hold `point`. */
export function distanceTo({ centre, positions, norm, width }: Neighbourhood, point: Float64Array): number {
  const offset = point.map((value, i) => value - centre[i]);
  const longest = positions.reduce(
    (most, position) => Math.max(most, lengthOf(rowOf(offset, position, width), norm)),
    0,
  );
  return longest * (1 + (width + 4) * Number.EPSILON);
}
