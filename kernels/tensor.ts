// Lazy float64 tensors. Nothing runs here: an expression is recorded, then compiled to a program.

import type { Field, Primitive, Reduction, Smooth } from "./primitives.js";
import {
  broadcastShapes,
  broadcastStrides,
  isRowMajor,
  type Layout,
  positionsOf,
  range,
  reshapeStrides,
  rowMajor,
  type Shape,
  sameShape,
  sizeOf,
} from "./shape.js";

export type Values = Float32Array | Float64Array;

export type Operation =
  | { kind: "data"; values: Values }
  | { kind: "input"; name: string }
  | { kind: "literal"; value: number }
  | { kind: "map"; op: Primitive }
  /** Reads its first argument, a whole buffer, at the positions that its second holds. A gradient needs them on the host. */
  | { kind: "gather"; positions?: () => ArrayLike<number> }
  /** Writes its third argument into its first, a state, at the positions that its second holds. It is that state afterwards. */
  | { kind: "scatter" }
  /** Its arguments, one after another along the first axis. */
  | { kind: "join" }
  | { kind: "reduce"; op: Reduction; axes: Shape }
  /** A product that one batched GEMM computes; `labels` name the axes of both arguments and of the result. */
  | ({ kind: "contract"; labels: readonly [string, string, string] } & Licence);

/** What the author of a product has allowed for. */
export interface Licence {
  /** It may run in float32. */
  readonly isCharged?: boolean;
  /** Two labels of the result. Its entries on one side of their diagonal may be copied to the other. */
  readonly mirrors?: string;
}

/** An operation and the row-major buffer that it fills. Ids grow, so they order any graph topologically. */
export interface Source {
  readonly id: number;
  readonly operation: Operation;
  readonly args: readonly Tensor[];
  readonly shape: Shape;
  /** Its buffer holds float32 values. */
  readonly isNarrow?: boolean;
  /** What stands in its place where charged products run in float32. */
  readonly ifNarrowed?: Tensor;
}

/** A reduction longer than this runs in two stages, so that a GPU has enough outputs to fill it. */
const LONG_REDUCTION = 4096;

let nextId = 0;

/** A third of a bound's sources would be the same few numbers. */
const literals = new Map<number, Tensor>();
const MOST_LITERALS = 1024;

export class Tensor implements Layout, Field<Tensor> {
  constructor(
    readonly source: Source,
    readonly shape: Shape = source.shape,
    readonly strides: Shape = rowMajor(shape),
    readonly offset = 0,
  ) {}

  static from(operation: Operation, args: readonly Tensor[], shape: Shape): Tensor {
    return new Tensor({ id: nextId++, operation, args, shape });
  }

  /** `values` must not change afterwards: a device keeps one copy for every program that reads them. */
  static data(values: Values, shape: Shape = [values.length]): Tensor {
    return Tensor.from({ kind: "data", values }, [], [values.length]).reshape(shape);
  }

  /** A buffer that keeps what `scatter` writes, for as long as anything holds it. `name` is an empty array, its identity. */
  static state(name: Values, shape: Shape): Tensor {
    return Tensor.from({ kind: "data", values: name }, [], shape);
  }

  /** A value that each run of the program supplies. */
  static input(name: string, shape: Shape): Tensor {
    return Tensor.from({ kind: "input", name }, [], shape);
  }

  static of(value: Tensor | number): Tensor {
    if (typeof value !== "number") return value;
    if (literals.size > MOST_LITERALS) literals.clear();
    if (!literals.has(value)) literals.set(value, Tensor.from({ kind: "literal", value }, [], []));
    return literals.get(value) as Tensor;
  }

  /** `wide` where charged products run in float64, and `narrow` where they run in float32. Only one is computed. */
  static byPrecision(wide: Tensor, narrow: Tensor): Tensor {
    return new Tensor({ ...wide.copy().source, ifNarrowed: narrow.expand(wide.shape) });
  }

  /** The identity matrix, as a sliding view of one row. */
  static eye(size: number): Tensor {
    const row = new Float32Array(2 * size - 1);
    row[size - 1] = 1;
    return new Tensor(Tensor.data(row).source, [size, size], [-1, 1], size - 1);
  }

