// From a lowered graph to the one that is bounded: fuse, slice, and check what is left.

import type { Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import type { Builder } from "./builder.js";
import { fuseInputMove, fuseJoin } from "./fusion/affine.js";
import { fuseAttention, fuseOutputProjection } from "./fusion/attention.js";
import { fuseCurve, fuseMlp } from "./fusion/curves.js";
import { checkVisible, fuseMask } from "./fusion/mask.js";
import { fuseGain, fuseNorm } from "./fusion/norm.js";
import { valuesOf } from "./host.js";
import { type Node, nodesOf } from "./ir.js";
import { sliceRows } from "./slice.js";

function check(node: Node): void {
  if (node.op === "attention" || node.op === "softmax") checkVisible(node.args);
  if (node.op !== "constant") return;
  const { data } = node.values;
  const values = data.length === node.rows * node.width ? data : valuesOf(node.values);
  for (let i = 0; i < values.length; i++) {
    if (!Number.isFinite(values[i])) {
      throw new InputError(
        `a ${node.rows} × ${node.width} weight holds ${values[i]}; only a mask before a softmax may be infinite`,
      );
    }
  }
}

export function* optimise(root: Node, builder: Builder): Task<Node> {
  // An MLP hides the layers that the other patterns look for, so it is fused after them.
  const blocks = yield* builder.rewrite(root, [
    fuseCurve,
    fuseNorm,
    fuseGain,
    fuseJoin,
    fuseMask,
    fuseAttention,
    fuseOutputProjection,
  ]);
  const sliced = sliceRows(yield* builder.rewrite(blocks, [fuseInputMove, fuseMlp]), builder);
  for (const node of nodesOf(sliced)) {
    check(node);
    yield;
  }
  return sliced;
}
