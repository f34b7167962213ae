// The tensorflow backend: each statement of a loop as a stock operation on whole tensors.

import { type Block, Device } from "../device.js";
import type { Gemm } from "../gemm.js";
import type { Loop, Operand, Statement } from "../loop.js";
import type { Primitive } from "../primitives.js";
import { type Layout, range, sameShape } from "../shape.js";
import type { Values } from "../tensor.js";
import { DOUBLE, Eager, FLOAT, type Handle, INT32 } from "./binding.js";
import { Storage } from "./storage.js";

/** The operation for each primitive, and whether it could turn a NaN or an infinity into a finite number. */
const OPERATIONS: Record<Exclude<Primitive, "sin" | "cos">, readonly [name: string, hides?: true]> = {
  copy: ["Identity"],
  neg: ["Neg"],
  abs: ["Abs"],
  square: ["Square"],
  recip: ["Reciprocal", true],
  sqrt: ["Sqrt", true],
  exp: ["Exp", true],
  log: ["Log"],
  tanh: ["Tanh", true],
  erf: ["Erf", true],
  step: ["Sign", true],
  add: ["AddV2"],
  sub: ["Sub"],
  mul: ["Mul"],
  max: ["Maximum", true],
};

/** TensorFlow broadcasts over no more axes. */
const MOST_AXES = 5;

const operandsOf = (statement: Statement): readonly Operand[] => ("args" in statement ? statement.args : []);

export class TensorflowDevice extends Device<Storage> {
  readonly name = "tensorflow";
  private readonly eager = new Eager();
  readonly gpus = Number(this.eager.hasGpu);
  readonly description = `TensorFlow ${this.eager.version} on ${this.gpus ? "a GPU" : "the CPU"}`;
  readonly flops = this.gpus ? 2e12 : 1e10;
  /** TensorFlow has a pool of its own. */
  protected readonly poolLimit = 0;

  protected allocateMemory(capacity: number): Storage {
    return new Storage(this.eager, capacity);
  }

  protected freeMemory(memory: Storage): void {
    memory.clear();
  }

  upload({ memory, isNarrow }: Block<Storage>, values: Values): void {
    const { eager } = this;
    const layout = { shape: [values.length], strides: [1], offset: 0 };
    eager.tidy(() => memory.write(layout, eager.cast(eager.doubles(values), isNarrow ? FLOAT : DOUBLE)));
  }

  download({ memory }: Block<Storage>, size: number): Float64Array {
    return this.eager.tidy(() => this.eager.read(memory.read({ shape: [size], strides: [1], offset: 0 })));
  }

  /** 0 where x is finite, and NaN elsewhere. */
  private poison(x: Handle): Handle {
    return this.eager.op("Sub", [x, x]);
  }

  /** Near their zeros, its own Sin and Cos are off by thousands of ulp. Its Tan is the C library's. */
  private wave(op: "sin" | "cos", x: Handle): Handle {
    const { eager } = this;
    const number = (value: number): Handle => eager.doubles([value], []);
    const angle = op === "sin" ? x : this.map("max", [eager.op("Abs", [x]), number(1e-30)]);
    const t = eager.op("Tan", [eager.op("Mul", [angle, number(0.5)])]);
    const sine = eager.op("RealDiv", [
      eager.op("AddV2", [t, t]),
      eager.op("AddV2", [eager.op("Square", [t]), number(1)]),
    ]);
    return op === "sin" ? sine : eager.op("RealDiv", [sine, eager.op("Tan", [angle])]);
  }

  private map(op: Primitive, args: readonly Handle[]): Handle {
    if (op === "sin" || op === "cos") return this.wave(op, args[0]);
    const [{ eager }, [name, hides]] = [this, OPERATIONS[op]];
    const result = eager.op(name, args);
    const value = op === "step" ? eager.op("Maximum", [result, eager.doubles([0], [])]) : result;
    return hides ? args.reduce((sum, arg) => eager.op("AddV2", [sum, this.poison(arg)]), value) : value;
  }