  /** Along the first axis. The other axes broadcast. */
  static join(parts: readonly Tensor[]): Tensor {
    if (parts.length === 1) return parts[0];
    const rest = parts.map(({ shape }): Shape => shape.slice(1)).reduce(broadcastShapes);
    const args = parts.map((part) => part.expand([part.shape[0], ...rest]));
    return Tensor.from({ kind: "join" }, args, [parts.reduce((rows, { shape }) => rows + shape[0], 0), ...rest]);
  }

  /** The same buffer, read in another way. */
  view(shape: Shape, strides: Shape, offset = this.offset): Tensor {
    return new Tensor(this.source, shape, strides, offset);
  }

  /** Whether this reads all of its buffer, once and in order. */
  get isWhole(): boolean {
    return this.offset === 0 && isRowMajor(this) && sizeOf(this.shape) === sizeOf(this.source.shape);
  }

  copy(): Tensor {
    return Tensor.from({ kind: "map", op: "copy" }, [this], this.shape);
  }

  whole(): Tensor {
    return this.isWhole && this.source.operation.kind !== "literal" ? this : this.copy();
  }

  reshape(shape: Shape): Tensor {
    if (sizeOf(shape) !== sizeOf(this.shape)) throw new RangeError(`cannot reshape [${this.shape}] to [${shape}]`);
    const strides = reshapeStrides(this, shape);
    return strides ? this.view(shape, strides) : this.copy().reshape(shape);
  }

  permute(order: Shape): Tensor {
    return this.view(
      order.map((axis) => this.shape[axis]),
      order.map((axis) => this.strides[axis]),
    );
  }

  expand(shape: Shape): Tensor {
    return sameShape(shape, this.shape) ? this : this.view(shape, broadcastStrides(this, shape));
  }

  /** Swaps the last two axes. */
  transpose(): Tensor {
    const rank = this.shape.length;
    return this.permute([...range(rank - 2), rank - 1, rank - 2]);
  }

  /** Of the last two axes. It is computed from the operands' diagonals, `depth` deep, so the whole need not be stored. */
  diagonal(depth = 8): Tensor {
    const { operation, args, shape } = this.source;
    if (depth > 0 && operation.kind === "map" && shape.at(-1) !== 1 && this.isWhole && sameShape(shape, this.shape)) {
      const [first, second] = args.map((arg) => arg.diagonal(depth - 1));
      return first.map(operation.op, second);
    }
    const [down, across] = this.strides.slice(-2);
    return this.view(this.shape.slice(0, -1), [...this.strides.slice(0, -2), down + across]);
  }

  /** The elements at the flat, row-major positions that `index` holds, after each of `starts` in turn if it is given. */
  gather(given: Tensor, starts?: Float64Array): Tensor {
    const { operation } = given.source;
    const index = starts ? Tensor.data(starts, [starts.length, ...given.shape.map(() => 1)]).add(given) : given;
    const listed = (values: Values): number[] =>
      [...(starts ?? [0])].flatMap((start) => Array.from(positionsOf(given), (at) => start + values[at]));
    const positions = operation.kind === "data" ? () => listed(operation.values) : undefined;
    return Tensor.from({ kind: "gather", positions }, [this.whole(), index], index.shape);
  }

  /** The slices of the first axis whose numbers `index` holds. */
  rowsAt(index: Tensor): Tensor {
    const [, ...rest] = this.shape;
    const within = Tensor.data(Float64Array.from(range(sizeOf(rest))), rest);
    return this.gather(
      index
        .mul(sizeOf(rest))
        .reshape([...index.shape, ...rest.map(() => 1)])
        .add(within),
    );
  }

  /** Of a state. Nothing orders two writes to one state, so they must not overlap. */
  scatter(index: Tensor, values: Tensor): Tensor {
    return Tensor.from({ kind: "scatter" }, [this, index, values.expand(index.shape)], this.shape);
  }

