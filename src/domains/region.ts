// The set of inputs that a bound covers.

import type { Shape } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";

export type Norm = 1 | 2 | "inf";

/** A ball of its own around each of some rows of the input. The other rows are fixed. */
export interface Balls {
  readonly positions: readonly number[];
  readonly norm: Norm;
}

/** The offsets x from the centre with |axis · x − middle| ≤ half. All but the axis are scalars. */
export interface Slab<T = Tensor> {
  /** [rows, width], and 0 in the fixed rows. */
  readonly axis: T;
  readonly middle: T;
  readonly half: T;
}

/** Computes a table from the positions. */
export type Tabulate = (positions: readonly number[]) => Float64Array;

export interface Region extends Balls {
  /** Makes a table an input of the plan, which then serves any positions of the same number. */
  readonly asInput?: (shape: Shape, tabulate: Tabulate) => Tensor;
  /** [rows, width] */
  readonly centre: Tensor;
  /** A scalar; or, under ℓ∞, one for each element of the centre. */
  readonly radius: Tensor;
  /** With a scalar radius: only the part in this slab need be covered. */
  readonly slab?: Slab;
}

/** How a ball is cut, from −1 to 1 along an axis. Outer slabs are narrower across, so they can be thicker. The hardest come first. */
export const SLAB_EDGES = [
  [-0.1, 0.1],
  [0.1, 0.4],
  [-0.4, -0.1],
  [0.4, 1],
  [-1, -0.4],
] as const;

/** Rules read the positions only through this, and otherwise only count them. */
export const tableOf = (region: Region, shape: Shape, tabulate: Tabulate): Tensor =>
  region.asInput?.(shape, tabulate) ?? Tensor.data(tabulate(region.positions), shape);

/** The rows of `x` that have a ball. */
export const movingRows = (region: Region, x: Tensor): Tensor =>
  x.rowsAt(tableOf(region, [region.positions.length], (positions) => Float64Array.from(positions)));

/** [rows, 1 or width]: the radius of each row's ball, exactly. */
export function rowRadii(region: Region): Tensor {
  const [rows] = region.centre.shape;
  const moves = tableOf(region, [rows, 1], (positions) => {
    const table = new Float64Array(rows);
    for (const row of positions) table[row] = 1;
    return table;
  });
  return moves.mul(region.radius);
}
