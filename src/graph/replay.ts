// Whether one lowering of a graph stands for a shorter text too.
//
// A graph learns its text's length only through shapes, and all that it derives from those is computed on the host. So one
// lowering stands for a shorter text if every constant that reaches an activation is, there, the start of what it is here.
// Checking that needs no activations, and costs a small part of lowering again.

import { range, type Shape, sameShape, sizeOf } from "../../kernels/shape.js";
import { isPausePoint, type Task } from "../../kernels/task.js";
import type { Host } from "../onnx/model.js";
import { Builder } from "./builder.js";
import { expand, hostOf, slice, valuesOf } from "./host.js";
import { OPERATORS } from "./ops/index.js";
import { Call, type Operator } from "./ops/operator.js";
import type { Step, Trace } from "./trace.js";
import { known, numbersOf, type Value } from "./value.js";

/** After their first input, these take extents, which grow with the length. */
const SIZING = ["Reshape", "Expand", "Slice", "Split", "Tile", "Pad"];

/** An element of their result depends only on the operands' elements at the same place. */
const ELEMENTWISE = [
  ...["Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Pow", "Where", "Trilu", "Cast"],
  ...["Log", "Exp", "Sqrt", "Reciprocal", "Sin", "Cos", "Tanh", "Erf", "Sigmoid", "Relu"],
  ...["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not", "IsNaN"],
  ...["Floor", "Ceil", "Mod", "Sum", "Clip", "LeakyRelu", "Gelu", "Dropout"],
];

/** These keep each axis whole and in order. */
const TURNING = ["Identity", "CastLike", "Transpose", "Squeeze", "Unsqueeze", "Expand"];

/** The extents of their results need not grow evenly where their operands' do. */
const UNEVEN = ["Reshape", "Flatten", "Slice", "Tile"];

const cornerOf = (whole: Host, shape: Shape): Host =>
  range(shape.length).reduce((view, axis) => slice(view, axis, 0, shape[axis]), whole);

function startsWith(whole: Host, part: Host): boolean {
  if (part.shape.length !== whole.shape.length || part.shape.some((extent, axis) => extent > whole.shape[axis]))
    return false;
  const readsAlike = part.shape.every((extent, axis) => extent === 1 || part.stride[axis] === whole.stride[axis]);
  if (part.data === whole.data && part.offset === whole.offset && readsAlike) return true;
  const [a, b] = [valuesOf(cornerOf(whole, part.shape)), valuesOf(part)];
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i] && !Object.is(a[i], b[i])) return false;
  return true;
}

/**
 * For a step that the host cannot run: whether the start of its result is its result on the starts of its operands, which
 * are `current`. That an activation mixes no later tokens into earlier ones is for the graph itself to show.
 */
function keepsStart(step: Step, current: readonly Value[], results: readonly Shape[], call: Call): boolean {
  const { node, inputs, outputs, isActivation } = step;
  const grows = (operand: number, axis: number): boolean =>
    current[operand].shape.at(axis) !== inputs[operand]?.shape.at(axis);
  const isSame = (operand: number): boolean => current[operand] === inputs[operand];
  if (node.op === "Slice") {
    const starts = call.listOrInput("starts", current[1]) as number[];
    const axes = call.listOrInput("axes", current[3]) ?? range(starts.length);
    const [before, steps] = [
      call.listOrInput("starts", inputs[1]) as number[],
      current[4] ? numbersOf(current[4]) : [],
    ];
    const first = (start: number, { shape }: Value, axis: number): number =>
      start < 0 ? Math.max(0, start + (shape.at(axis) as number)) : start;
    return axes.every(
      (axis, i) =>
        first(starts[i], current[0], axis) === first(before[i], inputs[0] as Value, axis) &&
        !(steps[i] < 0 && grows(0, axis)),
    );
  }
  if (node.op.startsWith("Gather"))
    return (
      isSame(0) ||
      numbersOf(current[1]).every((at) => at >= 0) ||
      (node.op === "Gather" && !grows(0, call.number("axis", 0)))
    );
  if (node.op === "Pad" || node.op === "Split") return range(inputs.length).slice(1).every(isSame);
  const isFixed = range(inputs.length).every(
    (operand) => !inputs[operand] || sameShape(current[operand].shape, inputs[operand].shape),
  );
  if (isActivation || isFixed || ELEMENTWISE.includes(node.op) || TURNING.includes(node.op)) return true;
  if (node.op === "MatMul") return !grows(0, -1);
  if (node.op === "Concat") return range(inputs.length - 1).every((operand) => !grows(operand, call.number("axis")));
  // A reshape must leave each growing axis as many elements after it as it had.
  const after = (shape: Shape, whole: Shape): number[] =>
    shape.flatMap((extent, axis) => (extent === whole[axis] ? [] : [extent, sizeOf(shape.slice(axis + 1))]));
  return (
    node.op === "Reshape" &&
    sameShape(after(current[0].shape, (inputs[0] as Value).shape), after(results[0], outputs[0].shape))
  );
}

