// Operators that combine the elements of a row: products, reductions, softmax and normalisation.

import { broadcastShapes, range, type Shape, sizeOf } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { isFloat } from "../../onnx/model.js";
import { apply, power } from "../curve.js";
import { expand, hostOf, slice, tabulate } from "../host.js";
import type { Node } from "../ir.js";
import {
  expectShape,
  integers,
  known,
  matrixShape,
  move,
  nodeOf,
  numbersOf,
  reshaped,
  symbolic,
  type Value,
  varies,
} from "../value.js";
import { activate, add, extreme, mul, scalar, subtract } from "./elementwise.js";
import { transposed } from "./movement.js";
import { axisOf, type Call, IN_TRAINING, type Operator, type Operators } from "./operator.js";

const DEFAULT_EPSILON = Math.fround(1e-5);

export function matmul(call: Call, first: Value, second: Value): Value {
  const { builder } = call;
  if (!isFloat(first.type)) throw new InputError("it is supported for floats only");
  const a = first.shape.length === 1 ? reshaped(first, [1, ...first.shape]) : first;
  const b = second.shape.length === 1 ? reshaped(second, [...second.shape, 1]) : second;
  const [[n, k], [inner, m]] = [a.shape.slice(-2), b.shape.slice(-2)];
  if (k === undefined || k !== inner)
    throw new InputError(`cannot multiply shapes [${first.shape}] and [${second.shape}]`);
  const batch = broadcastShapes(a.shape.slice(0, -2), b.shape.slice(0, -2));
  const shape = [...batch, ...(a === first ? [n] : []), ...(b === second ? [m] : [])];
  const stack = (x: Value): Node =>
    nodeOf(
      builder,
      move(x, (host) => expand(host, [...batch, ...x.shape.slice(-2)])),
    );
  const node =
    !varies(b) && sizeOf(b.shape) === k * m
      ? builder.linear(nodeOf(builder, a), nodeOf(builder, b))
      : builder.make({ op: "matmul", args: { a: stack(a), b: stack(b) }, batch: sizeOf(batch) }, sizeOf(batch) * n, m);
  return reshaped(symbolic(node, [...batch, n, m], a.type), shape);
}

/** Two operands, each label once in each, and every label in two of the three terms or in all. */
function einsum(call: Call, ...inputs: Value[]): Value {
  const equation = call.text("equation").replaceAll(" ", "");
  const terms = /^([a-z]+),([a-z]+)->([a-z]*)$/i
    .exec(equation)
    ?.slice(1)
    .map((term) => [...term]);
  const isPaired = terms?.every((term, i) =>
    term.every((label, at) => term.indexOf(label) === at && terms.some((other, j) => j !== i && other.includes(label))),
  );
  if (!terms || !isPaired)
    throw new InputError(
      `equation "${equation}" is not supported: it must be a product of two tensors, with "->" and no "..."`,
    );
  const [a, b, result] = terms;
  const extent = (label: string): number =>
    Math.max(...[a, b].map((term, i) => inputs[i].shape[term.indexOf(label)] ?? 1));
  const batch = result.filter((label) => a.includes(label) && b.includes(label));
  const [left, right] = [a, b].map((term) => result.filter((label) => term.includes(label) && !batch.includes(label)));
  const summed = a.filter((label) => !result.includes(label));
  const grouped = (i: number, groups: string[][]): Value =>
    reshaped(
      transposed(
        inputs[i],
        groups.flat().map((label) => terms[i].indexOf(label)),
      ),
      groups.map((group) => sizeOf(group.map(extent))),
    );
  const product = matmul(call, grouped(0, [batch, left, summed]), grouped(1, [batch, summed, right]));
  const order = [...batch, ...left, ...right];
  return transposed(
    reshaped(product, order.map(extent)),
    result.map((label) => order.indexOf(label)),
  );
}

