// Writes a model again, starting from one of its tensors.

import type { onnx } from "onnx-proto";
import schema from "onnx-proto";
import type { Shape } from "../../kernels/shape.js";
import { InputError } from "../errors.js";
import { readExternal } from "./external.js";
import { decodeModel, tensorsIn } from "./read.js";
import { FORMATS } from "./tensors.js";

export interface Cut {
  /** The tensor that becomes the only input, and the only output. Both are float32. */
  readonly input: { readonly name: string; readonly shape: Shape };
  readonly output: { readonly name: string; readonly shape: Shape };
  /** What the old inputs are fixed at. */
  readonly constants: ReadonlyMap<string, { readonly shape: Shape; readonly values: ArrayLike<number> }>;
}

const FLOAT = schema.onnx.TensorProto.DataType.FLOAT;
const LARGEST_FILE = 2 ** 31 - 2 ** 24;

const readsOf = ({ input, attribute }: onnx.INodeProto): string[] => [
  ...(input ?? []),
  ...(attribute ?? []).flatMap(({ g }) => [
    ...(g?.node ?? []).flatMap(readsOf),
    ...(g?.output ?? []).map(({ name }) => `${name}`),
  ]),
];

/** `bytes` are those of the file at `path`. The result has its weights inside it. */
export async function cutModel(
  bytes: Uint8Array,
  path: string,
  { input, output, constants }: Cut,
): Promise<Uint8Array> {
  const { model, graph } = decodeModel(bytes, path);
  const needed = new Set([output.name]);
  const kept = (graph.node ?? []).toReversed().filter((node) => {
    const isNeeded = node.output?.some((name) => needed.has(name) && name !== input.name);
    if (isNeeded) for (const name of readsOf(node)) needed.add(name);
    return isNeeded;
  });
  const lookup = graph.node?.find((node) => node.output?.includes(input.name));
  const table = graph.initializer?.find(({ name }) => name === lookup?.input?.[0]);
  if (!lookup || (table && table.dataType !== FLOAT))
    throw new InputError("only float32 embeddings, looked up outside any If, can be exported");

  const fixed = (graph.input ?? []).flatMap(({ name, type }): onnx.ITensorProto[] => {
    const [own, dataType] = [constants.get(`${name}`), type?.tensorType?.elemType ?? 0];
    return own
      ? [{ name, dataType, dims: [...own.shape], [FORMATS[dataType]?.field ?? "floatData"]: Array.from(own.values) }]
      : [];
  });
  const port = ({ name, shape }: Cut["input"]): onnx.IValueInfoProto => ({
    name,
    type: { tensorType: { elemType: FLOAT, shape: { dim: shape.map((dimValue) => ({ dimValue })) } } },
  });
  const initializer = [...(graph.initializer ?? []), ...fixed].filter(({ name }) => needed.has(`${name}`));
  model.graph = { name: graph.name, node: kept.reverse(), initializer, input: [port(input)], output: [port(output)] };
  // Before IR 4 every weight had to be listed as an input too.
  model.irVersion = Math.max(4, Number(model.irVersion));

  let size = 0;
  for (const tensor of tensorsIn(model.graph)) {
    const rawData = await readExternal(path, tensor, `weight "${tensor.name}"`);
    if (rawData) Object.assign(tensor, { rawData, externalData: [], dataLocation: 0 });
    size += tensor.rawData?.length ?? 0;
    if (size > LARGEST_FILE) throw new InputError("the model does not fit in one ONNX file of 2 GiB");
  }
  return schema.onnx.ModelProto.encode(model).finish();
}
