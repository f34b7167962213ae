// Works out what each input of a model is for: by its name where that says, else by how the graph uses it.

import { InputError } from "../errors.js";
import { PASSING } from "../graph/lower.js";
import { isFloat, type OnnxModel, type Port } from "../onnx/model.js";

export type Role = "token ids" | "tensor" | "attention mask" | "padding mask" | "token types" | "positions" | "unknown";

const BY_NAME: readonly [RegExp, Role][] = [
  [/past|cache/i, "unknown"],
  [/pad.*mask|mask.*pad/i, "padding mask"],
  [/mask/i, "attention mask"],
  [/type|segment/i, "token types"],
  [/position|^pos(_|$)/i, "positions"],
];

/** A table of token types has no more rows than this. */
const MOST_TOKEN_TYPES = 4;

/** The rows of the largest table that the input indexes; 0 for none. */
function rowsIndexedBy({ nodes, weights }: OnnxModel, name: string): number {
  const aliases = new Set([name]);
  let rows = 0;
  for (const { op, inputs, outputs, attributes } of nodes) {
    if (PASSING.has(op) && aliases.has(inputs[0])) aliases.add(outputs[0]);
    if (op !== "Gather" || attributes.get("axis") || !aliases.has(inputs[1])) continue;
    rows = Math.max(rows, weights.get(inputs[0])?.values.shape[0] ?? Number.MAX_SAFE_INTEGER);
  }
  return rows;
}

export function rolesOf(model: OnnxModel): Map<Port, Role> {
  const named = ({ name }: Port): Role | undefined =>
    model.inputs.length > 1 ? BY_NAME.find(([pattern]) => pattern.test(name))?.[1] : undefined;
  const open = model.inputs.filter((port) => !named(port));
  const rows = new Map(open.map((port) => [port, rowsIndexedBy(model, port.name)]));
  const rowsOf = (port: Port): number => rows.get(port) as number;
  const ids = open.filter(({ type }) => type === "int").sort((a, b) => rowsOf(b) - rowsOf(a))[0];
  const tensor = open.find(({ type }) => isFloat(type));
  const main = ids && (!tensor || rowsOf(ids) > MOST_TOKEN_TYPES) ? ids : tensor;
  if (!main) throw new InputError("the model has no input for token ids or for a tensor of floats");

  const inferred = (port: Port): Role => {
    if (port === main) return port === ids ? "token ids" : "tensor";
    if (rowsOf(port) > 0) return rowsOf(port) <= MOST_TOKEN_TYPES ? "token types" : "positions";
    return port.type && (main === ids || !isFloat(port.type)) ? "attention mask" : "unknown";
  };
  return new Map(model.inputs.map((port) => [port, named(port) ?? inferred(port)]));
}