/** Applies `fn` to x as a matrix whose rows run along `axes`. It keeps the width, or reduces it to 1. */
function alongAxes(x: Value, axes: Shape, fn: (matrix: Value) => Value): Value {
  const order = [...range(x.shape.length).filter((axis) => !axes.includes(axis)), ...axes];
  const width = sizeOf(axes.map((axis) => x.shape[axis]));
  const result = fn(reshaped(transposed(x, order), [sizeOf(x.shape) / width, width]));
  const shape = order.map((axis) => (result.shape[1] === 1 && axes.includes(axis) ? 1 : x.shape[axis]));
  return transposed(
    reshaped(result, shape),
    range(order.length).map((axis) => order.indexOf(axis)),
  );
}

function rowwise(call: Call, x: Value, axes: Shape, make: (x: Node) => Node): Value {
  return alongAxes(x, axes, (matrix) => {
    const node = make(nodeOf(call.builder, matrix));
    return symbolic(node, [node.rows, node.width], x.type);
  });
}

/** Folds a constant of whole numbers, as long as the result is one that every type holds exactly. */
function foldWhole(x: Value, axes: Shape, fn: (a: number, b: number) => number): Value {
  return alongAxes(x, axes, (matrix) => {
    const [values, [rows, width]] = [numbersOf(matrix), matrix.shape];
    const host = tabulate([rows, 1], (row) => values.slice(row * width, (row + 1) * width).reduce(fn));
    const isExact = (value: number): boolean => Number.isInteger(value) && Math.abs(value) <= 2 ** 24;
    if (!isFloat(x.type)) return integers(host, x.type);
    if (x.symbol || ![...values, ...host.data].every(isExact))
      throw new InputError("it is supported for whole numbers only");
    return known(host, x.type);
  });
}

/** By halves, which overlap in the middle where the count is odd. */
export function maximum(call: Call, x: Value, axes: Shape): Value {
  const halve = (own: Value, axis: number): Value => {
    const [count, half] = [own.shape[axis], Math.ceil(own.shape[axis] / 2)];
    if (count === 1) return own;
    const [left, right] = [0, count - half].map((start) => move(own, (host) => slice(host, axis, start, half)));
    return halve(extreme(call, "max", left, right), axis);
  };
  return axes.reduce(halve, x);
}

export function sum(call: Call, x: Value, axes: Shape): Value {
  const ones = (shape: Shape): Value => known(expand(hostOf([1], []), shape), "float");
  const isCount = !x.symbol && numbersOf(x).every((value) => value === 0 || value === 1);
  if (!isFloat(x.type) || isCount) return foldWhole(x, axes, (a, b) => a + b);
  const last = x.shape.length - 1;
  if (axes.includes(last)) return alongAxes(x, axes, (matrix) => matmul(call, matrix, ones([matrix.shape[1], 1])));
  // Adding whole rows keeps the features of a token together.
  const kept = range(last).filter((axis) => !axes.includes(axis));
  const count = sizeOf(axes.map((axis) => x.shape[axis]));
  const stacked = reshaped(transposed(x, [...kept, ...axes, last]), [
    matrixShape(x.shape)[0] / count,
    count,
    x.shape[last],
  ]);
  return reshaped(
    matmul(call, ones([1, count]), stacked),
    x.shape.map((extent, axis) => (axes.includes(axis) ? 1 : extent)),
  );
}

function mean(call: Call, x: Value, axes: Shape): Value {
  if (!isFloat(x.type)) throw new InputError("it is supported for floats only");
  if (axes.includes(x.shape.length - 1))
    return rowwise(call, x, axes, (node) => call.builder.make({ op: "mean", args: { x: node } }, node.rows, 1));
  return mul(
    call,
    sum(call, x, axes),
    activate(call, scalar(sizeOf(axes.map((axis) => x.shape[axis]))), apply("recip")),
  );
}

