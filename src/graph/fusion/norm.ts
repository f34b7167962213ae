// Recognises LayerNorm and RMSNorm where they are spelled out. Bounded piece by piece, the variance can go negative.

import type { Builder } from "../builder.js";
import { apply, type Curve, combine, exactly, power, sameCurve, X } from "../curve.js";
import type { Node } from "../ir.js";
import { asCurve } from "./curves.js";

/** The column that `node` repeats across each row. */
function repeatedColumn(node: Node): Node | undefined {
  if (node.op !== "take" || node.args.x.width !== 1 || node.args.x.rows !== node.rows) return undefined;
  return node.index.every((at, i) => at === Math.floor(i / node.width)) ? node.args.x : undefined;
}

/** The ε of 1/√(x + ε). */
function epsilonOf(curve: Curve): number | undefined {
  const inner = curve.kind === "apply" && curve.a.kind === "apply" ? curve.a.a : X;
  const epsilon = inner.kind === "add" && inner.b.kind === "number" ? inner.b.value : 0;
  const shifted = inner.kind === "x" ? X : combine("add", X, exactly(epsilon));
  return epsilon >= 0 && sameCurve(curve, power(-0.5, shifted)) ? epsilon : undefined;
}

/** The x of x − mean(x). */
function uncentred(node: Node): Node | undefined {
  const column = node.op === "add" && repeatedColumn(node.args.b);
  if (!column) return undefined;
  const { base, curve } = asCurve(column);
  return base.op === "mean" && base.args.x === node.args.a && sameCurve(curve, combine("mul", X, exactly(-1)))
    ? node.args.a
    : undefined;
}

/** Matches y · scale, where scale is 1/√(mean(y²) + ε). */
function matchNorm(y: Node, scale: Node, builder: Builder): Node | undefined {
  const column = repeatedColumn(scale);
  if (!column) return undefined;
  const { base: variance, curve } = asCurve(column);
  const epsilon = epsilonOf(curve);
  if (epsilon === undefined || variance.op !== "mean") return undefined;
  const [squares, own] = [asCurve(variance.args.x), asCurve(y)];
  if (squares.base === own.base && sameCurve(squares.curve, apply("square", own.curve))) {
    const x = uncentred(y);
    return builder.make({ op: "norm", args: { x: x ?? y }, centred: x !== undefined, epsilon }, y.rows, y.width);
  }
  // The gain may come before the division.
  if (y.op !== "mul" || y.args.b.varies) return undefined;
  const bare = matchNorm(y.args.a, scale, builder);
  return bare && builder.mul(bare, y.args.b);
}

export function fuseNorm(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "mul" || !node.args.b.varies) return undefined;
  const { a, b } = node.args;
  return matchNorm(a, b, builder) ?? matchNorm(b, a, builder);
}

export function fuseGain(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "mul") return undefined;
  const { a, b } = node.args;
  if (a.op !== "norm" || a.args.gain || b.varies) return undefined;
  return builder.make({ ...a, args: { x: a.args.x, gain: b } }, a.rows, a.width);
}
