// Draws tokens on the device, so that a step sends back two numbers for each text and not its logits.
//
// The vocabulary is a tree of a few levels, each node with the weight of its leaves. A draw goes down by running sums.

import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";

const LEVELS = 3;

export interface Draws {
  /** For each draw, its row of the logits and a uniform number in [0, 1). */
  readonly rows: Tensor;
  readonly uniforms: Tensor;
  readonly temperature: number;
}

const table = (length: number, entry: (i: number) => number): Tensor =>
  Tensor.data(Float64Array.from(range(length), entry));

/** `logits` is [row, token]. Rounding may take a draw past the last token, where its probability is 0. */
export function drawTokens(
  logits: Tensor,
  { rows, uniforms, temperature }: Draws,
): Record<"tokens" | "probabilities", Tensor> {
  const [[height, width], [count]] = [logits.shape, rows.shape];
  const radix = Math.ceil(width ** (1 / LEVELS) + 1e-9);
  const leaves = radix ** LEVELS;
  const padded = logits.gather(
    table(leaves, (i) => Math.min(i, width - 1)),
    Float64Array.from(range(height), (row) => row * width),
  );
  const weights = padded
    .sub(logits.reduce("max", [1]))
    .mul(1 / temperature)
    .apply("exp")
    .mul(table(leaves, (i) => Number(i < width)));
  // Each has a row for each node of the level above, and the weights of that node's children.
  const levels = [weights.reshape([(height * leaves) / radix, radix])];
  while (levels.length < LEVELS) levels.unshift(levels[0].sum(1).reshape([levels[0].shape[0] / radix, radix]));

  const upTo = table(radix ** 2, (i) => Number(i % radix <= Math.floor(i / radix))).reshape([radix, radix]);
  const total = levels[0].sum(1).rowsAt(rows).reshape([count, 1]);
  let left = uniforms.reshape([count, 1]).mul(total);
  let node = rows;
  for (const level of levels) {
    const children = level.rowsAt(node);
    const running = children.reshape([count, 1, radix]).mul(upTo).sum(2).reshape([count, radix]);
    const isPassed = running.sub(left).step().neg().add(1);
    left = left.sub(children.mul(isPassed).sum(1));
    node = node.mul(radix).add(
      isPassed
        .sum(1)
        .min(radix - 1)
        .reshape([count]),
    );
  }
  return { tokens: node.sub(rows.mul(leaves)), probabilities: weights.gather(node).div(total.reshape([count])) };
}