const reduction = (reduce: typeof sum): Operator => ({
  attributes: ["axes", "keepdims", "noop_with_empty_axes"],
  lower(call, x, list) {
    const given = call.listOrInput("axes", list) ?? [];
    if (given.length === 0 && call.number("noop_with_empty_axes", 0)) return x;
    const axes = range(x.shape.length).filter(
      (axis) => given.length === 0 || given.some((own) => axisOf(own, x.shape.length) === axis),
    );
    const result = reduce(call, x, axes);
    return call.number("keepdims", 1)
      ? result
      : reshaped(
          result,
          x.shape.filter((_, axis) => !axes.includes(axis)),
        );
  },
});

/** Before opset 13, a softmax runs over its axis and all later ones together. */
function softmax(call: Call, x: Value): Value {
  const axis = axisOf(call.number("axis", call.opset < 13 ? 1 : -1), x.shape.length);
  const axes = call.opset < 13 ? range(x.shape.length).slice(axis) : [axis];
  return rowwise(call, x, axes, (node) =>
    call.builder.make({ op: "softmax", args: { x: node } }, node.rows, node.width),
  );
}

export const LAYERS: Operators = {
  MatMul: { lower: matmul },
  Einsum: { attributes: ["equation"], lower: einsum },
  Gemm: {
    attributes: ["alpha", "beta", "transA", "transB"],
    lower(call, a, b, c) {
      const oriented = (x: Value, flag: string): Value => transposed(x, call.number(flag, 0) ? [1, 0] : [0, 1]);
      const product = mul(
        call,
        matmul(call, oriented(a, "transA"), oriented(b, "transB")),
        scalar(call.number("alpha", 1)),
      );
      return c ? add(call, product, mul(call, c, scalar(call.number("beta", 1)))) : product;
    },
  },
  ReduceSum: reduction(sum),
  ReduceMax: reduction(maximum),
  ReduceProd: reduction((_, x, axes) => foldWhole(x, axes, (a, b) => a * b)),
  ReduceMean: reduction(mean),
  Softmax: { attributes: ["axis"], lower: softmax },
  LogSoftmax: { attributes: ["axis"], lower: (call, x) => activate(call, softmax(call, x), apply("log")) },
  LayerNormalization: {
    // `stash_type` sets the precision of the statistics, which the real-valued network does not have.
    attributes: ["axis", "epsilon", "stash_type"],
    lower(call, x, gain, bias) {
      const axes = range(x.shape.length).slice(axisOf(call.number("axis", -1), x.shape.length));
      const epsilon = call.number("epsilon", DEFAULT_EPSILON);
      if (!(epsilon >= 0 && epsilon < Number.POSITIVE_INFINITY))
        throw new InputError(`epsilon = ${epsilon} is not supported`);
      const normalise = (node: Node): Node =>
        call.builder.make({ op: "norm", args: { x: node }, centred: true, epsilon }, node.rows, node.width);
      const scaled = mul(call, rowwise(call, x, axes, normalise), gain);
      return bias ? add(call, scaled, bias) : scaled;
    },
  },
  BatchNormalization: {
    // `momentum` matters in training only.
    attributes: ["epsilon", "momentum", "spatial", "training_mode"],
    lower(call, x, ...statistics) {
      call.requireDefault("spatial", 1);
      call.requireDefault("training_mode", 0);
      // Before opset 14, asking for the running statistics is what selects training.
      if (call.node.outputs.slice(1).some(Boolean)) throw new InputError(IN_TRAINING);
      const [gain, bias, average, variance] = statistics.map((value) => {
        expectShape(value, [x.shape[1]], "a statistic");
        return reshaped(
          value,
          x.shape.map((extent, axis) => (axis === 1 ? extent : 1)),
        );
      });
      const scale = mul(
        call,
        gain,
        activate(call, add(call, variance, scalar(call.number("epsilon", DEFAULT_EPSILON))), power(-0.5)),
      );
      return add(call, mul(call, x, scale), subtract(call, bias, mul(call, average, scale)));
    },
  },
};
