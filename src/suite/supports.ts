// The answers of VNN-LIB's `supports` command.

import { NEWEST_OPSET, OLDEST_OPSET, OPERATORS } from "../graph/ops/index.js";

/** By capability, the lines of its answer. */
export const supports = (): Record<string, readonly string[]> => ({
  "onnx-opset-versions": [`${OLDEST_OPSET}`, `${NEWEST_OPSET}`],
  "onnx-element-types": ["real"],
  "onnx-operators": [...OPERATORS.keys()].filter((name) => !name.includes(".")).sort(),
  "vnnlib-versions": ["1.0", "2.0"],
  "hidden-node-theories": ["NH"],
  "multiple-input-output-theories": ["SIO"],
  "multiple-network-theories": ["SNET"],
  "multiple-node-comparison-theories": ["SNC"],
  "arithmetic-complexity-theories": ["BND", "OUTC"],
  "optimised-disjunctive-reasoning": ["true"],
  "serialise-assignments": ["false"],
});
