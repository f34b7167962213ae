// The graph that the domains walk. Shapes are fixed, and every value is a matrix: one row a token, as a rule.

import type { Host } from "../onnx/model.js";
import type { Curve } from "./curve.js";

/** Scores become `scale ∘ scores + bias` before a softmax. */
export type Mask = { readonly scale?: Node; readonly bias?: Node };

export type Role = "query" | "key" | "value";

/** For role R: (x · R) ∘ RScale + (x · RTwin) ∘ RTwinScale + RBias. A rotary embedding gives the scales and the twin. */
type Projection<R extends Role> = { [_ in R]: Node } & {
  [_ in `${R}${"Bias" | "Scale" | "Twin" | "TwinScale"}`]?: Node;
};

/** The products that a projection adds up, each with its scale. */
export function productsOf({ args }: Node<"attention">, role: Role): { weight: Node; scale?: Node }[] {
  const twin = args[`${role}Twin`];
  return [
    { weight: args[role], scale: args[`${role}Scale`] },
    ...(twin ? [{ weight: twin, scale: args[`${role}TwinScale`] }] : []),
  ];
}

/** A bias at or below this hides its key: exporters write −∞, or the least float32, to mean the same thing. */
export const HIDDEN = -1e30;

/**
 * Each operation's operands and attributes. Weights, biases and scales never depend on the input. An operand that
 * does not may have one row or one column, and is then repeated.
 */
export interface Operations {
  input: { args: Record<never, never> };
  constant: { args: Record<never, never>; values: Host };
  /** Element i is element `index[i]` of x, in row-major order, or 0 where that is −1. */
  take: { args: { x: Node }; index: Int32Array };
  add: { args: { a: Node; b: Node } };
  /** With `selects`, b holds 0 and 1, and where it is 0 the result is 0 even if a is infinite. */
  mul: { args: { a: Node; b: Node }; selects?: boolean };
  max: { args: { a: Node; b: Node } };
  /** x · weight. */
  linear: { args: { x: Node; weight: Node } };
  /** a · b for each of `batch` pairs of matrices, which are stacked by rows. */
  matmul: { args: { a: Node; b: Node }; batch: number };
  /** The mean of each row. */
  mean: { args: { x: Node } };
  /** (f(x · up + bias) ∘ (x · gate + gateBias)) · down: from a bare activation to a whole gated MLP. */
  activation: {
    args: { x: Node; up?: Node; bias?: Node; gate?: Node; gateBias?: Node; down?: Node };
    curve: Curve | "relu";
  };
  /** gain ∘ y / √(mean(y²) + epsilon) in each row, where y is x, less its mean if `centred`. */
  norm: { args: { x: Node; gain?: Node }; centred: boolean; epsilon: number };
  softmax: { args: { x: Node } & Mask };
  /**
   * Attention of the rows `queries` of x to all rows of `memory`, or else of x itself. One of the two may be constant.
   * The mask has a row for each head and query, in that order.
   */
  attention: {
    args: { x: Node; memory?: Node; out?: Node } & Projection<"query"> & Projection<"key"> & Projection<"value"> & Mask;
    heads: number;
    queries: readonly number[];
  };
}

export type Op = keyof Operations;

/** What is needed to make a node. */
export type Draft<O extends Op = Op> = { [K in O]: { readonly op: K } & Readonly<Operations[K]> }[O];

export type Node<O extends Op = Op> = Draft<O> & {
  /** Larger than the ids of its operands. */
  readonly id: number;
  readonly rows: number;
  readonly width: number;
  /** Whether it depends on the perturbed input. */
  readonly varies: boolean;
};

export function operandsOf(node: Draft): Node[] {
  return Object.values<Node | undefined>(node.args).filter((operand) => operand !== undefined);
}

/** Whether the operand of this name has a row for each of the node's rows, or one for all. Weights and masks do not. */
export function isRowwise(node: Node, name: string): boolean {
  if (node.op !== "attention") return !["weight", "up", "gate", "down"].includes(name);
  return name === "x" || (node.args.memory ? /^query.*(Bias|Scale)$/ : /(Bias|Scale)$/).test(name);
}

/** The nodes that `root` depends on, operands first. */
export function nodesOf(root: Node): Node[] {
  const found = new Set([root]);
  for (const node of found) for (const operand of operandsOf(node)) found.add(operand);
  return [...found].sort((a, b) => a.id - b.id);
}

/** Those that vary, from the input to the output. */
export const attentionsOf = (root: Node): Node<"attention">[] =>
  nodesOf(root).filter((node) => node.op === "attention" && node.varies) as Node<"attention">[];

/** The row of x that each row of a `take` copies, if it only copies whole rows. */
export function rowsTaken({ args: { x }, index, rows, width }: Node<"take">): number[] | undefined {
  if (width !== x.width) return undefined;
  const starts = Array.from({ length: rows }, (_, row) => index[row * width]);
  const isRowCopy =
    starts.every((start) => start % width === 0 && start >= 0) &&
    index.every((at, i) => at === starts[Math.floor(i / width)] + (i % width));
  return isRowCopy ? starts.map((start) => start / width) : undefined;
}
