// The set of inputs that a bound covers.

import { Tensor } from "../../kernels/tensor.js";

export type Norm = 1 | 2 | "inf";

/** A ball of its own around each of some rows of the input. The other rows are fixed. */
export interface Balls {
  readonly positions: readonly number[];
  readonly norm: Norm;
}

export interface Region extends Balls {
  /** [rows, width] */
  readonly centre: Tensor;
  /** A scalar; or, under ℓ∞, one for each element of the centre. */
  readonly radius: Tensor;
}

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
