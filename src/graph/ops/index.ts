// The supported operators, and the check of a model against them.

import { allNodes, type OnnxModel } from "../../onnx/model.js";
import { CONVOLUTION } from "./convolution.js";
import { DISCRETE } from "./discrete.js";
import { ELEMENTWISE } from "./elementwise.js";
import { LAYERS } from "./layers.js";
import { MOVEMENT } from "./movement.js";
import type { Operator } from "./operator.js";
import { ACTIVATION_QUANTISERS, QUANTISED } from "./quantised.js";

export const OPERATORS: ReadonlyMap<string, Operator> = new Map(
  Object.entries({ ...MOVEMENT, ...DISCRETE, ...ELEMENTWISE, ...LAYERS, ...CONVOLUTION, ...QUANTISED }),
);

export const [OLDEST_OPSET, NEWEST_OPSET] = [7, 21];

/** One sentence for each thing in the model that is not implemented. */
export function unsupportedIn(model: OnnxModel): string[] {
  const { opset } = model;
  const problems = allNodes(model).flatMap(({ label, op, attributes }) => {
    const operator = OPERATORS.get(op);
    if (!operator) return [`${label}: ${ACTIVATION_QUANTISERS.get(op) ?? "this operator is not supported"}`];
    const unknown = [...attributes.keys()].filter((name) => !operator.attributes?.includes(name));
    return unknown.map((name) => `${label}: attribute "${name}" is not supported`);
  });
  if (opset >= OLDEST_OPSET && opset <= NEWEST_OPSET) return problems;
  return [
    `opset ${opset} is not supported; export the model with an opset from ${OLDEST_OPSET} to ${NEWEST_OPSET}`,
    ...problems,
  ];
}
