// Recognises attention by where its elements come from, so no particular order of reshapes and transposes is needed.

import { range } from "../../../kernels/shape.js";
import { type Builder, indexMap, isIdentity, isScalar } from "../builder.js";
import { tabulate } from "../host.js";
import type { Node } from "../ir.js";
import { peel, rearranged } from "./affine.js";

interface Projection {
  readonly x: Node;
  /** The row of x behind each token. */
  readonly rows: number[];
  readonly weight: Node;
  readonly bias?: Node;
}

/** Reads `node` as x[rows] · weight + bias. `order` lists its elements by token, and within a token by head. */
function asProjection(builder: Builder, node: Node, order: Int32Array, tokens: number): Projection | undefined {
  const { base, index, scale, bias, infinite } = peel(builder, node, isScalar);
  if (infinite) return undefined;
  const width = order.length / tokens;
  const source = order.map((at) => index[at]);
  const rows = range(tokens).map((token) => Math.floor(source[token * width] / base.width));
  const columns = range(width).map((column) => source[column] % base.width);
  if (!source.every((at, i) => at === rows[Math.floor(i / width)] * base.width + columns[i % width])) return undefined;
  const identity = (): Node =>
    builder.constant(tabulate([base.width, base.width], (i) => Number(i % (base.width + 1) === 0)));
  const { x, weight: full } = base.op === "linear" ? base.args : { x: base, weight: identity() };
  const weight = builder.select(full, range(full.rows), columns);
  return {
    x,
    rows,
    weight: scale ? builder.mul(weight, scale) : weight,
    bias: rearranged(builder, bias, node, order, width),
  };
}

export function fuseAttention(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "matmul" || !node.args.b.varies) return undefined;
  const { a: weights, b: values } = node.args;
  const scores = weights.op === "softmax" ? weights.args.x : weights;
  if (
    weights.op !== "softmax" ||
    scores.op !== "matmul" ||
    scores.batch !== node.batch ||
    !scores.args.a.varies ||
    !scores.args.b.varies
  )
    return undefined;
  const heads = node.batch;
  const [queries, keys] = [weights.rows / heads, weights.width];

  /** From [head, token, feature], or [head, feature, token], to [token, head, feature]. */
  const project = (part: Node, tokens: number, isTransposed: boolean): Projection | undefined => {
    const size = (part.rows * part.width) / (heads * tokens);
    const order = indexMap(tokens, heads * size, (token, column) =>
      isTransposed ? column * tokens + token : (Math.floor(column / size) * tokens + token) * size + (column % size),
    );
    return asProjection(builder, part, order, tokens);
  };
  // A scalar on the queries or the keys costs less on the scores than on their weights.
  let { scale } = weights.args;
  const unscaled = (part: Node): Node => {
    if (part.op !== "mul" || part.args.b.varies || !isScalar(part.args.b)) return part;
    scale = scale ? builder.mul(scale, part.args.b) : part.args.b;
    return part.args.a;
  };
  const [q, k, v] = [
    project(unscaled(scores.args.a), queries, false),
    project(unscaled(scores.args.b), keys, true),
    project(values, keys, false),
  ];
  if (!q || !k || !v || q.x !== k.x || k.x !== v.x) return undefined;
  if (![k, v].every(({ rows }) => rows.length === k.x.rows && isIdentity(Int32Array.from(rows)))) return undefined;

  const projections = {
    query: q.weight,
    key: k.weight,
    value: v.weight,
    queryBias: q.bias,
    keyBias: k.bias,
    valueBias: v.bias,
  };
  const args = { x: q.x, ...projections, scale, bias: weights.args.bias };
  const fused = builder.make({ op: "attention", args, heads, queries: q.rows }, queries, heads * node.width);
  const byHead = (row: number, column: number): number =>
    ((row % queries) * heads + Math.floor(row / queries)) * node.width + column;
  return builder.take(fused, indexMap(node.rows, node.width, byHead), node.width);
}

export function fuseOutputProjection(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "linear") return undefined;
  const { x, weight } = node.args;
  return x.op === "attention" && !x.args.out
    ? builder.make({ ...x, args: { ...x.args, out: weight } }, node.rows, node.width)
    : undefined;
}