  runLoop({ extents, reduced, cursors, statements, accumulators, narrow }: Loop, buffers: readonly Storage[]): void {
    const { eager } = this;
    const values = new Map<Operand, Handle>();
    const get = (operand: Operand): Handle => values.get(operand) ?? eager.doubles([operand as number], []);
    const whole = (operand: Operand): Handle => {
      const x = get(operand);
      if (sameShape(x.shape, extents)) return x;
      return eager.op(
        x.shape.length === 0 ? "Fill" : "BroadcastTo",
        x.shape.length === 0 ? [eager.integers(extents), x] : [x, eager.integers(extents)],
      );
    };
    const at = (cursor: number, isRepeated: boolean): Layout => ({
      ...cursors[cursor],
      shape: extents.map((extent, axis) => (cursors[cursor].strides[axis] === 0 && !isRepeated ? 1 : extent)),
    });
    const run = (statement: Statement): void => {
      const [first, second] = operandsOf(statement);
      if (statement.kind === "map") values.set(statement.name, this.map(statement.op, statement.args.map(get)));
      else if (statement.kind === "scatter")
        buffers[statement.buffer].scatter(eager.cast(whole(first), INT32), whole(second));
      else if (statement.kind === "store") {
        const stored = eager.cast(whole(first), narrow[statement.buffer] ? FLOAT : DOUBLE);
        buffers[statement.buffer].write(at(statement.cursor, true), stored);
      } else if (statement.kind === "gather") {
        // A NaN is cast to a negative index, or to 0.
        const cast = eager.cast(get(first), INT32);
        const gathered = buffers[statement.buffer].gather(eager.op("Maximum", [cast, eager.op("Sub", [cast, cast])]));
        values.set(statement.name, eager.op("AddV2", [gathered, this.poison(get(first))]));
      } else {
        const loaded = buffers[statement.buffer].read(at(statement.cursor, extents.length > MOST_AXES));
        values.set(statement.name, eager.cast(loaded, DOUBLE));
      }
    };
    const lastUse = new Map(statements.flatMap((own, i) => operandsOf(own).map((operand) => [operand, i])));
    for (const { value } of accumulators) lastUse.set(value, statements.length);
    eager.tidy(() => {
      for (const [i, statement] of statements.entries()) {
        run(statement);
        for (const name of values.keys()) if (!(Number(lastUse.get(name)) > i)) values.delete(name);
        eager.sweep([...values.values()]);
      }
      const axes = eager.integers(range(extents.length).filter((axis) => reduced[axis]));
      for (const { op, value, buffer, cursor } of accumulators) {
        const sum = (x: Handle): Handle => eager.op("Sum", [x, axes]);
        const x = whole(value);
        const total = op === "sum" ? sum(x) : eager.op("AddV2", [eager.op("Max", [x, axes]), sum(this.poison(x))]);
        buffers[buffer].write(at(cursor, false), total);
      }
    });
  }

  runGemm({ m, n, k, matrices, batch }: Gemm, buffers: readonly Storage[]): void {
    const { eager } = this;
    const extents = [
      [m, k],
      [k, n],
      [m, n],
    ];
    const [a, b, c] = matrices.map(({ offset, leading, transposed }, i): Layout => {
      const axes = batch.toSorted((x, y) => y.strides[2] - x.strides[2]);
      return {
        shape: [...axes.map(({ extent, strides }) => (strides[i] === 0 ? 1 : extent)), ...extents[i]],
        strides: [...axes.map(({ strides }) => strides[i]), ...(transposed ? [1, leading] : [leading, 1])],
        offset,
      };
    });
    // Along an axis where both repeat, one of them must be read in full.
    const full = {
      ...a,
      shape: a.shape.map((extent, axis) => (axis < batch.length && b.shape[axis] === 1 ? c.shape[axis] : extent)),
    };
    eager.tidy(() => buffers[2].write(c, eager.op("BatchMatMulV2", [buffers[0].read(full), buffers[1].read(b)])));
  }
}
