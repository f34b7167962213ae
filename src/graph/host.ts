// Tensors on the host: weights, shapes, masks, and the index maps that describe how data moves.

import ndarray from "ndarray";
import {
  broadcastShapes,
  broadcastStrides,
  isRowMajor,
  type Layout,
  positionsOf,
  reshapeStrides,
  rowMajor,
  type Shape,
  sizeOf,
} from "../../kernels/shape.js";
import type { Values } from "../../kernels/tensor.js";
import { InputError } from "../errors.js";
import type { Host } from "../onnx/model.js";

/** The most elements in any tensor that a model computes: 2 GiB as float64. */
const LARGEST_TENSOR = 2 ** 28;

export function checkSize(shape: Shape): number {
  const size = sizeOf(shape);
  if (!shape.every((extent) => Number.isInteger(extent) && extent >= 0))
    throw new InputError(`[${shape}] is not a shape`);
  if (size > LARGEST_TENSOR)
    throw new InputError(`a tensor of shape [${shape}] is past the limit of ${LARGEST_TENSOR} elements`);
  return size;
}

export const layoutOf = ({ shape, stride, offset }: Host): Layout => ({ shape, strides: stride, offset });

export function hostOf(values: Values | readonly number[], shape: Shape = [values.length]): Host {
  return ndarray(ArrayBuffer.isView(values) ? values : Float64Array.from(values), [...shape]);
}

/** Element i is `element(i)`, in row-major order. */
export function tabulate(shape: Shape, element: (i: number) => number): Host {
  const values = new Float64Array(checkSize(shape));
  for (let i = 0; i < values.length; i++) values[i] = element(i);
  return hostOf(values, shape);
}

/** Its elements in row-major order. They may share its storage, so they must not be changed. */
export function valuesOf(host: Host): Values {
  const { data, offset } = host;
  const size = checkSize(host.shape);
  if (isRowMajor(layoutOf(host))) return size === data.length ? data : data.subarray(offset, offset + size);
  const values = positionsOf(layoutOf(host));
  for (let i = 0; i < size; i++) values[i] = data[values[i]];
  return values;
}

/** Whether a view covers a quarter of its storage or more. */
export const isMostOf = ({ data, size }: Host): boolean => 4 * size >= data.length;

export function reshape(host: Host, shape: Shape): Host {
  if (checkSize(shape) !== sizeOf(host.shape)) throw new InputError(`cannot reshape [${host.shape}] to [${shape}]`);
  const strides = sizeOf(shape) > 0 && reshapeStrides(layoutOf(host), shape);
  return strides ? ndarray(host.data, [...shape], strides, host.offset) : hostOf(valuesOf(host), shape);
}

export function expand(host: Host, shape: Shape): Host {
  checkSize(shape);
  return ndarray(host.data, [...shape], broadcastStrides(layoutOf(host), shape), host.offset);
}

export function permute(host: Host, order: Shape): Host {
  return order.length === 0 ? host : host.transpose(...order);
}

/** `count` elements of one axis, from `start`, `step` apart. */
export function slice(host: Host, axis: number, start: number, count: number, step = 1): Host {
  const { data, shape, stride, offset } = host;
  return ndarray(data, shape.with(axis, count), stride.with(axis, stride[axis] * step), offset + start * stride[axis]);
}

/** Attention reorders a weight's columns alike for every length of input, and a device should hold one copy. */
const picked = new WeakMap<Values, Map<string, WeakRef<Values>>>();

/** For what `columnsOf` has made, what it was made of. */
export const origins = new WeakMap<Values, { readonly matrix: Host; readonly columns: readonly number[] }>();

/** The listed columns of a matrix. */
export function columnsOf(matrix: Host, columns: readonly number[]): Host {
  const [{ data, offset }, [rows], [down, across]] = [matrix, matrix.shape, matrix.stride];
  const [known, key] = [
    picked.get(data) ?? new Map<string, WeakRef<Values>>(),
    `${[rows, down, across, offset, columns]}`,
  ];
  let values = known.get(key)?.deref();
  if (!values) {
    const [{ length }, steps] = [columns, Int32Array.from(columns, (column) => column * across)];
    values = new (data instanceof Float32Array ? Float32Array : Float64Array)(rows * length);
    for (let row = 0; row < rows; row++)
      for (let i = 0, start = offset + row * down; i < length; i++) values[row * length + i] = data[start + steps[i]];
    origins.set(values, { matrix, columns });
    picked.set(data, known.set(key, new WeakRef(values)));
  }
  return hostOf(values, [rows, columns.length]);
}

/** A tensor of `shape` whose every element comes from the place in `host` that `locate` makes of its own place. */
export function relocate(host: Host, shape: Shape, locate: (place: number[], i: number) => readonly number[]): Host {
  const strides = rowMajor(shape);
  return tabulate(shape, (i) => {
    const place = locate(
      strides.map((stride, axis) => Math.floor(i / stride) % shape[axis]),
      i,
    );
    return host.data[host.offset + flatIndex(place, host.shape, host.stride)];
  });
}

/** Checks each index against its extent. A negative one counts from the end. */
export function flatIndex(place: ArrayLike<number>, shape: Shape, strides: Shape): number {
  let position = 0;
  for (let axis = 0; axis < place.length; axis++) {
    const [index, extent] = [place[axis], shape[axis]];
    if (!(index >= -extent && index < extent))
      throw new InputError(`index ${index} is outside an axis of extent ${extent}`);
    position += (index < 0 ? index + extent : index) * strides[axis];
  }
  return position;
}

export function concatenate(parts: readonly Host[], axis: number): Host {
  const extent = parts.reduce((sum, part) => sum + part.shape[axis], 0);
  const whole = tabulate(parts[0].shape.with(axis, extent), () => 0);
  let start = 0;
  for (const part of parts) {
    const target = slice(whole, axis, start, part.shape[axis]);
    if (`${target.shape}` !== `${part.shape}`)
      throw new InputError(`cannot join shapes [${parts[0].shape}] and [${part.shape}]`);
    const values = valuesOf(part);
    for (const [i, position] of positionsOf(layoutOf(target)).entries()) whole.data[position] = values[i];
    start += part.shape[axis];
  }
  return whole;
}

/** Applies `fn` elementwise, with broadcasting. */
export function zip(operands: readonly Host[], fn: (a: number, b: number, c: number) => number): Host {
  const shape = operands.map((operand): Shape => operand.shape).reduce(broadcastShapes);
  const [a, b = a, c = a] = operands.map((operand) => valuesOf(expand(operand, shape)));
  return tabulate(shape, (i) => fn(a[i], b[i], c[i]));
}

/** Each gives NaN where float64 may have rounded. An infinite mask stays infinite, exactly. */
const UNROUNDED = {
  add: (a: number, b: number): number => {
    const sum = a + b;
    return (sum - a === b && sum - b === a) || !(Number.isFinite(a) && Number.isFinite(b)) ? sum : Number.NaN;
  },
  max: (a: number, b: number): number => Math.max(a, b),
  // Two 24-bit significands make at most 48 bits.
  mul: (a: number, b: number): number =>
    (Math.fround(a) === a && Math.fround(b) === b) || Math.abs(b) === 1 ? a * b : Number.NaN,
};

/** The sum, product or maximum, if no element of it is rounded. */
export function foldExactly(op: keyof typeof UNROUNDED, a: Host, b: Host): Host | undefined {
  const result = zip([a, b], UNROUNDED[op]);
  return result.data.some(Number.isNaN) ? undefined : result;
}
