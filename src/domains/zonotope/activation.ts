// The rule for an activation, with the layers around it and its gate.

import { arrange } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { project } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx, FLOOR } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { roundUp } from "../rounding.js";
import { type Degree, type Expansion, expand } from "../taylor.js";
import { Ellipsoid, mixFactors, topEigenvalue } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

/** left · diag(scale) · right for each row of `scale`. A missing matrix is the identity. */
function sandwich(left: Approx | undefined, scale: Approx, right: Approx | undefined): Approx {
  if (!left) return Approx.einsum("iF,FB->iFB", scale, right ?? Tensor.eye(scale.shape[1]));
  const scaled = Approx.einsum("AF,iF->iAF", left, scale);
  return right ? Approx.einsum("iAF,FB->iAB", scaled, right) : scaled;
}

/** At least matrix · diag(scale) · matrixᵀ, for a scale that is not negative, as one matrix times its own transpose. */
function weightedGram(matrix: Approx | undefined, scale: Tensor): Approx {
  if (!matrix) return Ellipsoid.diagonal(scale).matrix;
  const scaled = Approx.einsum("AF,iF->iAF", matrix, Approx.of(scale).root());
  return Approx.einsum("iAF,iBF->iAB", scaled, scaled);
}

/**
 * Contains (bend ∘ δ²) · down. If δ is in E(Z), then δ∘δ is in E(Z∘Z). That keeps the signs that cancel between hidden
 * units, at the price of a matrix as wide as the hidden layer.
 */
function squares(input: Ellipsoid, up: Approx | undefined, bend: Approx, down: Approx | undefined): Ellipsoid {
  const { matrix } = up ? input.image(up.arrange("df->zdf")) : input;
  const products = new Ellipsoid(matrix.mul(matrix));
  return down ? products.image(sandwich(undefined, bend, down)) : products.scaled(bend.arrange("if->izf"));
}

/** One linear function δ = x · weight that the hidden units depend on. */
interface Branch extends Pick<Expansion, "slope" | "curvature"> {
  readonly weight: Approx | undefined;
}

/** A hidden unit is value + Σ slope · δ + bend · δ₀² + e, where |e| ≤ gap, and |e| ≤ Σ curvature · δ² if all have one. */
interface Hidden extends Pick<Expansion, "value" | "bend" | "gap"> {
  readonly branches: readonly Branch[];
}

/**
 * With |δ| ≤ r and |γ| ≤ ρ, (v + sδ + e)(y + γ) = vy + sy·δ + v·γ + e·(y + γ) + s·δγ. For any τ > 0, |δγ| ≤ (τδ² + γ²/τ)/2,
 * and τ = ρ/r loses nothing at the extremes.
 */
function gated({ value, gap, branches: [own] }: Hidden, r: Tensor, gate: Approx, y: Approx, rho: Tensor): Hidden {
  const [reach, steepness] = [Approx.of(y.magnitude()).add(rho), Approx.of(own.slope.magnitude())];
  const tau = rho.add(FLOOR).div(r.add(FLOOR));
  const half = steepness.mul(0.5);
  const branches = [
    {
      weight: own.weight,
      slope: own.slope.mul(y),
      curvature: own.curvature && reach.mul(own.curvature).add(half.mul(tau)).upper(),
    },
    { weight: gate, slope: value, curvature: half.div(tau).upper() },
  ];
  return { value: value.mul(y), gap: reach.mul(gap).add(steepness.mul(r).mul(rho)).upper(), branches };
}

/** The diagonal of an ellipsoid around the errors e of the hidden units. */
function spreadOf({ gap, branches }: Hidden, enclosure: Ellipsoid, down: Approx | undefined): Tensor {
  if (branches.some(({ curvature }) => !curvature)) {
    // A box is a sum of segments, each weighed by how far it reaches after `down`.
    return mixFactors(gap, down ? arrange(down.norm(-1), "fz", "zf") : Tensor.of(1).expand([1, gap.shape[1]]), -1);
  }
  // |eⱼ| ≤ gapⱼ gives Σ eⱼ²/gapⱼ ≤ Σ |eⱼ| ≤ Σ kⱼδⱼ², a quadratic form in x's deviation. Over E(S) it is at most the
  // largest eigenvalue of S · weight · diag(k) · weightᵀ: the units cannot all be at their extremes at once.
  const forms = branches.map(({ weight, curvature }) => weightedGram(weight, curvature as Tensor));
  const top = topEigenvalue(
    Approx.einsum(
      "iAB,iBC->iAC",
      enclosure.matrix,
      forms.reduce((a, b) => a.add(b)),
    ),
  );
  return roundUp(arrange(top, "iyz", "iy").min(Approx.of(gap).sum(-1).upper()).mul(gap));
}

export function activationRule(
  { args, curve, width }: Node<"activation">,
  x: Zonotope,
  constant: (node: Node) => Approx,
  degree: Degree,
): Zonotope {
  const [up, gate, down] = [args.up, args.gate, args.down].map((weight) => weight && constant(weight));
  const centreOf = (weight?: Node, bias?: Node): Approx =>
    project(INTERVALS, constant, Approx.of(x.centre), weight, bias);
  const radiusOf = (weight?: Approx): Tensor => x.deviation.extents(weight?.arrange("df->zdf"));
  const radius = radiusOf(up);
  const { slope, curvature, ...rest } = expand(curve, centreOf(args.up, args.bias), radius, gate ? 1 : degree);
  const plain: Hidden = { ...rest, branches: [{ weight: up, slope, curvature }] };
  const hidden = gate ? gated(plain, radius, gate, centreOf(args.gate, args.gateBias), radiusOf(gate)) : plain;

  const enclosure = x.deviation.enclosure();
  const spread = spreadOf(hidden, enclosure, down);
  const errors = new Ellipsoid(weightedGram(down?.arrange("ab->ba"), spread));
  const fresh = hidden.bend ? Ellipsoid.sum([errors, squares(enclosure, up, hidden.bend, down)]) : errors;
  const matrices = (): Approx[] => hidden.branches.map((branch) => sandwich(branch.weight, branch.slope, down));
  const jacobian = up || down ? RowMap.dense(matrices().reduce((a, b) => a.add(b))) : RowMap.diagonal(slope);
  const centre = project(INTERVALS, constant, hidden.value, args.down);
  return Zonotope.of(centre, x.deviation.through(jacobian, width).plus(Deviation.fresh(fresh)));
}
