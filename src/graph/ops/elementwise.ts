// Arithmetic and activations.

import type { Smooth } from "../../../kernels/primitives.js";
import { sameShape } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { type Host, isFloat } from "../../onnx/model.js";
import { apply, type Curve, GELU, GELU_TANH, power, SIGMOID } from "../curve.js";
import { expand, foldExactly, hostOf, valuesOf, zip } from "../host.js";
import {
  commonShape,
  computed,
  decided,
  integers,
  known,
  move,
  nodeOf,
  operandOf,
  partlyDecided,
  symbolic,
  type Value,
} from "../value.js";
import type { Call, Operator, Operators } from "./operator.js";

const LARGEST_EXPONENT = 16;

type Maker = Pick<Call, "builder">;

type Pointwise = (a: number, b: number, c: number) => number;

const ARITHMETIC: Record<"add" | "mul", Pointwise> = { add: (a, b) => a + b, mul: (a, b) => a * b };

export const scalar = (value: number): Value => known(hostOf([value], []), "float");

/** `fn` of the inputs' host values, if all have them, rounded to the type of the result. */
function onHost(inputs: readonly Value[], fn: Pointwise, type = inputs[0].type): Host | undefined {
  if (!inputs.every(({ host }) => host)) return undefined;
  return zip(inputs.map(decided), type === "float" ? (a, b, c) => Math.fround(fn(a, b, c)) : fn);
}

/** The result of a function that never rounds, if its inputs are exact. */
function folded(inputs: readonly Value[], fn: Pointwise, type = inputs[0].type): Value | undefined {
  return inputs.some(({ symbol }) => symbol) ? undefined : computed(zip(inputs.map(partlyDecided), fn), type);
}

function combine(call: Maker, op: "add" | "mul", a: Value, b: Value, selects = false): Value {
  if (!isFloat(a.type)) return integers(zip([a, b].map(partlyDecided), ARITHMETIC[op]), a.type);
  const rounded = onHost([a, b], ARITHMETIC[op]);
  const exact = !a.symbol && !b.symbol && foldExactly(op, decided(a), decided(b));
  if (exact && rounded && sameShape(exact.data, rounded.data)) return known(exact, a.type);
  const shape = commonShape([a, b]);
  const [first, second] = [a, b].map((value) => operandOf(call.builder, value, shape));
  return symbolic(call.builder.combine(op, first, second, selects), shape, a.type, rounded);
}

export const add = (call: Maker, a: Value, b: Value): Value => combine(call, "add", a, b);
export const mul = (call: Maker, a: Value, b: Value): Value => combine(call, "mul", a, b);
const negate = (call: Maker, x: Value): Value => mul(call, x, scalar(-1));
export const subtract = (call: Maker, a: Value, b: Value): Value => add(call, a, negate(call, b));

/** `estimate` is the same function on the host, for discrete decisions. */
export function activate(call: Maker, x: Value, curve: Curve | "relu", estimate?: (x: number) => number): Value {
  const node = call.builder.activation(nodeOf(call.builder, x), curve);
  return symbolic(node, x.shape, x.type, estimate && onHost([x], estimate));
}

export function divide(call: Maker, a: Value, b: Value): Value {
  if (!isFloat(a.type)) {
    if (valuesOf(decided(b)).includes(0)) throw new InputError("an integer is divided by zero");
    return folded([a, b], (x, y) => Math.trunc(x / y)) as Value;
  }
  const quotient = mul(call, a, activate(call, b, apply("recip")));
  return { ...quotient, host: onHost([a, b], (x, y) => x / y) };
}

const relu = (call: Call, x: Value): Value =>
  folded([x], (a) => Math.max(a, 0)) ?? activate(call, x, "relu", (a) => Math.max(a, 0));

export function extreme(call: Call, fn: "max" | "min", a: Value, b: Value): Value {
  const exact = folded([a, b], (x, y) => Math[fn](x, y));
  if (exact) return exact;
  if (fn === "min") return negate(call, extreme(call, "max", negate(call, a), negate(call, b)));
  const shape = commonShape([a, b]);
  const [first, second] = [a, b].map((value) => operandOf(call.builder, value, shape));
  const host = onHost([a, b], (x, y) => Math.max(x, y));
  return symbolic(call.builder.combine("max", first, second), shape, a.type, host);
}

