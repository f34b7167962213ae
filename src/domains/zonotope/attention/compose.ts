// Composes the heads' sets into one for the whole output. Each is weighed by its size after the output projection.

import { arrange, einsum } from "../../../../kernels/einsum.js";
import { Tensor } from "../../../../kernels/tensor.js";
import { Approx } from "../../approx.js";
import { Ellipsoid, mergeFactors } from "../ellipsoid.js";

/** out · outᵀ, by which a set's trace after the projection is estimated. */
export const metricOf = (out: Approx | undefined, width: number): Tensor =>
  out ? einsum("ad,bd->ab", out.value, out.value) : Tensor.eye(width);

/** `heads` is [h, i]. They are summed as independent sets. */
export function joinHeads(heads: Ellipsoid, metric: Tensor): Ellipsoid {
  const [count, rows, size] = heads.matrix.shape;
  const squares = einsum("hiab,hahb->hi", heads.matrix.value, metric.reshape([count, size, count, size]));
  const weighted = heads.matrix.mul(arrange(mergeFactors(squares.abs().apply("sqrt"), 0), "hi", "hiyz"));
  const blocks = Approx.einsum("hiAB,hg->ihAgB", weighted, Tensor.eye(count));
  return new Ellipsoid(blocks.reshape([rows, count * size, count * size]));
}

export function compose(parts: readonly Ellipsoid[], metric: Tensor): Ellipsoid {
  const sizeOf = (part: Ellipsoid): Tensor =>
    arrange(einsum("iab,ab->i", part.byRow().matrix.value, metric).abs().apply("sqrt"), "i", "iyz");
  return Ellipsoid.sum(parts, parts.map(sizeOf));
}
