// Bytes to an ONNX model.

import { setImmediate } from "node:timers/promises";
import type { onnx } from "onnx-proto";
import schema from "onnx-proto";
import { InputError } from "../errors.js";
import { readExternal } from "./external.js";
import type { Attribute, Graph, OnnxModel, OnnxNode, Port, StoredTensor } from "./model.js";
import { decodeTensor, FORMATS } from "./tensors.js";

const { ModelProto, AttributeProto, TensorProto } = schema.onnx;

/** Decoding a tensor larger than this takes long enough to let the event loop turn afterwards. */
const LARGE_TENSOR_BYTES = 1 << 20;

const isStandard = (domain: string | null | undefined): boolean => !domain || domain === "ai.onnx";

export function decodeModel(
  bytes: Uint8Array,
  name: string,
): { model: onnx.ModelProto; graph: onnx.IGraphProto; opset: number } {
  const problem = Buffer.from(bytes.subarray(0, 40)).includes("git-lfs")
    ? `${name} is a Git LFS pointer, not the model itself; run git lfs pull`
    : `${name} is not an ONNX model, or is truncated`;
  let model: onnx.ModelProto;
  try {
    model = ModelProto.decode(bytes);
  } catch (cause) {
    throw new InputError(problem, { cause });
  }
  const opset = model.opsetImport.find(({ domain }) => isStandard(domain));
  if (!model.graph?.output?.length || !opset) throw new InputError(problem);
  return { model, graph: model.graph, opset: Number(opset.version) };
}

function readPort({ name, type }: onnx.IValueInfoProto): Port {
  const tensor = type?.tensorType;
  const shape = tensor?.shape?.dim?.map(({ dimValue, dimParam }) =>
    Number(dimValue) > 0 ? Number(dimValue) : dimParam || "?",
  );
  return { name: name ?? "", type: FORMATS[tensor?.elemType ?? 0]?.type, shape };
}

/**
 * A tensor's raw data, aligned and safe to keep. A file's bytes are ours, so a large float tensor stays in them, and moves
 * back over its own tag and length, which have been read. Fresh memory would take several times as long to fill, which is worth keeping the file for.
 */
function keptBytes({ rawData, dataType }: onnx.ITensorProto, isOurs: boolean): Uint8Array {
  if (!isOurs || dataType !== TensorProto.DataType.FLOAT || !rawData || rawData.length <= LARGE_TENSOR_BYTES)
    return new Uint8Array(rawData ?? []);
  const excess = rawData.byteOffset % Float32Array.BYTES_PER_ELEMENT;
  const room = new Uint8Array(rawData.buffer, rawData.byteOffset - excess, rawData.length + excess);
  return room.copyWithin(0, excess).subarray(0, rawData.length);
}

async function readTensor(proto: onnx.ITensorProto, label: string, path: string | undefined): Promise<StoredTensor> {
  const bytes = (await readExternal(path, proto, label)) ?? keptBytes(proto, path !== undefined);
  if (bytes.length > LARGE_TENSOR_BYTES) await setImmediate();
  return decodeTensor(proto, bytes, label);
}

function readAttribute(
  proto: onnx.IAttributeProto,
  label: string,
  path: string | undefined,
): Attribute | Promise<Attribute> {
  const { FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS } = AttributeProto.AttributeType;
  switch (proto.type) {
    case FLOAT:
      return Number(proto.f);
    case INT:
      return Number(proto.i);
    case STRING:
      return Buffer.from(proto.s ?? []).toString();
    case TENSOR:
      return readTensor(proto.t ?? {}, label, path);
    case GRAPH:
      return readGraph(proto.g ?? {}, path);
    case FLOATS:
      return proto.floats ?? [];
    case INTS:
      return proto.ints?.map(Number);
    default:
      return undefined;
  }
}

export function tensorsIn({ initializer, node }: onnx.IGraphProto): onnx.ITensorProto[] {
  const attributes = (node ?? []).flatMap(({ attribute }) => attribute ?? []);
  return [...(initializer ?? []), ...attributes.flatMap(({ t, g }) => t ?? tensorsIn(g ?? {}))];
}

/** The files that a model's tensors are stored in. `name` is for messages. */
export function externalLocations(bytes: Uint8Array, name: string): string[] {
  return tensorsIn(decodeModel(bytes, name).graph).flatMap(
    ({ externalData }) => externalData?.find(({ key }) => key === "location")?.value ?? [],
  );
}

async function readGraph(graph: onnx.IGraphProto, path: string | undefined): Promise<Graph> {
  if (graph.sparseInitializer?.length) throw new InputError("the model has sparse weights, which are not supported");
  const weights = new Map<string, StoredTensor>();
  for (const proto of graph.initializer ?? [])
    weights.set(proto.name ?? "", await readTensor(proto, `weight "${proto.name}"`, path));

  const nodes: OnnxNode[] = [];
  for (const proto of graph.node ?? []) {
    const op = isStandard(proto.domain) ? `${proto.opType}` : `${proto.domain}.${proto.opType}`;
    const label = `node "${proto.name || proto.output?.[0]}" (${op})`;
    const attributes = new Map<string, Attribute>();
    for (const attribute of proto.attribute ?? [])
      attributes.set(attribute.name ?? "", await readAttribute(attribute, label, path));
    nodes.push({ label, op, inputs: proto.input ?? [], outputs: proto.output ?? [], attributes });
  }
  const inputs = (graph.input ?? []).map(readPort).filter(({ name }) => !weights.has(name));
  return { inputs, outputs: (graph.output ?? []).map(readPort), weights, nodes };
}

/** `path` is where the bytes came from, if from a file. They are then changed and kept. */
export async function readOnnx(bytes: Uint8Array, path?: string): Promise<OnnxModel> {
  const { graph, opset } = decodeModel(bytes, path ?? "the given data");
  return { opset, ...(await readGraph(graph, path)) };
}