/** Each branch is multiplied by 1 where it is taken and 0 elsewhere. A constant one is cut instead, as it may be −∞. */
function where(call: Call, condition: Value, a: Value, b: Value): Value {
  // Where(IsNaN(b), a, b) is b wherever b is defined. Elsewhere its bounds are NaN, and prove nothing.
  if (condition.isNaNOf === b) return move(b, (host) => expand(host, commonShape([a, b])));
  const choose: Pointwise = (flag, x, y) => (flag ? x : y);
  const [flags, shape] = [decided(condition), commonShape([condition, a, b])];
  const exact = folded([condition, a, b], choose, a.type);
  if (exact) return exact;
  const parts = [a, b].flatMap((branch, i) => {
    const taken = known(
      zip([flags], (flag) => Number(Boolean(flag) === (i === 0))),
      "float",
    );
    if (!valuesOf(taken.host as Host).includes(1)) return [];
    return folded([taken, branch], (flag, x) => (flag ? x : 0), a.type) ?? combine(call, "mul", branch, taken, true);
  });
  const result = move(
    parts.reduce((sum, part) => add(call, sum, part)),
    (host) => expand(host, shape),
  );
  return result.symbol ? { ...result, host: onHost([condition, a, b], choose, a.type) } : result;
}

function pow(call: Call, x: Value, exponent: Value): Value {
  if (!isFloat(x.type))
    return integers(
      zip([x, exponent].map(decided), (a, b) => Math.trunc(a ** b)),
      x.type,
    );
  const exponents = exponent.symbol ? [] : [...new Set(valuesOf(exponent.host as Host))];
  const [p] = exponents;
  if (exponents.length === 1 && Number.isInteger(2 * p) && p !== 0 && Math.abs(p) <= LARGEST_EXPONENT) {
    return move(
      activate(call, x, power(p), (a) => a ** p),
      (host) => expand(host, commonShape([x, exponent])),
    );
  }
  if (!x.host || !valuesOf(x.host).every((base: number) => base > 0)) {
    throw new InputError(
      `it needs a positive constant base, or one constant exponent: a non-zero multiple of 0.5, up to ${LARGEST_EXPONENT}`,
    );
  }
  const result = activate(call, mul(call, activate(call, x, apply("log")), exponent), apply("exp"));
  return { ...result, host: onHost([x, exponent], (a, b) => a ** b) };
}

function clip(call: Call, x: Value, least?: Value, greatest?: Value): Value {
  const limit = (name: "min" | "max", input: Value | undefined, sign: number): Value | undefined => {
    const value = call.has(name) ? scalar(call.number(name)) : input;
    // The largest float32 stands for no limit.
    return value && !value.symbol && sign * valuesOf(value.host as Host)[0] > 3.4e38 ? undefined : value;
  };
  const [low, high] = [limit("min", least, -1), limit("max", greatest, 1)];
  const raised = low ? extreme(call, "max", x, low) : x;
  return high ? extreme(call, "min", raised, high) : raised;
}

const smooth = (fn: Smooth, estimate?: (x: number) => number): Operator => ({
  lower: (call, x) => activate(call, x, apply(fn), estimate),
});

export const ELEMENTWISE: Operators = {
  Add: { lower: add },
  Sub: { lower: subtract },
  Mul: { lower: mul },
  Div: { lower: divide },
  Neg: { lower: negate },
  Sum: { lower: (call, ...inputs) => inputs.reduce((a, b) => add(call, a, b)) },
  Max: { lower: (call, ...inputs) => inputs.reduce((a, b) => extreme(call, "max", a, b)) },
  Min: { lower: (call, ...inputs) => inputs.reduce((a, b) => extreme(call, "min", a, b)) },
  Clip: { attributes: ["min", "max"], lower: clip },
  Abs: { lower: (call, x) => extreme(call, "max", x, negate(call, x)) },
  Where: { lower: where },
  Pow: { lower: pow },
  Sqrt: smooth("sqrt", Math.sqrt),
  Reciprocal: smooth("recip", (x) => 1 / x),
  Exp: smooth("exp", Math.exp),
  Log: smooth("log", Math.log),
  Tanh: smooth("tanh", Math.tanh),
  Erf: smooth("erf"),
  Sin: smooth("sin"),
  Cos: smooth("cos"),
  Sigmoid: { lower: (call, x) => activate(call, x, SIGMOID) },
  Relu: { lower: relu },
  LeakyRelu: {
    attributes: ["alpha"],
    lower(call, x) {
      const alpha = scalar(call.number("alpha", Math.fround(0.01)));
      return add(call, mul(call, x, alpha), mul(call, relu(call, x), subtract(call, scalar(1), alpha)));
    },
  },
  Gelu: {
    attributes: ["approximate"],
    lower(call, x) {
      const form = call.text("approximate", "none");
      if (form !== "none" && form !== "tanh") throw new InputError(`approximate = "${form}" is not supported`);
      return activate(call, x, form === "tanh" ? GELU_TANH : GELU);
    },
  },
};
