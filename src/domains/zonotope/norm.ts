// The rule for LayerNorm and RMSNorm.
//
// Let y be the centred row, δ its deviation, and v = ‖y‖² + width·ε. The result is g∘(y + δ)·s, with g = gain·√(width/v)
// and s = (1 + 2a + b)^(−1/2), where a = y·δ/v and b = ‖δ‖²/v ≥ a². Write s = 1 − a + η. Convexity gives η ≥ −b/2, and
// b ≥ a² gives s ≤ 1/(1 + a), so η ≤ a²/(1 + a). Then
//
//   (y + δ)·s = y + (δ − a·y) + η·y − a·δ + η·δ:
//
// a linear part, a remainder of rank one, a quadratic term and a small multiple of δ. For δ = S^½u with ‖u‖ ≤ 1, and
// w = S^½y/v, the quadratic term is S^½·uuᵀw. As ‖uuᵀ − I/2‖ ≤ 1/2, it lies in Sy/2v + ‖w‖/2 · E(S).

import { arrange } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { meanOf } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { Ellipsoid } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

/** C·S·C for the centring matrix C: with m the row means of S less half their mean, it is S − m·1ᵀ − 1·mᵀ. */
function centredSet(set: Ellipsoid): Ellipsoid {
  const sums = Approx.einsum("iAB,B->iA", set.matrix, Tensor.of(1).expand([set.width]).copy());
  const means = sums.div(set.width);
  const m = means.sub(meanOf(means, INTERVALS).mul(0.5));
  return new Ellipsoid(set.matrix.sub(m.arrange("ia->iaz")).sub(m.arrange("ib->izb")));
}

export function normRule(
  { args, centred, epsilon, width }: Node<"norm">,
  x: Zonotope,
  constant: (node: Node) => Approx,
): Zonotope {
  const centre = Approx.of(x.centre);
  const y = centred ? centre.sub(meanOf(centre, INTERVALS)) : centre;
  const inverse = y.apply("square").sum(-1).add(Approx.of(epsilon).mul(width)).apply("recip");
  const enclosure = x.deviation.enclosure();
  const set = centred ? centredSet(enclosure) : enclosure;

  const a = inverse.mul(x.deviation.extents(y.arrange("id->idz"))).upper();
  const b = inverse.mul(arrange(set.top(), "iyz", "iy")).upper();
  // Past a = 1 the row could reach 0. The square root makes that NaN.
  const growth = Approx.of(a).div(Approx.of(1).sub(a).apply("sqrt").apply("square"));
  const eta = Approx.between(b.mul(-0.5), growth.mul(a).upper());

  const scale = inverse.mul(width).apply("sqrt");
  const gain = (args.gain ? scale.mul(constant(args.gain)) : scale).expand(y.shape);
  const normal = gain.mul(y);
  const identity = centred
    ? Approx.of(Tensor.eye(width)).sub(Approx.of(width).apply("recip"))
    : Approx.of(Tensor.eye(width));
  const jacobian = identity
    .arrange("ab->zab")
    .pool(-1, -2)
    .mul(gain.arrange("ib->izb"))
    .sub(Approx.einsum("iA,iB->iAB", y.mul(inverse), normal));

  const along = normal.mul(eta.sub(eta.value).magnitude());
  const pull = Approx.einsum("iAB,iB->iA", set.matrix, y.mul(inverse));
  const reach = Approx.of(Approx.einsum("iA,iA->i", pull, y.mul(inverse)).root()).arrange("i->iz");
  const stretch = gain.mul(reach.mul(0.5).add(eta.magnitude()).upper());
  const fresh = Ellipsoid.sum([
    new Ellipsoid(Approx.einsum("iA,iB->iAB", along, along)),
    set.scaled(stretch.arrange("ia->iza")),
  ]);
  const deviation = x.deviation.through(RowMap.dense(jacobian)).plus(Deviation.fresh(fresh));
  return Zonotope.of(normal.mul(Approx.of(eta.value).add(1)).sub(gain.mul(pull).mul(0.5)), deviation);
}
