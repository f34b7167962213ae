// One graph stands for texts of several lengths only if nothing in it changes with the length, as scaled RoPE can.
//
// A real text may hide such a change: with one token repeated, every position has the same values. So graphs are compared
// at a random point too.

import { Tensor } from "../../kernels/tensor.js";
import { evaluate } from "../graph/evaluate.js";
import { sliceRows } from "../graph/slice.js";
import { lengthOf } from "../search/balls.js";
import type { Job } from "../search/job.js";
import { normal } from "../search/random.js";
import type { Network } from "./network.js";

/** Noise about as large as `like`'s entries. A longer input gets the same noise at its start. */
export function probeAround(centre: Float64Array, like: Float64Array): Float64Array {
  const [next, size] = [normal(1), lengthOf(like, 2) / Math.sqrt(like.length) || 1];
  return centre.map((value) => value + size * next());
}

/** Whether two evaluations of one step's logits differ by no more than rounding. */
export function agree(some: Float64Array, others: Float64Array, { options }: Job): boolean {
  const tolerance = options.narrowing === "weights" ? 1e-3 : 1e-9;
  return some.every((logit, i) => Math.abs(logit - others[i]) <= tolerance * (1 + Math.abs(logit)));
}

/** Whether `long`, a causal graph with every row, gives what `short` gives for its last. `x` is an input of `long`. */
export async function startsAs(long: Network, short: Network, x: Float64Array, job: Job): Promise<boolean> {
  const { rows, width } = short.input;
  const plan = await job.plan(`${long.key} starts as ${short.key}`, function* () {
    const [input, { builder }] = [Tensor.input("x", [long.input.rows, width]), long];
    return {
      own: yield* evaluate(short.root, input.view([rows, width], input.strides)),
      first: yield* evaluate(sliceRows(builder.select(long.root, [rows - 1]), builder), input),
    };
  });
  for (const point of [x, probeAround(x, x)]) {
    const { own, first } = await job.run(plan, { x: point }, { isLast: point !== x });
    if (!agree(own, first, job)) return false;
  }
  return true;
}
