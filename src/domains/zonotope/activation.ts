// The rule for an activation, with the layers around it and its gate.

import { arrange } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { project } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx, FLOOR } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { roundUp } from "../rounding.js";
import { type Expansion, expand } from "../taylor.js";
import { chunksOf, joined } from "./chunks.js";
import type { Context } from "./context.js";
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
function squares(
  input: Ellipsoid,
  up: Approx | undefined,
  bend: Approx,
  down: Approx | undefined,
  room: number,
): Ellipsoid {
  const [first, last] = [up, down].map((weight) => weight?.arrange("df->zdf"));
  return input.inChunks(bend.shape[1] ** 2, room, (blocks) => {
    const hidden = first ? blocks.image(first) : blocks;
    const products = hidden.times(hidden).scaled(bend.arrange("if->izf"));
    return last ? products.image(last) : products;
  });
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
  { args, curve, rows, width }: Node<"activation">,
  x: Zonotope,
  context: Context,
): Zonotope {
  const { constant, degree, isJoint, room } = context;
  const [up, gate, down] = [args.up, args.gate, args.down].map((weight) => weight && constant(weight));
  const isBare = !(up || down);
  const linearise = (list: number[]): Record<"value" | "jacobian" | "errors", Approx> & { bend?: Approx } => {
    const deviation = x.deviation.alone(list);
    const centreOf = (weight?: Node, bias?: Node): Approx => {
      const product = project(INTERVALS, constant, Approx.of(x.centre.rows(list)), weight);
      return bias ? product.add(bias.rows === 1 ? constant(bias) : constant(bias).rows(list)) : product;
    };
    const radiusOf = (weight?: Approx): Tensor => deviation.extents(weight?.arrange("df->zdf"));
    const radius = radiusOf(up);
    const { slope, curvature, ...rest } = expand(curve, centreOf(args.up, args.bias), radius, gate ? 1 : degree);
    const plain: Hidden = { ...rest, branches: [{ weight: up, slope, curvature }] };
    const hidden = gate ? gated(plain, radius, gate, centreOf(args.gate, args.gateBias), radiusOf(gate)) : plain;
    const matrices = (): Approx[] => hidden.branches.map((branch) => sandwich(branch.weight, branch.slope, down));
    return {
      value: hidden.value,
      bend: hidden.bend,
      errors: weightedGram(down?.arrange("ab->ba"), spreadOf(hidden, deviation.enclosure(), down)),
      jacobian: isBare ? slope : matrices().reduce((a, b) => a.add(b)),
    };
  };
  const each = args.x.width * (args.up ?? args.x).width;
  const { value, bend, errors, jacobian } = joined(chunksOf(rows, each, room).map(linearise));

  const second = bend ? [squares(x.deviation.enclosure(isJoint), up, bend, down, room)] : [];
  const fresh = Deviation.fresh(Ellipsoid.sum([new Ellipsoid(errors), ...second]));
  const linear = x.deviation.through(isBare ? RowMap.diagonal(jacobian) : RowMap.dense(jacobian), width);
  return Zonotope.of(project(INTERVALS, constant, value, args.down), linear.plus(fresh));
}
