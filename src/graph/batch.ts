// Plain evaluation of many inputs at once. The rules see one input's shapes, and every tensor has a batch axis before them.

import { einsum, parseSpec } from "../../kernels/einsum.js";
import type { Smooth } from "../../kernels/primitives.js";
import { range, type Shape, sizeOf } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { type Arithmetic, evaluationRules, type Numeric, PLAIN } from "./evaluate.js";
import type { Node } from "./ir.js";
import { walk } from "./walk.js";

class Batched implements Numeric<Batched> {
  /** The batch axis of a constant has extent 1. */
  constructor(readonly all: Tensor) {}

  static of(value: Tensor | number): Batched {
    const tensor = Tensor.of(value);
    return new Batched(tensor.reshape([1, ...tensor.shape]));
  }

  get shape(): Shape {
    return this.all.shape.slice(1);
  }

  /** With axes of extent 1 after the batch, so that it broadcasts against `rank` axes. */
  private padded(rank: number): Tensor {
    return this.reshape([...range(Math.max(0, rank - this.shape.length)).fill(1), ...this.shape]).all;
  }

  private combine(op: "add" | "sub" | "mul" | "max", other: Batched | number): Batched {
    if (typeof other === "number") return new Batched(this.all[op](other));
    return new Batched(this.padded(other.shape.length)[op](other.padded(this.shape.length)));
  }

  add = (other: Batched | number): Batched => this.combine("add", other);
  sub = (other: Batched | number): Batched => this.combine("sub", other);
  mul = (other: Batched | number): Batched => this.combine("mul", other);
  max = (other: Batched): Batched => this.combine("max", other);
  apply = (fn: Smooth): Batched => new Batched(this.all.apply(fn));
  real = Batched.of;
  sum = (...axes: number[]): Batched => new Batched(this.all.sum(...axes.map((axis) => (axis < 0 ? axis : axis + 1))));
  reshape = (shape: Shape): Batched => new Batched(this.all.reshape([this.all.shape[0], ...shape]));
  expand = (shape: Shape): Batched => new Batched(this.padded(shape.length).expand([this.all.shape[0], ...shape]));

  rows(list: readonly number[]): Batched {
    const order = [1, 0, ...range(this.all.shape.length).slice(2)];
    return new Batched(this.all.permute(order).rows(list).permute(order));
  }

  gather(index: Tensor): Batched {
    const starts = Float64Array.from(range(this.all.shape[0]), (item) => item * sizeOf(this.shape));
    return new Batched(this.all.gather(index, starts));
  }
}

const BATCHED: Arithmetic<Batched> = {
  lift: Batched.of,
  einsum(spec, a, b) {
    const { inputs, output } = parseSpec(spec);
    return new Batched(einsum(`N${inputs[0]},N${inputs[1]}->N${output}`, a.all, b.all));
  },
  activate: (curve, { all }) => new Batched(PLAIN.activate(curve, all)),
  max: (a, b) => a.max(b),
  softmax: ({ all }) => new Batched(PLAIN.softmax(all)),
  normalise: ({ all }, epsilon) => new Batched(PLAIN.normalise(all, epsilon)),
};

/** `inputs` is [batch, rows, width], and so is the result. */
export function* evaluateBatch(root: Node, inputs: Tensor): Task<Tensor> {
  return (yield* walk(
    root,
    evaluationRules(BATCHED, () => new Batched(inputs)),
  )).all;
}