  /** The listed slices of the first axis. */
  rows(list: ArrayLike<number>): Tensor {
    const [, ...rest] = this.shape;
    const step = list.length > 1 ? list[1] - list[0] : 0;
    if (step >= 0 && range(list.length).every((i) => list[i] === list[0] + i * step)) {
      const [stride, ...strides] = this.strides;
      return this.view([list.length, ...rest], [stride * step, ...strides], this.offset + stride * list[0]);
    }
    const length = sizeOf(rest);
    const starts = Tensor.data(
      Float64Array.from(list, (row) => row * length),
      [list.length, 1],
    );
    const [inner = 1] = rest.slice(-1);
    // Two short tables stand in for one as long as a row.
    const counter = (count: number, step: number): Tensor =>
      Tensor.data(Float64Array.from(range(count), (i) => i * step));
    const index = starts
      .add(counter(length / inner, inner))
      .reshape([list.length, length / inner, 1])
      .add(counter(inner, 1));
    const positions = (): number[] => Array.from(list).flatMap((row) => range(length).map((i) => row * length + i));
    return Tensor.from({ kind: "gather", positions }, [this.whole(), index], index.shape).reshape([
      list.length,
      ...rest,
    ]);
  }

  private map(op: Primitive, other?: Tensor | number): Tensor {
    const operands = other === undefined ? [this] : [this, Tensor.of(other)];
    const shape = operands.length === 1 ? this.shape : broadcastShapes(this.shape, operands[1].shape);
    const args = operands.map((operand) => operand.expand(shape));
    // Along an axis where every operand repeats, one result is computed and repeated.
    const distinct = shape.map((extent, axis) => (args.some((arg) => arg.strides[axis] !== 0) ? extent : 1));
    if (sameShape(distinct, shape)) return Tensor.from({ kind: "map", op }, args, shape);
    const narrowed = args.map((arg) => arg.view(distinct, arg.strides));
    return Tensor.from({ kind: "map", op }, narrowed, distinct).expand(shape);
  }

  add(other: Tensor | number): Tensor {
    return this.map("add", other);
  }

  sub(other: Tensor | number): Tensor {
    return this.map("sub", other);
  }

  mul(other: Tensor | number): Tensor {
    return this.map("mul", other);
  }

  /** Rounds twice: a reciprocal, then a product. */
  div(other: Tensor): Tensor {
    return this.mul(other.apply("recip"));
  }

  max(other: Tensor | number): Tensor {
    return this.map("max", other);
  }

  min(other: Tensor | number): Tensor {
    return this.neg()
      .max(typeof other === "number" ? -other : other.neg())
      .neg();
  }

  neg(): Tensor {
    return this.map("neg");
  }

  abs(): Tensor {
    return this.map("abs");
  }

  step(): Tensor {
    return this.map("step");
  }

  apply(fn: Smooth): Tensor {
    return this.map(fn);
  }

  real(value: number): Tensor {
    return Tensor.of(value);
  }

  /** Reduced axes stay, with extent 1. A negative axis counts from the end. */
  reduce(op: Reduction, axes: Shape): Tensor {
    const rank = this.shape.length;
    const long = range(rank).filter(
      (axis) => this.shape[axis] > 1 && (axes.includes(axis) || axes.includes(axis - rank)),
    );
    if (long.length === 0) return this;
    if (long.length > 1 && sizeOf(long.map((axis) => this.shape[axis])) > LONG_REDUCTION) {
      return this.reduce(op, long.slice(-1)).reduce(op, long.slice(0, -1));
    }
    const shape = this.shape.map((extent, axis) => (long.includes(axis) ? 1 : extent));
    return Tensor.from({ kind: "reduce", op, axes: long }, [this], shape);
  }

  sum(...axes: number[]): Tensor {
    return this.reduce("sum", axes);
  }
}

/** Every source that `outputs` depend on, arguments first. */
export function sourcesOf(
  outputs: readonly Tensor[],
  argsOf = ({ args }: Source): readonly Tensor[] => args,
): Source[] {
  const found = new Set(outputs.map((output) => output.source));
  for (const source of found) for (const arg of argsOf(source)) found.add(arg.source);
  return [...found].sort((a, b) => a.id - b.id);
}
