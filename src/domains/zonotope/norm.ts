// The rule for LayerNorm and RMSNorm.
//
// Let y be the centred row, δ its deviation, and v = ‖y‖² + width·ε. With a = y·δ/v, the part of δ across y is
// γ = δ − a·y, and ‖y + δ‖² + width·ε = v·((1 + a)² + b), where b = ‖δ‖²/v − a² is not negative. So the result is
//
//   g ∘ κ·(y + γ/(1 + a)),    g = gain·√(width/v),    κ = (1 + b/(1 + a)²)^(−1/2).
//
// Write κ = m + η, for the middle m of its range, and 1/(1 + a) = 1 − a + a²/(1 + a). Then that is g times
//
//   m·(y + γ) + η·y − m·a·γ + (m·a² + η)/(1 + a)·γ:
//
// a linear part, a remainder of rank one, a quadratic term and a small multiple of γ. For δ = S^½u with ‖u‖ ≤ 1, a is w·u
// for w = S^½y/v, and a·δ is S^½·uuᵀw. As ‖uuᵀ − I/2‖ ≤ 1/2, that lies in Sy/2v + ‖w‖/2 · E(S).

import { arrange } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { meanOf } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { Ellipsoid } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

const outer = (a: Approx, b: Approx): Approx => Approx.einsum("iA,iB->iAB", a, b);

/** The image of a set under δ ↦ δ − a·y, for a = w·δ; the image of S·w; and a bound on a. */
function without(set: Ellipsoid, y: Approx, w: Approx): { rest: Ellipsoid; pull: Approx; reach: Tensor } {
  const product = Approx.einsum("iAB,iB->iA", set.matrix, w);
  const square = Approx.einsum("iA,iA->i", product, w).arrange("i->iz");
  const pull = product.sub(y.mul(square));
  return { rest: new Ellipsoid(set.matrix.sub(outer(y, product)).sub(outer(pull, y))), pull, reach: square.root() };
}

export function normRule(
  { args, centred, epsilon, width }: Node<"norm">,
  x: Zonotope,
  constant: (node: Node) => Approx,
): Zonotope {
  const centre = Approx.of(x.centre);
  const y = centred ? centre.sub(meanOf(centre, INTERVALS)) : centre;
  const floor = Approx.of(epsilon).mul(width);
  const inverse = y.apply("square").sum(-1).add(floor).apply("recip");
  const w = y.mul(inverse);

  const [enclosure, ones] = [x.deviation.enclosure(), Approx.of(Tensor.of(1).expand([1, width]).copy())];
  const { rest, pull, reach } = without(centred ? without(enclosure, ones, ones.div(width)).rest : enclosure, y, w);
  const across = Ellipsoid.settled(rest);

  const a = Approx.of(x.deviation.extents(w.arrange("id->idz")));
  // Past a = 1 the row could reach 0. The square root makes that NaN.
  const growth = Approx.of(1).sub(a).apply("sqrt").apply("square").apply("recip");
  // As ‖γ‖² = v·b − width·ε·a².
  const b = inverse.mul(floor.mul(a.apply("square")).add(arrange(across.top(), "iyz", "iy")));
  const kappa = Approx.between(b.mul(growth.apply("square")).add(1).apply("sqrt").apply("recip").lower(), Tensor.of(1));
  const [middle, eta] = [kappa.value, Approx.of(kappa.sub(kappa.value).magnitude())];

  const scale = inverse.mul(width).apply("sqrt");
  const gain = (args.gain ? scale.mul(constant(args.gain)) : scale).expand(y.shape);
  const [normal, damped] = [gain.mul(y), gain.mul(middle)];
  const identity = Approx.of(Tensor.eye(width)).sub(centred ? Approx.of(width).apply("recip") : 0);
  const jacobian = identity
    .arrange("ab->zab")
    .pool(-1, -2)
    .mul(damped.arrange("ib->izb"))
    .sub(outer(w, normal.mul(middle)));

  const multiple = a.apply("square").mul(middle).add(eta).mul(growth).add(Approx.of(reach).mul(middle).mul(0.5));
  const fresh = Ellipsoid.sum([
    new Ellipsoid(outer(normal.mul(eta), normal.mul(eta))),
    across.scaled(gain.mul(multiple.upper()).arrange("ia->iza")),
  ]);
  const deviation = x.deviation.through(RowMap.dense(jacobian)).plus(Deviation.fresh(fresh));
  return Zonotope.of(normal.mul(middle).sub(damped.mul(pull).mul(0.5)), deviation);
}
