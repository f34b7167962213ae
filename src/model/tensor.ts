// Input tensors, as callers give them.

import ndarray from "ndarray";
import { parse } from "npyjs";
import { sameShape, sizeOf } from "../../kernels/shape.js";
import { InputError, messageOf } from "../errors.js";
import { hostOf, valuesOf } from "../graph/host.js";
import type { Host } from "../onnx/model.js";
import { readBytes } from "../text/read.js";

/** Row-major unless it has strides, as an `ndarray` does. */
export interface FlatTensor {
  readonly data: ArrayLike<number> | ArrayLike<bigint>;
  readonly shape: readonly number[];
  readonly stride?: readonly number[];
  readonly offset?: number;
}

export type NestedArray = readonly number[] | readonly NestedArray[];

/** A string is the path of a `.npy` file. */
export type TensorLike = string | FlatTensor | NestedArray;

async function readNpy(path: string): Promise<FlatTensor> {
  const bytes = await readBytes(path);
  try {
    const { data, shape, dtype, fortranOrder } = parse(new Uint8Array(bytes).buffer);
    if (!/^[fiub]/.test(dtype)) throw new Error(`its type ${dtype} is not a real number`);
    const values = data as unknown as number[];
    if (values.length !== sizeOf(shape))
      throw new Error(`it holds ${values.length} values, but its shape is [${shape}]`);
    return fortranOrder
      ? ndarray(values, shape.toReversed()).transpose(...shape.map((_, axis) => shape.length - 1 - axis))
      : { data: values, shape };
  } catch (cause) {
    throw new InputError(`${path} is not a readable .npy file: ${messageOf(cause)}`, { cause });
  }
}

function flatten(nested: unknown): { data: number[]; shape: number[] } {
  if (!Array.isArray(nested)) return { data: [typeof nested === "number" ? nested : Number.NaN], shape: [] };
  const parts = nested.map(flatten);
  if (!parts.every(({ shape }) => sameShape(shape, parts[0].shape)))
    throw new InputError("the input's rows differ in length");
  return { data: parts.flatMap(({ data }) => data), shape: [parts.length, ...(parts[0]?.shape ?? [])] };
}

/** A mask of floats may hide a token with −∞. */
export async function toHost(input: TensorLike, mayBeMask = false): Promise<Host> {
  const flat = typeof input === "string" ? await readNpy(input) : Array.isArray(input) ? flatten(input) : input;
  const { data, shape, stride, offset } = (flat ?? {}) as FlatTensor;
  if (!(data?.length >= 0 && Array.isArray(shape)))
    throw new InputError("an input is a nested array, a { data, shape } object or the path of a .npy file");
  if (!stride && data.length !== sizeOf(shape))
    throw new InputError(`the input has ${data.length} values, but its shape is [${shape}]`);
  const values = valuesOf(
    ndarray(Float64Array.from(data as ArrayLike<number>, Number), [...shape], stride && [...stride], offset),
  );
  if (values.length === 0) throw new InputError("the input is empty");
  const bad = values.findIndex((value) => !(Number.isFinite(value) || (mayBeMask && value < 0)));
  if (bad >= 0) throw new InputError(`the input holds ${values[bad]}, at element ${bad}`);
  return hostOf(values, shape);
}
