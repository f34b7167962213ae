// What a bound will cost, from the graph's shapes alone. A compiled plan is exact, but compiling one takes seconds.

import { type Node, nodesOf } from "../../graph/ir.js";
import type { Settings } from "./context.js";

export interface Cost {
  /** Floating-point operations, roughly. */
  readonly work: number;
  /** Fewer values than it will hold at once, however it is cut into chunks. */
  readonly values: number;
  /** The values in its largest temporary, if it is not cut. */
  readonly widest: number;
}

/** The products that each rule makes, counted from its code. Elementwise work is left out. */
function costOfNode(node: Node, symbols: number, { isJoint, degree }: Omit<Settings, "room">): Cost {
  const operand = node.op === "attention" ? (node.args.memory ?? node.args.x) : "x" in node.args ? node.args.x : node;
  const [n, d, e] = [node.rows, Math.min(node.width, operand.width), symbols];
  const blocks = (rows: number): number => (isJoint ? (rows * (rows + 1)) / 2 : rows);
  const state = blocks(n) * d * d + n * e * d;
  const cost = (products: number, values: number, widest = 0): Cost => ({ work: 2 * products, values, widest });
  switch (node.op) {
    case "max":
      return cost(n * d * d * (7.5 * d + 2.5 * e), 2 * state, n * d * d);
    case "activation": {
      const [k, f] = [operand.width, (node.args.up ?? operand).width];
      const wide = (node.args.gate ? 2 : 1) * n * f * k * (2.5 * k + e);
      const powers = degree > 1 && !node.args.gate ? blocks(n) * f : 0;
      return cost(
        wide + n * k * k * (5 * k + 1.5 * e) + powers * (2 * k * (k + f) + 100 * f),
        2 * state,
        Math.max(n * k, powers) * f,
      );
    }
    case "norm":
      return cost(d * d * (n * (2 * d + 1.5 * e) + blocks(n) * 5 * d), 2 * state);
    case "attention": {
      const [keys, heads] = [operand.rows, node.heads];
      const projections = d * d * (n * (5 * d + 2 * e) + keys * (5 * d + 2 * e));
      if (!isJoint)
        return cost(projections + n * keys * d * (5 * d + 3 * e), 2 * state, n * d * Math.max(d, keys * heads));
      const mixing = n * keys * d * d * (2 * e + 2 * d + (n + keys) * d) + blocks(n) * d * d * (keys * keys + 8 * d);
      return cost(projections + mixing, 2 * state + 2 * n * keys * d * d + blocks(n) * (heads * keys) ** 2);
    }
    default:
      return cost(node.op === "linear" ? n * e * operand.width * node.width : 0, n * e * d);
  }
}

/** `symbols` is how many values of the input move. */
export function costOf(root: Node, symbols: number, settings: Omit<Settings, "room">): Cost {
  return nodesOf(root)
    .filter(({ varies, op }) => varies && op !== "input")
    .map((node) => costOfNode(node, settings.isExact ? symbols : 0, settings))
    .reduce(
      (a, b) => ({ work: a.work + b.work, values: Math.max(a.values, b.values), widest: Math.max(a.widest, b.widest) }),
      NO_COST,
    );
}

/** How many symbols a ledger would add. */
export function freshSymbols(root: Node): number {
  const countOf = (node: Node): number => {
    if (node.op === "attention") return node.rows * node.heads * (node.args.memory ?? node.args.x).rows;
    if (node.op === "max") return node.rows * node.width;
    return node.op === "activation" && node.curve === "relu" ? node.rows * (node.args.up ?? node.args.x).width : 0;
  };
  return nodesOf(root).reduce((sum, node) => sum + (node.varies ? countOf(node) : 0), 0);
}

export const NO_COST: Cost = { work: 0, values: 0, widest: 0 };
