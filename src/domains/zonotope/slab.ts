// An ellipsoid around the part of one ball that lies in a slab.
//
// The ball's offsets x have ‖x‖² ≤ ρ², and the slab is (v·x − m)² ≤ h². Add λ ≥ 0 times the second to the first, and put
// x = s·v + y, for q = 1 + λ‖v‖² and s = λm/q. That leaves
//
//   ‖y‖² + λ(v·y)² ≤ b²,    b² = ρ² + λ(h² − m²/q).
//
// So y = b·(ε − k(v·ε)·v) for some ‖ε‖ ≤ 1, where k = λ/(q + √q): a ball that is flattened by √q along v.

import type { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import { movingRows, type Region, type Slab } from "../region.js";

/** For an axis of length 1. More is flatter, but wider across. This measured best for five slabs. */
const LAMBDA = 5;

/** The s, b and k above, as scalars. */
export function flattened(region: Region, { axis, middle, half }: Slab): Record<"shift" | "reach" | "dent", Approx> {
  const { positions, norm, centre, radius } = region;
  const square = (x: Tensor): Approx => Approx.of(x).apply("square");
  const q = square(movingRows(region, axis)).sum(-1, -2).reshape([]).mul(LAMBDA).add(1);
  const ball = square(radius).mul(positions.length * (norm === "inf" ? centre.shape[1] : 1));
  return {
    shift: Approx.of(middle).mul(LAMBDA).div(q),
    reach: Approx.of(square(half).sub(square(middle).div(q)).mul(LAMBDA).add(ball).root()),
    dent: Approx.of(LAMBDA).div(q.add(q.apply("sqrt"))),
  };
}