export interface Traced {
  readonly trace: Trace;
  readonly length: number;
}

/**
 * Whether the graph of `long` starts with the graph for `length` tokens, whose inputs are `feed`. `short`, at any other
 * length, shows how each extent grows. Whatever does not grow evenly counts as a difference.
 */
export function* startsAlike(
  long: Traced,
  short: Traced,
  length: number,
  feed: ReadonlyMap<string, Host>,
  opset: number,
): Task<boolean> {
  const between = (far: ArrayLike<number>, near: ArrayLike<number>): Shape =>
    Array.from(far, (extent, i) => {
      const growth = far.length === near.length ? (extent - near[i]) / (long.length - short.length) : Number.NaN;
      return Number.isInteger(growth) ? extent - growth * (long.length - length) : Number.NaN;
    });
  /** The values that differ here. Those in `starts` are the start of what they are in `long`, and are views of that. */
  const [changed, starts] = [new Map<Value, Value>(), new Set<Value>()];
  const note = (value: Value, { shape, host, hasUndefined }: Omit<Value, "type">): void => {
    const isStart = host && value.host && startsWith(value.host, host);
    if (sameShape(shape, value.shape) && (isStart || !host)) return;
    if (isStart) starts.add(value);
    changed.set(value, { ...value, shape, hasUndefined, host: isStart ? cornerOf(value.host, shape) : host });
  };
  for (const [name, value] of long.trace.fed) {
    const host = feed.get(name) as Host;
    note(value, { shape: host.shape, host });
  }

  const builder = new Builder();
  for (const [i, step] of long.trace.steps.entries()) {
    const { node, inputs, outputs, isHosted } = step;
    if (isPausePoint(i)) yield;
    const twin = short.trace.steps[i];
    if (twin?.node !== node) return false;
    const current = inputs.map((value) => value && (changed.get(value) ?? value)) as Value[];
    const isEvenStart = (value: Value | undefined, at: number): boolean =>
      !value ||
      ((starts.has(value) || !changed.has(value)) &&
        sameShape(current[at].shape, between(value.shape, (twin.inputs[at] as Value).shape)));
    const evenShapes = (): Shape[] => outputs.map(({ shape }, at) => between(shape, twin.outputs[at].shape));
    const call = new Call(builder, node, opset, () => []);
    const run = (operands: readonly Value[]): Value[] | undefined => {
      try {
        return [(OPERATORS.get(node.op) as Operator).lower(call, ...operands)].flat();
      } catch {
        return undefined;
      }
    };
    if (!isHosted) {
      const isEven = (value: Value | undefined, at: number): boolean => {
        if (!value?.host) return true;
        if (at === 0 || !SIZING.includes(node.op) || value.type !== "int") return isEvenStart(value, at);
        const near = twin.inputs[at]?.host;
        return !!near && sameShape(valuesOf(current[at].host as Host), between(valuesOf(value.host), valuesOf(near)));
      };
      const shapes = evenShapes();
      if (!inputs.every(isEven) || shapes.flat().some(Number.isNaN)) return false;
      if (!current.every((value, at) => value === inputs[at])) {
        const blank = (): Value => known(expand(hostOf([0], []), current[0].shape), current[0].type);
        const [moved] = UNEVEN.includes(node.op) ? (run(current.with(0, blank())) ?? []) : [{ shape: shapes[0] }];
        if (!moved || (shapes[0] && !sameShape(moved.shape, shapes[0])) || !keepsStart(step, current, shapes, call))
          return false;
      }
      for (const [at, shape] of shapes.entries()) if (!outputs[at].host) note(outputs[at], { shape });
      continue;
    }
    if (current.every((value, at) => value === inputs[at])) continue;
    // A mask has the square of the length in elements, and need not be computed where its result must be a start too.
    const keepsStarts = ELEMENTWISE.includes(node.op) || (node.op === "Gather" && current[0] === inputs[0]);
    const results =
      keepsStarts && inputs.every(isEvenStart)
        ? evenShapes().map((shape) => ({ ...outputs[0], shape, host: cornerOf(outputs[0].host as Host, shape) }))
        : run(current);
    if (!results?.every(({ host }) => host)) return false;
    for (const [at, value] of outputs.entries()) note(value, results[at]);
  }
  return true;
}
