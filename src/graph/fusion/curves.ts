// Fuses elementwise chains of one tensor into one activation, and an activation with the layers around it.

import { type Builder, isScalar } from "../builder.js";
import { type Curve, combine, compose, exactly, termsOf, X } from "../curve.js";
import { valuesOf } from "../host.js";
import type { Node } from "../ir.js";

/** The tanh GELU has about 25 terms. A longer chain stays in pieces, whose Taylor series are cheaper. */
const LARGEST_CURVE = 48;

/** The scalar that `node` is, as a curve without x. */
export function asNumber(node: Node, depth: number): Curve | undefined {
  if (node.varies || !isScalar(node) || depth === 0) return undefined;
  if (node.op === "constant")
    return Number.isFinite(valuesOf(node.values)[0]) ? exactly(valuesOf(node.values)[0]) : undefined;
  if (node.op === "activation" && node.curve !== "relu") {
    const inner = asNumber(node.args.x, depth - 1);
    return inner && compose(node.curve, inner);
  }
  if (node.op !== "add" && node.op !== "mul") return undefined;
  const [a, b] = [node.args.a, node.args.b].map((operand) => asNumber(operand, depth - 1));
  return a && b && combine(node.op, a, b);
}

/** A node that varies, as a function of the earliest node that alone decides it, element by element. */
export function asCurve(node: Node, depth = 8): { base: Node; curve: Curve } {
  if (node.op === "activation" && node.curve !== "relu" && !node.args.up && !node.args.down) {
    return { base: node.args.x, curve: node.curve };
  }
  if ((node.op === "add" || node.op === "mul") && depth > 0) {
    const { base, curve } = asCurve(node.args.a, depth - 1);
    const other = node.args.b.varies ? asCurve(node.args.b, depth - 1) : { base, curve: asNumber(node.args.b, 4) };
    if (other.curve && other.base === base) return { base, curve: combine(node.op, curve, other.curve) };
  }
  return { base: node, curve: X };
}

export function fuseCurve(node: Node, builder: Builder): Node | undefined {
  if (!node.varies) return undefined;
  let fused: { base: Node; curve: Curve } | undefined;
  if (node.op === "activation" && node.curve !== "relu") {
    const { base, curve } = asCurve(node.args.x);
    fused = { base, curve: compose(node.curve, curve) };
  } else if (node.op === "add" || node.op === "mul") {
    const { a, b } = node.args;
    const isNonlinear = a.op === "activation" || (b.varies && (b.op === "activation" || node.op === "mul"));
    if (isNonlinear) fused = asCurve(node);
  }
  return fused && fused.base !== node && termsOf(fused.curve) <= LARGEST_CURVE
    ? builder.activation(fused.base, fused.curve)
    : undefined;
}

/** A node as x · weight + bias. */
export function asLayer(node: Node): { x: Node; weight: Node; bias?: Node } | undefined {
  const [product, bias] = node.op === "add" && !node.args.b.varies ? [node.args.a, node.args.b] : [node, undefined];
  return product.op === "linear" ? { ...product.args, bias } : undefined;
}

function fuseGate(hidden: Node, other: Node, builder: Builder): Node | undefined {
  const gate = asLayer(other);
  if (
    hidden.op !== "activation" ||
    !hidden.args.up ||
    hidden.args.gate ||
    hidden.args.down ||
    gate?.x !== hidden.args.x
  )
    return undefined;
  return builder.make(
    { ...hidden, args: { ...hidden.args, gate: gate.weight, gateBias: gate.bias } },
    hidden.rows,
    hidden.width,
  );
}

/** With both layers inside the activation, no domain needs a covariance as wide as the hidden layer. */
export function fuseMlp(node: Node, builder: Builder): Node | undefined {
  if (!node.varies) return undefined;
  if (node.op === "linear") {
    const { x, weight } = node.args;
    if (x.op !== "activation" || x.args.down) return undefined;
    return builder.make({ ...x, args: { ...x.args, down: weight } }, node.rows, node.width);
  }
  if (node.op === "mul")
    return fuseGate(node.args.a, node.args.b, builder) ?? fuseGate(node.args.b, node.args.a, builder);
  if (node.op !== "activation" || node.args.up) return undefined;
  const layer = asLayer(node.args.x);
  return (
    layer && builder.make({ ...node, args: { x: layer.x, up: layer.weight, bias: layer.bias } }, node.rows, node.width)
  );
}
