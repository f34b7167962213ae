// Smooth functions of one variable, as expressions. An activation keeps the constants that its exporter stored,
// so every spelling of GELU is bounded as the function that it really is.

import type { Field, Smooth } from "../../kernels/primitives.js";

export type Curve =
  | { readonly kind: "x" }
  /** `isRounded` marks the float nearest to a real constant, such as 2/π. */
  | { readonly kind: "number"; readonly value: number; readonly isRounded?: boolean }
  | { readonly kind: "add" | "mul"; readonly a: Curve; readonly b: Curve }
  | { readonly kind: "apply"; readonly fn: Smooth; readonly a: Curve };

export const X: Curve = { kind: "x" };

export const exactly = (value: number): Curve => ({ kind: "number", value });
const real = (value: number): Curve => ({ kind: "number", value, isRounded: true });
export const apply = (fn: Smooth, a: Curve = X): Curve => ({ kind: "apply", fn, a });

export const sameCurve = (a: Curve, b: Curve): boolean => JSON.stringify(a) === JSON.stringify(b);

export function termsOf(curve: Curve): number {
  return 1 + ("a" in curve ? termsOf(curve.a) : 0) + ("b" in curve ? termsOf(curve.b) : 0);
}

/** A number goes second, so that equal sums and products have one spelling. */
export function combine(kind: "add" | "mul", a: Curve, b: Curve): Curve {
  if (kind === "mul" && sameCurve(a, b)) return apply("square", a);
  return a.kind === "number" ? { kind, a: b, b: a } : { kind, a, b };
}

const add = (a: Curve, b: Curve): Curve => combine("add", a, b);
const mul = (a: Curve, b: Curve): Curve => combine("mul", a, b);

/** outer(inner(x)). */
export function compose(outer: Curve, inner: Curve): Curve {
  if (outer.kind === "x") return inner;
  if (outer.kind === "number") return outer;
  const a = compose(outer.a, inner);
  return outer.kind === "apply" ? apply(outer.fn, a) : { kind: outer.kind, a, b: compose(outer.b, inner) };
}

/** x to a whole or half power. */
export function power(exponent: number, base: Curve = X): Curve {
  if (exponent < 0) return apply("recip", power(-exponent, base));
  if (!Number.isInteger(exponent)) return power(2 * exponent, apply("sqrt", base));
  if (exponent <= 1) return exponent === 1 ? base : exactly(1);
  return exponent % 2 === 0 ? apply("square", power(exponent / 2, base)) : mul(power(exponent - 1, base), base);
}

/** (1 + s) / 2, which takes erf or tanh to a distribution function. */
const rise = (s: Curve): Curve => mul(add(s, exactly(1)), exactly(0.5));

/** The real number of which x is the nearest float. */
export const NEARLY = mul(X, real(1));

export const SIGMOID = rise(apply("tanh", mul(X, exactly(0.5))));
export const GELU = mul(X, rise(apply("erf", mul(X, real(Math.SQRT1_2)))));
export const GELU_TANH = mul(
  X,
  rise(apply("tanh", mul(add(X, mul(power(3), real(0.044715))), real(Math.sqrt(2 / Math.PI))))),
);

const ON_HOST: Record<Smooth, (x: number) => number> = {
  sqrt: Math.sqrt,
  exp: Math.exp,
  log: Math.log,
  tanh: Math.tanh,
  sin: Math.sin,
  cos: Math.cos,
  square: (x) => x * x,
  recip: (x) => 1 / x,
  erf: () => Number.NaN,
};

/** The value of a curve without x, in float64, or NaN if that is not known. */
export function estimateOf(curve: Curve): number {
  if (curve.kind === "x") return Number.NaN;
  if (curve.kind === "number") return curve.value;
  if (curve.kind === "apply") return ON_HOST[curve.fn](estimateOf(curve.a));
  return curve.kind === "add" ? estimateOf(curve.a) + estimateOf(curve.b) : estimateOf(curve.a) * estimateOf(curve.b);
}

/** `number` makes a constant of the field that `x` is from. */
export function evaluateCurve<T extends Field<T>>(curve: Curve, x: T, number: (value: number) => T): T {
  const at = (part: Curve): T => evaluateCurve(part, x, number);
  switch (curve.kind) {
    case "x":
      return x;
    case "number":
      return curve.isRounded ? x.real(curve.value) : number(curve.value);
    case "apply":
      return at(curve.a).apply(curve.fn);
    default:
      return at(curve.a)[curve.kind](at(curve.b));
  }
}
