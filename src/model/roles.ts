// Works out what each input of a model is for: by its name where that says, else by how the graph uses it.

import { InputError } from "../errors.js";
import { directLookups } from "../graph/lower.js";
import { isFloat, isInteger, type OnnxModel, type Port } from "../onnx/model.js";

export type Role =
  | "token ids"
  | "tensor"
  | "mask"
  | "token types"
  | "positions"
  | "cache"
  | "cache switch"
  | "decoder ids"
  | "decoder mask"
  | "unknown";

const BY_NAME: readonly [RegExp, Role][] = [
  [/^past/i, "cache"],
  [/^use_cache_branch$/, "cache switch"],
  [/^decoder_input_ids$/, "decoder ids"],
  [/^decoder_attention_mask$/, "decoder mask"],
  [/cache|^decoder_/i, "unknown"],
  [/global.*mask/i, "unknown"],
  [/mask/i, "mask"],
  [/type|segment/i, "token types"],
  [/position|^pos(_|$)/i, "positions"],
];

/** A table of token types has no more rows than this. */
const MOST_TOKEN_TYPES = 4;

/** The rows of the largest table that the input indexes; 0 for none. */
function rowsIndexedBy(model: OnnxModel, name: string): number {
  const sizes = directLookups(model, name).map(
    ({ inputs }) => model.weights.get(inputs[0])?.values.shape[0] ?? Number.MAX_SAFE_INTEGER,
  );
  return Math.max(0, ...sizes);
}

export function rolesOf(model: OnnxModel): Map<Port, Role> {
  const named = ({ name }: Port): Role | undefined =>
    model.inputs.length > 1 ? BY_NAME.find(([pattern]) => pattern.test(name))?.[1] : undefined;
  const open = model.inputs.filter((port) => !named(port));
  const rows = new Map(open.map((port) => [port, rowsIndexedBy(model, port.name)]));
  const rowsOf = (port: Port): number => rows.get(port) as number;
  const ids = open.filter(({ type }) => isInteger(type)).sort((a, b) => rowsOf(b) - rowsOf(a))[0];
  const tensor = open.find(({ type }) => isFloat(type));
  const main = ids && (!tensor || rowsOf(ids) > MOST_TOKEN_TYPES) ? ids : tensor;
  if (!main) throw new InputError("the model has no input for token ids or for a tensor of floats");

  const inferred = (port: Port): Role => {
    if (port === main) return port === ids ? "token ids" : "tensor";
    if (rowsOf(port) > 0) return rowsOf(port) <= MOST_TOKEN_TYPES ? "token types" : "positions";
    return port.type && (main === ids || !isFloat(port.type)) ? "mask" : "unknown";
  };
  return new Map(model.inputs.map((port) => [port, named(port) ?? inferred(port)]));
}
