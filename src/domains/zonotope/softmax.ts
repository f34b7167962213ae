// How a softmax moves, and the rule for one that stands alone.
//
// Let P be the weights at the centre, and u the change in the scores, centred so that Σ Pⱼuⱼ = 0. The new weights are
// P′ⱼ = Pⱼ·exp(uⱼ)/Z. With exp(u) = 1 + u + φ, Z = 1 + Σ Pⱼφⱼ ≥ 1, and 0 ≤ φⱼ ≤ exp(rⱼ) − 1 − rⱼ for |uⱼ| ≤ rⱼ. For
// vectors cⱼ with Σ Pⱼcⱼ = 0,
//
//   Σ P′ⱼcⱼ = Σ Pⱼcⱼ·(m·uⱼ + φⱼ/Z + uⱼ·(1/Z − m)),
//
// where m is the middle of the range of 1/Z. The first term is linear, and the other two are a shift and a box in the
// coefficients of the cⱼ.

import { Tensor } from "../../../kernels/tensor.js";
import { masked, maskPart } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { Ellipsoid, mixFactors } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

export interface SoftmaxRemainder {
  /** m. */
  readonly middle: Tensor;
  /** Beyond its linear term, the coefficient of cⱼ is within `spread` of `shift`. */
  readonly shift: Approx;
  readonly spread: Approx;
  /** P′ⱼ is within `change` of Pⱼ, and within the smaller `swing` of `mean`. */
  readonly change: Tensor;
  readonly mean: Tensor;
  readonly swing: Tensor;
}

/** 1/Z is within `half` of `middle`, if it is at least `least`. */
export function scaleOf(least: Approx): { middle: Tensor; half: Tensor } {
  const middle = least.value.add(1).mul(0.5);
  return { middle, half: Approx.of(1).sub(middle).upper().max(least.neg().add(middle).upper()) };
}

/** `radius` bounds the centred scores. Keys run along the last axis. */
export function softmaxRemainder(weights: Approx, radius: Tensor): SoftmaxRemainder {
  const growth = Approx.of(radius).apply("exp");
  const phi = growth.sub(1).sub(radius).upper();
  const least = Approx.of(weights.mul(phi).sum(-1).add(1).upper()).apply("recip");
  // Z ≥ 1 + Pⱼφⱼ, so Pⱼφⱼ/Z lies between 0 and t/(1 + t), where t is the largest Pⱼφⱼ.
  const most = Approx.of(weights.mul(phi).magnitude());
  const shift = most.div(most.add(1)).mul(0.5);
  // For the same reason P′ⱼ ≤ Pⱼ·exp(u)/(1 + Pⱼφ(u)), which rises with u until it passes 1, and stays above 1 from there.
  const highest = weights
    .mul(growth)
    .div(weights.mul(growth.sub(1).sub(radius).lower().max(0)).add(1))
    .upper()
    .min(1);
  const range = Approx.between(weights.mul(least).div(growth).lower().max(0), highest);
  const [mean, swing, change] = [
    range.value,
    range.sub(range.value).magnitude(),
    range.sub(weights).magnitude().min(1),
  ];
  const { middle, half } = scaleOf(least);
  return { middle, shift, spread: shift.add(weights.mul(radius).mul(half)), change, mean, swing };
}

/** Contains Σⱼ tⱼcⱼ for |t| ≤ reach [p, q, j], and vectors c [p, q, j, k]. */
export function spanOf(reach: Tensor, vectors: Approx): Approx {
  const sizes = vectors.value.apply("square").sum(-1).apply("sqrt").reshape(reach.shape);
  const weighted = vectors.mul(mixFactors(reach, sizes, -1).reshape([...reach.shape, 1]));
  return Approx.einsum("pqjA,pqjB->pqAB", weighted, vectors);
}

/** Here cⱼ = eⱼ − P, so that Σ P′ⱼcⱼ = P′ − P. */
export function softmaxRule(
  { args, rows, width }: Node<"softmax">,
  x: Zonotope,
  constant: (node: Node) => Approx,
): Zonotope {
  const weights = INTERVALS.softmax(masked(Approx.of(x.centre), args, constant));
  const scores = args.scale
    ? x.deviation.through(RowMap.diagonal(maskPart(constant(args.scale), [rows, width])))
    : x.deviation;
  const vectors = Approx.of(Tensor.eye(width)).sub(weights.arrange("ia->iza"));
  const { middle, shift, spread } = softmaxRemainder(weights, scores.extents(vectors.arrange("ija->iaj")));

  const span = spanOf(spread.magnitude().reshape([1, rows, width]), vectors.arrange("ija->zija")).mergeRows();
  const jacobian = RowMap.dense(vectors.mul(weights.mul(middle).arrange("ij->ijz")));
  const centre = weights.add(Approx.einsum("ij,ija->ia", shift, vectors));
  return Zonotope.of(centre, scores.through(jacobian).plus(Deviation.fresh(new Ellipsoid(span))));
}
