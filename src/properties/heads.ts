// Each head's contract, and its share of the slack.

import { einsum } from "../../kernels/einsum.js";
import { gradients } from "../../kernels/gradient.js";
import { range } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import type { Tensor } from "../../kernels/tensor.js";
import type { Contract } from "../domains/index.js";
import { evaluate } from "../graph/evaluate.js";
import { attentionsOf, type Node } from "../graph/ir.js";
import { lengthOf } from "../search/balls.js";
import type { Head } from "./types.js";

/** For each layer, each part of its heads' contracts, as [query, head]. */
export type Contracts = Record<keyof Contract, Float64Array>[];

/** For each layer, [head, query]: the length of the gradient of `weights` · root with respect to that head's output. */
export function* sensitivities(root: Node, x: Tensor, weights: Tensor): Task<Record<string, Tensor>> {
  const layers = attentionsOf(root);
  const outputs = new Map<Node, Tensor>();
  const values = yield* evaluate(root, x, (node, value) => {
    outputs.set(node, node.op === "attention" ? value.copy() : value);
    return outputs.get(node) as Tensor;
  });
  const slopes = gradients(
    values.mul(weights),
    layers.map((layer) => outputs.get(layer) as Tensor),
  );
  const lengths = layers.map(({ args, heads, rows }, i) => {
    const slope = args.out ? einsum("id,fd->if", slopes[i], outputs.get(args.out) as Tensor) : slopes[i];
    const byHead = slope.reshape([rows, heads, args.value.width / heads]).permute([1, 0, 2]);
    return [i, byHead.apply("square").sum(-1).apply("sqrt")];
  });
  return Object.fromEntries(lengths);
}

/** A head's slack is the first-order effect of its remainder on the margin. Heads whose bounds overflowed have none. */
export function describeHeads(root: Node, contracts: Contracts, lengths: Record<string, Float64Array>): Head[] {
  const heads = attentionsOf(root).flatMap(({ heads: count, rows }, layer) =>
    range(count).map((head) => {
      const { scores, weights, output, remainder } = contracts[layer];
      const own = (part: Float64Array): Float64Array => part.filter((_, i) => i % count === head);
      const slack = own(remainder).reduce((sum, radius, i) => sum + radius * lengths[layer][head * rows + i], 0);
      const [scoreRadius, weightRadius, outputRadius] = [scores, weights, output].map((part) =>
        lengthOf(own(part), "inf"),
      );
      const holds = [slack, scoreRadius, weightRadius, outputRadius].every(Number.isFinite);
      return {
        layer,
        head,
        slack: holds ? slack : 0,
        contract: holds ? { scoreRadius, weightRadius, outputRadius } : undefined,
      };
    }),
  );
  const total = heads.reduce((sum, { slack }) => sum + slack, 0) || 1;
  return heads.map(({ layer, head, slack, contract }) => ({ layer, head, contract, share: contract && slack / total }));
}
