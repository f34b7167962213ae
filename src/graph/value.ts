// An ONNX tensor while a model is being lowered: known on the host, held by a node of the graph, or both.

import { broadcastShapes, isRowMajor, positionsOf, type Shape, sameShape, sizeOf } from "../../kernels/shape.js";
import { InputError } from "../errors.js";
import { type ElementType, type Host, isFloat } from "../onnx/model.js";
import type { Builder } from "./builder.js";
import { checkSize, expand, hostOf, layoutOf, reshape, slice, valuesOf } from "./host.js";
import type { Node } from "./ir.js";

export interface Value {
  readonly type: ElementType;
  readonly shape: Shape;
  /** Exact if there is no `symbol`. Beside one it is rounded as the model rounds, and serves only for discrete decisions. */
  readonly host?: Host;
  /** `index` has the value's shape, and says which element of `node` stands at each place. */
  readonly symbol?: { readonly node: Node; readonly index: Host };
  /** Set on the result of IsNaN, which has no elements of its own. */
  readonly isNaNOf?: Value;
  /** Set where NaN stands for integers that the runtime leaves undefined. T5 casts log 0, then selects it away. */
  readonly hasUndefined?: boolean;
}

export const known = (host: Host, type: ElementType): Value => ({ type, shape: host.shape, host });

export function computed(host: Host, type: ElementType): Value {
  return { ...known(host, type), hasUndefined: !isFloat(type) && host.data.some(Number.isNaN) };
}

/** 0, 1, 2 and so on: the index of every value that has not been moved. */
let counting: WeakRef<Float64Array> | undefined;

export function symbolic(node: Node, shape: Shape, type: ElementType, host?: Host): Value {
  const size = checkSize([node.rows, node.width]);
  let all = counting?.deref();
  if (!all || all.length < size) all = positionsOf({ shape: [size], strides: [1], offset: 0 });
  counting = new WeakRef(all);
  const index = hostOf(all.subarray(0, size), [node.rows, node.width]);
  return { type, shape, host, symbol: { node, index: reshape(expand(index, matrixShape(shape)), shape) } };
}

export const varies = ({ symbol }: Value): boolean => symbol?.node.varies ?? false;

/** The last axis is the width, and the others count rows. */
export const matrixShape = (shape: Shape): [number, number] => [sizeOf(shape.slice(0, -1)), shape.at(-1) ?? 1];

/** Rearranges a value without computing anything. */
export function move(value: Value, rearrange: (host: Host) => Host): Value {
  const { type, host, symbol } = value;
  if (!symbol) return known(rearrange(decided(value)), type);
  const index = rearrange(symbol.index);
  return { type, shape: index.shape, host: host && rearrange(host), symbol: { node: symbol.node, index } };
}

export const reshaped = (value: Value, shape: Shape): Value => move(value, (host) => reshape(host, shape));

export function nodeOf(builder: Builder, value: Value): Node {
  const { shape, symbol } = value;
  if (!symbol) return builder.constant(reshape(decided(value), matrixShape(shape)));
  const [{ node, index }, [rows, width]] = [symbol, matrixShape(shape)];
  const isCounting =
    index.data.buffer === counting?.deref()?.buffer && index.data.byteOffset === 0 && index.offset === 0;
  if (isCounting && rows === node.rows && width === node.width && isRowMajor(layoutOf(index))) return node;
  return builder.take(node, new Int32Array(valuesOf(index)), width);
}

/** The node for `value` as an operand of an elementwise result of `shape`. Rows or columns that repeat stay single. */
export function operandOf(builder: Builder, value: Value, shape: Shape): Node {
  const full = move(value, (host) => expand(host, shape));
  const last = shape.length - 1;
  if (last < 0 || varies(value)) return nodeOf(builder, full);
  const { stride } = full.symbol?.index ?? (full.host as Host);
  const repeats = (axis: number): boolean => stride[axis] === 0 || shape[axis] === 1;
  const rowsRepeat = shape.slice(0, -1).every((_, axis) => repeats(axis));
  const narrow = (host: Host): Host =>
    shape.reduce(
      (view, _, axis) => ((axis === last ? repeats(last) : rowsRepeat) ? slice(view, axis, 0, 1) : view),
      host,
    );
  return nodeOf(builder, move(full, narrow));
}

export const commonShape = (values: readonly Value[]): Shape =>
  values.map(({ shape }) => shape).reduce(broadcastShapes);

/** The elements that the model's own arithmetic would see, for an index, a shape or a comparison. */
export function decided(value: Value): Host {
  if (value.hasUndefined) throw new InputError("an integer comes from a cast of an infinity, which is undefined");
  if (value.host) return value.host;
  const source = varies(value) ? "the perturbed input" : "a layer's output";
  throw new InputError(`an operand depends on ${source}, where only a constant is supported`);
}

/** The same, for a function that gives NaN wherever its result depends on an element that is NaN. */
export const partlyDecided = (value: Value): Host => decided({ ...value, hasUndefined: false });

/** The exact elements. */
export function stored(value: Value): Host {
  if (value.symbol) throw new InputError("an operand is computed, where only a stored constant is supported");
  return decided(value);
}

/** The result of integer arithmetic, within the range in which no integer type of its kind wraps around. */
export function integers(host: Host, type: ElementType): Value {
  const [least, greatest] = type === "int" ? [-(2 ** 31), 2 ** 31 - 1] : [0, 127];
  const outside = valuesOf(host).find((value: number) => value < least || value > greatest);
  if (outside !== undefined) throw new InputError(`the integer result ${outside} may overflow its type`);
  return computed(host, type);
}

export const numbersOf = (value: Value): number[] => [...valuesOf(decided(value))];

export function expectShape(value: Value, shape: Shape, role: string): void {
  if (!sameShape(value.shape, shape)) throw new InputError(`${role} has shape [${value.shape}], not [${shape}]`);
}
