// The set of inputs that a bound covers.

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

export interface Region extends Balls {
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

/** [rows, positions]: 1 where the row is that position, else 0. */
function membership({ centre, positions }: Region): Tensor {
  const [rows] = centre.shape;
  const table = new Float32Array(rows * positions.length);
  for (const [i, row] of positions.entries()) table[row * positions.length + i] = 1;
  return Tensor.data(table, [rows, positions.length]);
}

/** [rows, 1 or width]: the radius of each row's ball, exactly. */
export function rowRadii(region: Region): Tensor {
  return membership(region).sum(-1).mul(region.radius);
}
