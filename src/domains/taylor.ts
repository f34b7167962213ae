// Taylor enclosures of activations over a range.

import { derivative, type Field, type Smooth } from "../../kernels/primitives.js";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { type Curve, evaluateCurve } from "../graph/curve.js";
import { Approx } from "./approx.js";
import { roundUp, TINY } from "./rounding.js";

/** A coefficient. `undefined` is exactly 0, and a number is exact, which spares most of the arithmetic. */
type Term = Approx | number | undefined;

const plus = (a: Term, b: Term): Term => (a === undefined || b === undefined ? (a ?? b) : Approx.of(a).add(b));

function times(a: Term, b: Term): Term {
  if (a === undefined || b === undefined) return undefined;
  return a === 1 ? b : b === 1 ? a : Approx.of(a).mul(b);
}

const BINOMIALS = [[1], [1, 1], [1, 2, 1], [1, 3, 3, 1], [1, 4, 6, 4, 1]];

/** A function's value and first derivatives, at a point or enclosed over a range. */
class Jet implements Field<Jet> {
  constructor(readonly derivatives: readonly Term[]) {}

  constant(value: Term): Jet {
    return new Jet(this.derivatives.map((_, order) => (order === 0 ? value : undefined)));
  }

  real(value: number): Jet {
    return this.constant(Approx.of(0).real(value));
  }

  add(other: Jet | number): Jet {
    const { derivatives } = typeof other === "number" ? this.constant(other) : other;
    return new Jet(this.derivatives.map((own, order) => plus(own, derivatives[order])));
  }

  /** Leibniz's rule. */
  mul(other: Jet | number): Jet {
    const [a, b] = [this.derivatives, (typeof other === "number" ? this.constant(other) : other).derivatives];
    return new Jet(
      a.map((_, order) => BINOMIALS[order].map((count, i) => times(times(a[i], b[order - i]), count)).reduce(plus)),
    );
  }

  /** f(u)′ = f′(u) · u′, where f′ is needed to one order less. */
  apply(fn: Smooth): Jet {
    const [value, ...higher] = this.derivatives;
    let result = this.constant(Approx.of(value ?? 0).apply(fn));
    if (higher.every((term) => term === undefined)) return result;
    const orders =
      fn === "exp" || fn === "tanh" || fn === "recip" || fn === "sqrt" ? range(higher.length) : [higher.length - 1];
    // Where f′ is written in terms of f, each pass makes one more derivative of f known.
    for (const order of orders) {
      const [u, y] = [this, result].map(({ derivatives }) => new Jet(derivatives.slice(0, order + 1)));
      const slopes = derivative(fn, u, y).mul(new Jet(higher.slice(0, order + 1))).derivatives;
      result = new Jet(result.derivatives.map((own, i) => own ?? slopes[i - 1]));
    }
    return result;
  }
}

/** Encloses the curve's derivatives of order 0 to `order`, over all that `x` encloses. */
function derivativesOf(curve: Curve, x: Approx, order: number): Approx[] {
  const variable = new Jet(range(order + 1).map((i) => [x, 1][i]));
  return evaluateCurve(curve, variable, (value) => variable.constant(value)).derivatives.map((term) =>
    Approx.of(term ?? 0).expand(x.shape),
  );
}

/** Interval arithmetic overestimates in proportion to the width, so a range is enclosed in this many pieces. */
const PIECES = 8;

/** The same up to order 4, over z ± radius. */
function derivativesOver(curve: Curve, z: Approx, radius: Tensor): Approx[] {
  const middles = Tensor.data(
    Float64Array.from(range(PIECES), (i) => (2 * i + 1) / PIECES - 1),
    [PIECES, 1, 1],
  );
  const pieces = Approx.of(radius)
    .mul(middles)
    .add(z)
    .widen(radius.mul(1 / PIECES));
  return derivativesOf(curve, pieces, 4).map((own) => {
    const [least, most] = [own.lower().neg(), own.upper()].map((end) =>
      end.reduce("max", [0]).reshape(pieces.shape.slice(1)),
    );
    return Approx.between(least.neg(), most);
  });
}

/** Of the polynomial that stands for a smooth activation. */
export type Degree = 1 | 3;

/** f(z + δ) = value + slope · δ + bend · δ² + twist · δ³ + e, for |δ| ≤ radius. */
export interface Expansion {
  readonly value: Approx;
  readonly slope: Approx;
  readonly bend?: Approx;
  readonly twist?: Approx;
  /** |e| ≤ gap. */
  readonly gap: Tensor;
  /** |e| ≤ curvature · δ², if f is smooth. */
  readonly curvature?: Tensor;
}

/** For any slope s in [0, 1], relu(t) − s·t is convex and not negative, so on [l, u] it lies in [0, max(−s·l, (1 − s)·u)]. */
function expandRelu(z: Approx, radius: Tensor): Expansion {
  const span = z.widen(radius);
  const [below, above] = [span.lower().neg().max(0), span.upper().max(0)];
  const slope = Approx.of(above.div(above.add(below).add(TINY)).min(1));
  const gap = slope.mul(below).upper().max(slope.neg().add(1).mul(above).upper()).mul(0.5);
  return { value: slope.mul(z).add(gap), slope, gap };
}

/** Taylor's theorem with the remainder at whichever order up to 4 gives least. */
function expandCurve(curve: Curve, z: Approx, radius: Tensor, degree: Degree): Expansion {
  const at = derivativesOf(curve, z, 3);
  const over = derivativesOver(curve, z, radius);
  const term = (derivatives: Approx[], order: number): Tensor =>
    range(order - 2).reduce(
      (product, i) => product.mul(radius).mul(1 / (i + 3)),
      derivatives[order].magnitude().mul(0.5),
    );
  // A product that underflows before a large radius multiplies it is covered by the same factor on the floor.
  const curvatureOf = (bound: Tensor): Tensor => roundUp(bound.add(radius.mul(TINY)));
  const [value, slope] = at;
  const square = Approx.of(radius).apply("square");
  if (degree > 1) {
    // Beyond these terms e/δ² is f⁗(ξ)·δ²/24, which lies between 0 and this. The bend takes the middle of that.
    const extreme = over[4].mul(square).div(24);
    const fourth = Approx.between(extreme.lower().min(0), extreme.upper().max(0));
    const bend = at[2].mul(0.5).add(fourth.value);
    const [spread, cubic] = [fourth.sub(fourth.value).magnitude(), term(at, 3)];
    const beyondSquare = over[2].mul(0.5).sub(bend).magnitude();
    const curvature = curvatureOf(spread.min(beyondSquare.add(cubic)));
    return { value, slope, bend, twist: at[3].div(6), curvature, gap: square.mul(curvature).upper() };
  }
  const third = term(over, 3).min(term(at, 3).add(term(over, 4)));
  const curvature = curvatureOf(term(over, 2).min(term(at, 2).add(third)));
  // Over a wide range the slope's own spread, or the value's, gives less.
  const gaps = [
    square.mul(curvature),
    Approx.of(over[1].sub(slope).magnitude()).mul(radius),
    Approx.of(slope.magnitude()).mul(radius).add(over[0].sub(value).magnitude()),
  ];
  return { value, slope, curvature, gap: gaps.map((gap) => gap.upper()).reduce((a, b) => a.min(b)) };
}

export function expand(curve: Curve | "relu", z: Approx, radius: Tensor, degree: Degree): Expansion {
  return curve === "relu" ? expandRelu(z, radius) : expandCurve(curve, z, radius, degree);
}
