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
import type { Context } from "./context.js";
import { Ellipsoid } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

/** C·S·C for the centring matrix C is S − l·1ᵀ − 1·rᵀ, where l and r are S's row and column means, less half their mean. */
function centredSet({ matrix, pairs, width }: Ellipsoid): Ellipsoid {
  const meansAlong = (spec: string): Approx => {
    const means = Approx.einsum(spec, matrix, Tensor.of(1).expand([width]).copy()).div(width);
    return means.sub(meanOf(means, INTERVALS).mul(0.5));
  };
  const left = meansAlong("iAB,B->iA");
  const right = pairs ? meansAlong("iAB,A->iB") : left;
  return new Ellipsoid(matrix.sub(left.arrange("ia->iaz")).sub(right.arrange("ib->izb")), pairs);
}

/**
 * Contains the products aᵢ·δᵢ of all rows at once, for δ in a joint `set` and aᵢ = δᵢ·dᵢ. Along any direction z they add
 * up to uᵀMu, with M = Σᵢ Lᵢᵀzᵢ·(Lᵢᵀdᵢ)ᵀ and Sᵢⱼ = LᵢLⱼᵀ. That is at most the Frobenius norm of M's symmetric part, whose
 * square is (tr MᵀM + tr MM)/2 = Σ zᵢᵀ(dᵢᵀSᵢⱼdⱼ·Sᵢⱼ + Sᵢⱼdⱼ·dᵢᵀSᵢⱼ)zⱼ/2.
 */
function jointProducts(set: Ellipsoid, directions: Approx): Ellipsoid {
  const [left, right] = set.sides(directions);
  const [column, row] = [Approx.einsum("pAB,pB->pA", set.matrix, right), Approx.einsum("pAB,pA->pB", set.matrix, left)];
  const direct = set.matrix.mul(Approx.einsum("pA,pA->p", left, column).arrange("p->pyz"));
  return new Ellipsoid(direct.add(Approx.einsum("pA,pB->pAB", column, row)).mul(0.5), set.pairs);
}

export function normRule({ args, centred, epsilon, width }: Node<"norm">, x: Zonotope, context: Context): Zonotope {
  const { constant } = context;
  const centre = Approx.of(x.centre);
  const y = centred ? centre.sub(meanOf(centre, INTERVALS)) : centre;
  const inverse = y.apply("square").sum(-1).add(Approx.of(epsilon).mul(width)).apply("recip");
  const enclosed = (isJoint: boolean): Ellipsoid =>
    centred ? centredSet(x.deviation.enclosure(isJoint)) : x.deviation.enclosure(isJoint);
  const set = enclosed(false);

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
  const jacobian = Approx.einsum("AB,iB->iAB", identity, gain).sub(Approx.einsum("iA,iB->iAB", y.mul(inverse), normal));

  const along = normal.mul(eta.sub(eta.value).magnitude());
  const rankOne = new Ellipsoid(Approx.einsum("iA,iB->iAB", along, along));
  const linear = x.deviation.through(RowMap.dense(jacobian));
  const middle = normal.mul(Approx.of(eta.value).add(1));
  const stretched = (factor: Tensor): Ellipsoid => set.scaled(gain.mul(factor).arrange("ia->iza"));
  if (context.isJoint && args.x.rows > 1) {
    const products = jointProducts(enclosed(true), y.mul(inverse)).scaled(gain.arrange("ia->iza"));
    const fresh = Ellipsoid.sum([rankOne, stretched(eta.magnitude()), products]);
    return Zonotope.of(middle, linear.plus(Deviation.fresh(fresh)));
  }
  const pull = Approx.einsum("iAB,iB->iA", set.matrix, y.mul(inverse));
  const reach = Approx.of(Approx.einsum("iA,iA->i", pull, y.mul(inverse)).root()).arrange("i->iz");
  const fresh = Ellipsoid.sum([rankOne, stretched(reach.mul(0.5).add(eta.magnitude()).upper())]);
  return Zonotope.of(middle.sub(gain.mul(pull).mul(0.5)), linear.plus(Deviation.fresh(fresh)));
}
