// The rule for an activation, with the layers around it and its gate.

import { arrange } from "../../../kernels/einsum.js";
import { range } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { project } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx, FLOOR } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { roundUp } from "../rounding.js";
import { type Expansion, expand } from "../taylor.js";
import { chunksOf, joined } from "./chunks.js";
import type { Context } from "./context.js";
import { Ellipsoid, mergeFactors, mixFactors, topEigenvalue } from "./ellipsoid.js";
import { affineOf } from "./ledger.js";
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
  return Approx.einsum("iAF,iBF->iAB", scaled, scaled, true);
}

/**
 * Contains (Σ coefficientsₖ ∘ δᵏ⁺²) · down. If δ is in E(Z), then δ∘δ is in E(Z∘Z), and so on. That keeps the signs that cancel
 * between hidden units, at the price of a matrix as wide as the hidden layer. `radius` serves to weigh the powers.
 */
function powers(
  input: Ellipsoid,
  coefficients: readonly Approx[],
  radius: Tensor,
  [up, down]: readonly (Approx | undefined)[],
  room: number,
): Ellipsoid {
  const reach = down ? arrange(down.norm(-1), "fz", "zf") : 1;
  const sizes = coefficients.map(({ value }, k) => {
    const extremes = range(k + 2).reduce((product) => product.mul(radius), value.mul(reach));
    return extremes
      .apply("square")
      .sum(...(input.pairs ? [0, 1] : [1]))
      .apply("sqrt")
      .reshape([1, input.pairs ? 1 : input.count, 1]);
  });
  const factors = Approx.of(mergeFactors(Tensor.join(sizes), 0)).root();
  const scales = coefficients.map((own, k) =>
    own.mul(factors.rows([k]).reshape(sizes[k].shape.slice(1))).arrange("if->izf"),
  );
  return input.inChunks(radius.shape[1] ** 2, room, (blocks) => {
    const hidden = up ? blocks.image(up.arrange("df->zdf")) : blocks;
    let power = hidden;
    const terms = scales.map((scale) => {
      power = power.times(hidden);
      return power.scaled(scale).matrix;
    });
    const sum = new Ellipsoid(
      terms.reduce((a, b) => a.add(b)),
      hidden.pairs,
    );
    return down ? sum.image(down.arrange("fd->zfd")) : sum;
  });
}

/** One linear function δ = x · weight that the hidden units depend on. */
interface Branch extends Pick<Expansion, "slope" | "curvature"> {
  readonly weight: Approx | undefined;
}

/** A hidden unit is value + Σ slope · δ + bend · δ₀² + twist · δ₀³ + e, where |e| ≤ gap, and |e| ≤ Σ curvature · δ² if all have one. */
interface Hidden extends Pick<Expansion, "value" | "bend" | "twist" | "gap"> {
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
function spreadOf(
  { gap, branches }: Pick<Hidden, "gap" | "branches">,
  enclosure: Ellipsoid,
  down: Approx | undefined,
): Tensor {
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
  const { constant, degree, isJoint, room, ledger } = context;
  const [up, gate, down] = [args.up, args.gate, args.down].map((weight) => weight && constant(weight));
  const chunks = chunksOf(rows, args.x.width * (args.up ?? args.x).width, room);
  const parts = chunks.map((list) => x.deviation.alone(list));
  const centreOf = (weight?: Node, bias?: Node): Approx =>
    project(INTERVALS, constant, Approx.of(x.centre), weight, bias);
  const radiusOf = (weight?: Approx): Tensor =>
    Tensor.join(parts.map((part) => part.extents(weight?.arrange("df->zdf"))));
  const radius = radiusOf(up);
  const { slope, curvature, ...rest } = expand(curve, centreOf(args.up, args.bias), radius, gate ? 1 : degree);
  const plain: Hidden = { ...rest, branches: [{ weight: up, slope, curvature }] };
  const { value, bend, twist, gap, branches } = gate
    ? gated(plain, radius, gate, centreOf(args.gate, args.gateBias), radiusOf(gate))
    : plain;

  const hasSymbols = ledger && curve === "relu" && !gate;
  if (hasSymbols) {
    const [z, first] = [centreOf(args.up, args.bias), Tensor.of(ledger.count)];
    const [affine, span] = [affineOf(z, x.deviation.alone(range(rows)), up?.arrange("df->zdf")), z.widen(radius)];
    ledger.kinks.push({ ...affine, lower: span.lower(), upper: span.upper(), slope: slope.value, gap, first });
  }

  const { errors, jacobian } = joined(
    chunks.map((list, i) => {
      const own = branches.map((branch) => ({
        ...branch,
        slope: branch.slope.rows(list),
        curvature: branch.curvature?.rows(list),
      }));
      const spread = spreadOf({ gap: gap.rows(list), branches: own }, parts[i].enclosure(), down);
      const matrices = up || down ? own.map((branch) => sandwich(branch.weight, branch.slope, down)) : undefined;
      return { errors: weightedGram(down?.arrange("ab->ba"), spread), jacobian: matrices?.reduce((a, b) => a.add(b)) };
    }),
  );
  const higher = [bend, twist].filter((coefficient) => coefficient !== undefined);
  const second = bend
    ? [powers(Ellipsoid.settled(x.deviation.enclosure(isJoint)), higher, radius, [up, down], room)]
    : [];
  const fresh = hasSymbols
    ? ledger.open(sandwich(undefined, Approx.of(gap), down))
    : Deviation.fresh(new Ellipsoid(errors)).plus(second[0] && Deviation.fresh(second[0]));
  const linear = x.deviation.through(jacobian ? RowMap.dense(jacobian) : RowMap.diagonal(slope), width);
  return Zonotope.of(project(INTERVALS, constant, value, args.down), linear.plus(fresh));
}
