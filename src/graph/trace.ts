// What lowering computed on the host for one length of text, so that it can be computed again for others.
//
// A graph learns its text's length only through shapes, and all that it derives from those is computed on the host. So one
// lowering stands for a shorter text if every constant that reaches an activation is, there, the start of what it is here.
// Checking that needs no activations, and costs a small part of lowering again.

import { range, type Shape, sameShape } from "../../kernels/shape.js";
import { isPausePoint, type Task } from "../../kernels/task.js";
import type { Host, OnnxNode } from "../onnx/model.js";
import { Builder } from "./builder.js";
import { slice, valuesOf } from "./host.js";
import { OPERATORS } from "./ops/index.js";
import { Call, type Operator } from "./ops/operator.js";
import type { Value } from "./value.js";

interface Step {
  readonly node: OnnxNode;
  readonly inputs: readonly (Value | undefined)[];
  readonly outputs: readonly Value[];
  /** Whether the host has its results. Otherwise they are only shapes. */
  readonly isHosted: boolean;
}

/** These read nothing but the shape or the type of their last input. */
const LOOKING = ["Shape", "Size", "CastLike"];

/** After their first input, these take extents, which grow with the length. */
const SIZING = ["Reshape", "Expand", "Slice", "Split", "Tile", "Pad"];

export class Trace {
  readonly steps: Step[] = [];
  readonly fed = new Map<string, Value>();
  /** Each value without its nodes, which would keep the whole unfused graph alive. */
  private readonly bare = new WeakMap<Value, Value>();

  private keep(value: Value, isHosted = true): Value {
    const { type, shape, host, hasUndefined } = value;
    if (!this.bare.has(value)) this.bare.set(value, { type, shape, hasUndefined, host: isHosted ? host : undefined });
    return this.bare.get(value) as Value;
  }

  feed(name: string, value: Value): void {
    this.fed.set(name, this.keep(value));
  }

  record(node: OnnxNode, given: readonly (Value | undefined)[], results: readonly Value[]): void {
    const inputs = given.map((value) => value && this.keep(value));
    const read = LOOKING.includes(node.op) ? inputs.slice(0, -1) : inputs;
    // An If's results are those of its branch, whose nodes are recorded too.
    const own = node.op === "If" ? [] : results;
    const isHosted = own.length > 0 && [...read, ...own].every((value) => !value || value.host);
    this.steps.push({ node, inputs, outputs: own.map((value) => this.keep(value, isHosted)), isHosted });
  }
}

/** An element of their result depends only on the operands' elements at the same place. */
const ELEMENTWISE = new Set(
  "Add Sub Mul Div Neg Abs Max Min Pow Log Cast Where Trilu Equal Less LessOrEqual Greater GreaterOrEqual And Or Not".split(
    " ",
  ),
);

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
  for (const [i, { node, inputs, outputs, isHosted }] of long.trace.steps.entries()) {
    if (isPausePoint(i)) yield;
    const twin = short.trace.steps[i];
    if (twin?.node !== node) return false;
    const current = inputs.map((value) => value && (changed.get(value) ?? value)) as Value[];
    const isEvenStart = (value: Value | undefined, at: number): boolean =>
      !value ||
      ((starts.has(value) || !changed.has(value)) &&
        sameShape(current[at].shape, between(value.shape, (twin.inputs[at] as Value).shape)));
    const evenShapes = (): Shape[] => outputs.map(({ shape }, at) => between(shape, twin.outputs[at].shape));
    if (!isHosted) {
      const isEven = (value: Value | undefined, at: number): boolean => {
        if (!value?.host) return true;
        if (at === 0 || !SIZING.includes(node.op) || value.type !== "int") return isEvenStart(value, at);
        const near = twin.inputs[at]?.host;
        return !!near && sameShape(valuesOf(current[at].host as Host), between(valuesOf(value.host), valuesOf(near)));
      };
      if (!inputs.every(isEven)) return false;
      for (const [at, shape] of evenShapes().entries()) if (!outputs[at].host) note(outputs[at], { shape });
      continue;
    }
    if (current.every((value, at) => value === inputs[at])) continue;
    // A mask has the square of the length in elements, and need not be computed where its result must be a start too.
    const keepsStarts = ELEMENTWISE.has(node.op) || (node.op === "Gather" && current[0] === inputs[0]);
    try {
      const results =
        keepsStarts && inputs.every(isEvenStart)
          ? evenShapes().map((shape) => ({ ...outputs[0], shape, host: cornerOf(outputs[0].host as Host, shape) }))
          : [(OPERATORS.get(node.op) as Operator).lower(new Call(builder, node, opset, () => []), ...current)].flat();
      if (!results.every(({ host }) => host)) return false;
      for (const [at, value] of outputs.entries()) note(value, results[at]);
    } catch {
      return false;
    }
  }
  return true;
}
