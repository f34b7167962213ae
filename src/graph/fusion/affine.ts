// Looks through moves, and through sums and products with constants, to the node that does the work.

import { range } from "../../../kernels/shape.js";
import { type Builder, indexMap, isScalar } from "../builder.js";
import type { Curve } from "../curve.js";
import { valuesOf, zip } from "../host.js";
import { type Mask, type Node, operandsOf, rowsTaken } from "../ir.js";

/** A node as scale ∘ base[index] + bias, but −∞ where `infinite` is not 0. The constants are laid out as the node is. */
export interface Affine extends Mask {
  readonly base: Node;
  readonly index: Int32Array;
  readonly infinite?: Node;
}

/** Rearranges a constant that is laid out as `like`. A scalar stays one. */
export function rearranged(
  builder: Builder,
  constant: Node | undefined,
  like: Node,
  index: Int32Array,
  width: number,
): Node | undefined {
  if (!constant || isScalar(constant)) return constant;
  return builder.take(builder.select(constant, range(like.rows), range(like.width)), index, width);
}

function isPositive(node: Node): boolean {
  if (node.op === "constant") return valuesOf(node.values).every((value: number) => value > 0);
  if (node.op === "mul" || node.op === "add") return isPositive(node.args.a) && isPositive(node.args.b);
  if (node.op !== "activation" || node.curve === "relu") return false;
  const keepsSign = (curve: Curve): boolean =>
    curve.kind === "x" ||
    (curve.kind === "apply" && (curve.fn === "sqrt" || curve.fn === "recip") && keepsSign(curve.a));
  return keepsSign(node.curve) && isPositive(node.args.x);
}

/** A constant's finite part, unless that is all 0, and where it is −∞, if anywhere. */
export function splitInfinite(builder: Builder, term: Node): Pick<Affine, "bias" | "infinite"> {
  if (term.op !== "constant") return { bias: term };
  const part = (fn: (value: number) => number): Node | undefined => {
    const values = zip([term.values], fn);
    return values.data.some((value: number) => value !== 0) ? builder.constant(values) : undefined;
  };
  const isInfinite = (value: number): boolean => value === Number.NEGATIVE_INFINITY;
  const infinite = part((value) => Number(isInfinite(value)));
  return { bias: infinite ? part((value) => (isInfinite(value) ? 0 : value)) : term, infinite };
}

/** Whether it is its first operand, element for element, with a constant. */
const adjusts = ({ args: { a, b }, rows, width }: Node<"add" | "mul">): boolean =>
  !b.varies && a.rows === rows && a.width === width;

/** `scales` says which factors to look through. */
export function peel(builder: Builder, node: Node, scales: (factor: Node) => boolean): Affine {
  if (node.op === "take" && !node.index.includes(-1)) {
    const inner = peel(builder, node.args.x, scales);
    const [scale, bias, infinite] = [inner.scale, inner.bias, inner.infinite].map((constant) =>
      rearranged(builder, constant, node.args.x, node.index, node.width),
    );
    return { base: inner.base, index: node.index.map((at) => inner.index[at]), scale, bias, infinite };
  }
  if (node.op === "add" && adjusts(node)) {
    const [inner, term] = [peel(builder, node.args.a, scales), splitInfinite(builder, node.args.b)];
    const plus = (a?: Node, b?: Node): Node | undefined => (a && b ? builder.add(a, b) : (a ?? b));
    return { ...inner, bias: plus(inner.bias, term.bias), infinite: plus(inner.infinite, term.infinite) };
  }
  if (node.op === "mul" && adjusts(node) && scales(node.args.b)) {
    const [inner, { b }] = [peel(builder, node.args.a, scales), node.args];
    const times = (a?: Node): Node | undefined => a && builder.mul(a, b);
    const scaled = { ...inner, scale: times(inner.scale) ?? b, bias: times(inner.bias) };
    // −∞ stays under a positive factor, and goes where a selection drops it.
    if (node.selects) return { ...scaled, infinite: times(inner.infinite) };
    if (!inner.infinite || isPositive(b)) return scaled;
  }
  return { base: node, index: indexMap(1, node.rows * node.width, (_, i) => i) };
}

/** Two moves of one node that fill each other's gaps, as in a rotary embedding's half turn, are one move. */
export function fuseJoin(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "add") return undefined;
  const { a, b } = node.args;
  if (a.op !== "take" || b.op !== "take" || !b.varies || !a.index.every((at, i) => at < 0 !== b.index[i] < 0))
    return undefined;
  const [first, second] = [a, b].map((part) => peel(builder, part.args.x, () => true));
  if (first.base !== second.base || first.infinite || second.infinite) return undefined;
  const index = a.index.map((at, i) => (at < 0 ? second.index[b.index[i]] : first.index[at]));
  const joined = (name: "scale" | "bias", neutral: number): Node => {
    const [own, other] = [a, b].map(({ args: { x }, index: moves }, i) => {
      const constant = [first, second][i][name] ?? builder.scalar(neutral);
      return builder.take(builder.select(constant, range(x.rows), range(x.width)), moves, node.width);
    });
    return builder.add(own, other);
  };
  return builder.add(builder.mul(builder.take(first.base, index, node.width), joined("scale", 1)), joined("bias", 0));
}

/** A scale and a shift between two moves that undo each other, as in a BatchNorm over tokens, need neither move. */
export function fuseReturn(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "take" || !node.varies || rowsTaken(node)) return undefined;
  const { base, index, scale, bias, infinite } = peel(builder, node, () => true);
  if (infinite || base.rows !== node.rows || base.width !== node.width || index.some((at, i) => at !== i))
    return undefined;
  const scaled = scale ? builder.mul(base, scale) : base;
  return bias ? builder.add(scaled, bias) : scaled;
}

/** A move of the input, such as into an image's patches, goes before any scale or shift, where the balls are still known. */
export function fuseInputMove(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "take" || node.args.x.op === "input" || rowsTaken(node)) return undefined;
  const { x } = node.args;
  let origin: Node = x;
  while (origin.op === "take" || ((origin.op === "add" || origin.op === "mul") && adjusts(origin)))
    origin = operandsOf(origin)[0];
  if (origin.op !== "input") return undefined;
  const { base, index, scale, bias, infinite } = peel(builder, x, () => true);
  if (base.op !== "input" || infinite) return undefined;
  const moved = (part: Node): Node =>
    builder.take(builder.select(part, range(x.rows), range(x.width)), node.index, node.width);
  const taken = moved(builder.take(base, index, x.width));
  const scaled = scale ? builder.mul(taken, moved(scale)) : taken;
  return bias ? builder.add(scaled, moved(bias)) : scaled;
}
