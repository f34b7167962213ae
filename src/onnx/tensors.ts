// Decodes stored tensors.

import ndarray from "ndarray";
import { float16ToFloat32 } from "npyjs";
import type { onnx } from "onnx-proto";
import { sizeOf } from "../../kernels/shape.js";
import type { Values } from "../../kernels/tensor.js";
import { InputError } from "../errors.js";
import type { ElementType, StoredTensor } from "./model.js";

type Numbers = ArrayLike<number> | ArrayLike<bigint>;

export interface Format {
  readonly type: ElementType;
  readonly raw: { new (buffer: ArrayBuffer, offset: number, length: number): Numbers; BYTES_PER_ELEMENT: number };
  readonly field: "floatData" | "doubleData" | "int32Data" | "int64Data" | "uint64Data";
  readonly decode?: (bits: number) => number;
  /** Two values share a byte, the first in its low half. */
  readonly isPacked?: boolean;
  /** The bits of the significand and the least exponent, of a float narrower than float32. */
  readonly precision?: readonly [number, number];
  /** The least and the greatest finite value. */
  readonly limits?: readonly [number, number];
}

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

function bfloat16ToFloat32(bits: number): number {
  singleBits[0] = bits << 16;
  return single[0];
}

/** By the codes of TensorProto.DataType. */
export const FORMATS: Readonly<Partial<Record<number, Format>>> = {
  1: { type: "float", raw: Float32Array, field: "floatData" },
  2: { type: "narrow int", raw: Uint8Array, field: "int32Data", limits: [0, 255] },
  3: { type: "narrow int", raw: Int8Array, field: "int32Data", limits: [-128, 127] },
  4: { type: "narrow int", raw: Uint16Array, field: "int32Data", limits: [0, 65535] },
  5: { type: "narrow int", raw: Int16Array, field: "int32Data", limits: [-32768, 32767] },
  6: { type: "int", raw: Int32Array, field: "int32Data", limits: [-(2 ** 31), 2 ** 31 - 1] },
  7: { type: "int", raw: BigInt64Array, field: "int64Data", limits: [-(2 ** 63), 2 ** 63] },
  9: { type: "bool", raw: Uint8Array, field: "int32Data" },
  10: {
    type: "float",
    raw: Uint16Array,
    field: "int32Data",
    decode: float16ToFloat32,
    precision: [11, -24],
    limits: [-65504, 65504],
  },
  11: { type: "double", raw: Float64Array, field: "doubleData" },
  12: { type: "narrow int", raw: Uint32Array, field: "uint64Data", limits: [0, 2 ** 32 - 1] },
  13: { type: "narrow int", raw: BigUint64Array, field: "uint64Data", limits: [0, 2 ** 64] },
  16: { type: "float", raw: Uint16Array, field: "int32Data", decode: bfloat16ToFloat32, precision: [8, -133] },
  21: { type: "narrow int", raw: Uint8Array, field: "int32Data", isPacked: true, limits: [0, 15] },
  22: {
    type: "narrow int",
    raw: Uint8Array,
    field: "int32Data",
    isPacked: true,
    decode: (bits) => (bits ^ 8) - 8,
    limits: [-8, 7],
  },
};

/** Each weight is read once, however many shapes the model is lowered for. */
const finite = new WeakSet<Values>();

/** Or NaN. */
export function firstInfinity(values: Values): number | undefined {
  if (finite.has(values)) return undefined;
  // Such a number has every bit of its exponent set, and integers are the quickest to look through.
  const [step, exponent] = values instanceof Float32Array ? [1, 0x7f800000] : [2, 0x7ff00000];
  const words = new Int32Array(values.buffer, values.byteOffset, values.length * step);
  for (let i = step - 1; i < words.length; i += step)
    if ((words[i] & exponent) === exponent) return values[(i + 1) / step - 1];
  finite.add(values);
  return undefined;
}

/** `bytes` are the tensor's raw data, from the file or from beside it. They are aligned, and it keeps them. */
export function decodeTensor(proto: onnx.ITensorProto, bytes: Uint8Array, label: string): StoredTensor {
  const format = FORMATS[proto.dataType ?? 0];
  if (!format) throw new InputError(`${label} has element type ${proto.dataType}, which is not supported`);
  const shape = (proto.dims ?? []).map(Number);
  const listed = proto[format.field] ?? [];
  const [count, held] = [sizeOf(shape), bytes.length > 0 ? bytes.length / format.raw.BYTES_PER_ELEMENT : listed.length];
  if (shape.some((extent) => extent < 0) || held !== (format.isPacked ? Math.ceil(count / 2) : count)) {
    throw new InputError(
      `${label} holds ${held} values, but its shape is [${shape}]; the file is damaged or truncated`,
    );
  }
  const stored =
    bytes.length > 0 ? new format.raw(bytes.buffer as ArrayBuffer, bytes.byteOffset, held) : (listed as Numbers);
  const Storage = format.type === "float" || format.raw.BYTES_PER_ELEMENT <= 2 ? Float32Array : Float64Array;
  const values: Values = stored instanceof Storage ? stored : new Storage(count);
  const decode = format.decode ?? Number;
  const bitsAt = (i: number): number =>
    format.isPacked ? ((stored[i >> 1] as number) >> (4 * (i & 1))) & 15 : (stored[i] as number);
  if (values !== stored) for (let i = 0; i < count; i++) values[i] = decode(bitsAt(i));
  if (firstInfinity(values) !== undefined && values.includes(Number.NaN))
    throw new InputError(`${label} holds NaN, at element ${values.findIndex(Number.isNaN)}`);
  return { type: format.type, values: ndarray(values, shape) };
}
