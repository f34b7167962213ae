// The rule for f(x · up + bias) · down.

import { arrange } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { project } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { roundUp } from "../rounding.js";
import { type Degree, expand } from "../taylor.js";
import { Ellipsoid, mixFactors, topEigenvalue } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

/** left · diag(scale) · right for each row of `scale`. A missing matrix is the identity. */
function sandwich(left: Approx | undefined, scale: Approx | Tensor, right: Approx | undefined): Approx {
  if (!left) return Approx.einsum("iF,FB->iFB", scale, right ?? Tensor.eye(scale.shape[1]));
  const scaled = Approx.einsum("AF,iF->iAF", left, scale);
  return right ? Approx.einsum("iAF,FB->iAB", scaled, right) : scaled;
}

const transposed = (matrix: Approx | undefined): Approx | undefined => matrix?.arrange("ab->ba");

/**
 * Contains (bend ∘ δ²) · down. If δ is in E(Z), then δ∘δ is in E(Z∘Z). That keeps the signs that cancel between hidden
 * units, at the price of a matrix as wide as the hidden layer.
 */
function squares(input: Ellipsoid, up: Approx | undefined, bend: Approx, down: Approx | undefined): Ellipsoid {
  const { matrix } = up ? input.image(up.arrange("df->zdf")) : input;
  const products = new Ellipsoid(matrix.mul(matrix));
  return down ? products.image(sandwich(undefined, bend, down)) : products.scaled(bend.arrange("if->izf"));
}

export function activationRule(
  { args, curve, width }: Node<"activation">,
  x: Zonotope,
  constant: (node: Node) => Approx,
  degree: Degree,
): Zonotope {
  const [up, down] = [args.up, args.down].map((weight) => weight && constant(weight));
  const z = project(INTERVALS, constant, Approx.of(x.centre), args.up, args.bias);
  const { value, slope, bend, gap, curvature } = expand(curve, z, x.deviation.extents(up?.arrange("df->zdf")), degree);
  const enclosure = x.deviation.enclosure();

  // The errors e of the hidden units lie in E(diag(spread)).
  let spread: Tensor;
  if (curvature) {
    // |eⱼ| ≤ gapⱼ gives Σ eⱼ²/gapⱼ ≤ Σ |eⱼ| ≤ Σ kⱼδⱼ², a quadratic form in x's deviation. Over E(S) it is at most the
    // largest eigenvalue of S · up · diag(k) · upᵀ: the units cannot all be at their extremes at once.
    const form = Approx.einsum("iAB,iBC->iAC", enclosure.matrix, sandwich(up, curvature, transposed(up)));
    const total = arrange(topEigenvalue(form), "iyz", "iy").min(Approx.of(gap).sum(-1).upper());
    spread = roundUp(total.mul(gap));
  } else {
    // A box is a sum of segments, each weighed by how far it reaches after `down`.
    spread = mixFactors(gap, down ? arrange(down.norm(-1), "fz", "zf") : Tensor.of(1).expand([1, gap.shape[1]]), -1);
  }
  const rest = down ? new Ellipsoid(sandwich(transposed(down), spread, down)) : Ellipsoid.diagonal(spread);
  const fresh = bend ? Ellipsoid.sum([rest, squares(enclosure, up, bend, down)]) : rest;
  const jacobian = up || down ? RowMap.dense(sandwich(up, slope, down)) : RowMap.diagonal(slope);
  const centre = project(INTERVALS, constant, value, args.down);
  return Zonotope.of(centre, x.deviation.through(jacobian, width).plus(Deviation.fresh(fresh)));
}
