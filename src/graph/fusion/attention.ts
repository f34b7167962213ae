// Recognises attention by where its elements come from, so no particular order of reshapes and transposes is needed.

import { range, sameShape } from "../../../kernels/shape.js";
import { type Builder, indexMap, isScalar } from "../builder.js";
import { tabulate } from "../host.js";
import type { Node, Role } from "../ir.js";
import { peel, rearranged } from "./affine.js";

/** (x[rows] · weight) ∘ scale + bias. */
interface Product {
  readonly x: Node;
  /** The row of x behind each token. */
  readonly rows: number[];
  readonly weight: Node;
  readonly scale?: Node;
  readonly bias?: Node;
}

/** Reads `node` as one product, or as the sum of two. `order` lists its elements by token, and within a token by head. */
function asProducts(
  builder: Builder,
  node: Node,
  order: Int32Array,
  tokens: number,
  maySplit = true,
): Product[] | undefined {
  const { base, index, infinite, ...constants } = peel(builder, node, () => true);
  if (infinite) return undefined;
  const width = order.length / tokens;
  const source = order.map((at) => index[at]);
  const [scale, bias] = [constants.scale, constants.bias].map((constant) =>
    rearranged(builder, constant, node, order, width),
  );

  const parts = maySplit && base.op === "add" && base.args.b.varies ? [base.args.a, base.args.b] : [];
  const [first, second] = parts.map((part) => asProducts(builder, part, source, tokens, false)?.[0]);
  if (first && first.x === second?.x && sameShape(first.rows, second.rows)) {
    const times = (constant?: Node): Node | undefined => (constant && scale ? builder.mul(constant, scale) : constant);
    const biases = [times(first.bias), times(second.bias), bias].filter((own) => own !== undefined);
    const total = biases.length > 0 ? biases.reduce((a, b) => builder.add(a, b)) : undefined;
    return [first, second].map((product) => ({ ...product, scale: times(product.scale) ?? scale, bias: total }));
  }

  const rows = range(tokens).map((token) => Math.floor(source[token * width] / base.width));
  const columns = range(width).map((column) => source[column] % base.width);
  if (!source.every((at, i) => at === rows[Math.floor(i / width)] * base.width + columns[i % width])) return undefined;
  const identity = (): Node =>
    builder.constant(tabulate([base.width, base.width], (i) => Number(i % (base.width + 1) === 0)));
  const { x, weight } = base.op === "linear" ? base.args : { x: base, weight: identity() };
  return [{ x, rows, weight: builder.select(weight, range(weight.rows), columns), scale, bias }];
}

/** The operands of an attention node for one role. Both products hold the one bias. */
function operandsFor(role: Role, [first, twin]: readonly Product[]): Record<string, Node | undefined> {
  const scales = { [`${role}Scale`]: first.scale, [`${role}TwinScale`]: twin?.scale };
  return { [role]: first.weight, [`${role}Twin`]: twin?.weight, [`${role}Bias`]: first.bias, ...scales };
}

export function fuseAttention(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "matmul" || !node.varies) return undefined;
  const { a: weights, b: values } = node.args;
  const scores = weights.op === "softmax" ? weights.args.x : weights;
  if (weights.op !== "softmax" || scores.op !== "matmul" || scores.batch !== node.batch) return undefined;
  const heads = node.batch;
  const [queries, keys] = [weights.rows / heads, weights.width];

  /** From [head, token, feature], or [head, feature, token], to [token, head, feature]. */
  const project = (part: Node, tokens: number, isTransposed: boolean): Product[] | undefined => {
    const size = (part.rows * part.width) / (heads * tokens);
    const order = indexMap(tokens, heads * size, (token, column) =>
      isTransposed ? column * tokens + token : (Math.floor(column / size) * tokens + token) * size + (column % size),
    );
    return asProducts(builder, part, order, tokens);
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
  if (!q || !k || !v) return undefined;
  const [{ x, rows }] = q;
  const [{ x: memory }] = k;
  if (![k, v].every(([own]) => own.x === memory && sameShape(own.rows, range(memory.rows)))) return undefined;

  const projections = { ...operandsFor("query", q), ...operandsFor("key", k), ...operandsFor("value", v) };
  const args = {
    x,
    ...(memory !== x && { memory }),
    ...projections,
    scale,
    bias: weights.args.bias,
  } as Node<"attention">["args"];
  const fused = builder.make({ op: "attention", args, heads, queries: rows }, queries, heads * node.width);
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
