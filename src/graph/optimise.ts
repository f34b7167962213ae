// From a lowered graph to the one that is bounded: fuse, slice, and check what is left.

import type { Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import { firstInfinity } from "../onnx/tensors.js";
import type { Builder } from "./builder.js";
import { fuseInputMove, fuseJoin, fuseReturn } from "./fusion/affine.js";
import { fuseAttention, fuseOutputProjection } from "./fusion/attention.js";
import { fuseCurve, fuseMlp } from "./fusion/curves.js";
import { checkVisible, fuseMask } from "./fusion/mask.js";
import { fuseMaskedMax, fuseRelu } from "./fusion/maximum.js";
import { fuseGain, fuseNorm } from "./fusion/norm.js";
import { isMostOf, valuesOf } from "./host.js";
import { type Node, nodesOf } from "./ir.js";
import { sliceRows } from "./slice.js";

function check(node: Node): void {
  if (node.op === "attention" || node.op === "softmax") checkVisible(node.args);
  if (node.op !== "constant") return;
  const { values } = node;
  const bad =
    isMostOf(values) && firstInfinity(values.data) === undefined ? undefined : firstInfinity(valuesOf(values));
  if (bad !== undefined)
    throw new InputError(
      `a ${node.rows} × ${node.width} weight holds ${bad}; only a mask before a softmax or a maximum may be infinite`,
    );
}

export function* optimise(root: Node, builder: Builder): Task<Node> {
  // An MLP hides the layers that the other patterns look for, so it is fused after them.
  const blocks = yield* builder.rewrite(root, [
    fuseReturn,
    fuseCurve,
    fuseNorm,
    fuseGain,
    fuseJoin,
    fuseMaskedMax,
    fuseRelu,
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
