// Compiles a loop to WebAssembly that takes two elements of the innermost axis at a time.

import { type Accumulator, cursorParameter, type Loop, type Operand, parametersOf } from "../../loop.js";
import { PRIMITIVES, REDUCTIONS } from "../../primitives.js";
import { range } from "../../shape.js";
import type { Workspace } from "../arena.js";
import {
  type Code,
  type Exported,
  f32x4,
  f64x2,
  I32,
  i32,
  type Lanes,
  type Local,
  Routine,
  until,
  V128,
  v128,
  when,
} from "./encode.js";
import { isVectorised, loadPair, lookUp, vectorise } from "./vectorise.js";

/** Each primitive's text, for operands a and b. */
const SOURCES = Object.fromEntries(Object.entries(PRIMITIVES).map(([op, print]) => [op, print("a", "b")]));

const callsIn = (source: string): string[] => source.match(/\w+(?=\()/g) ?? [];

const VECTORISED = Object.keys(SOURCES).filter((op) => callsIn(SOURCES[op]).every(isVectorised));

export const isVectorisable = ({ statements }: Loop): boolean =>
  statements.every((own) => (own.kind === "map" ? VECTORISED.includes(own.op) : own.kind !== "scatter"));

/** A short body waits on its running total, or on the loop's own counting, so a long loop has several copies of it. */
const copiesOf = ({ statements, extents, work }: Loop): number =>
  statements.length <= 6 && work >= 20_000 && extents[extents.length - 1] >= 32 ? 4 : 1;

/** Loops with the same key compile to the same code. */
export function keyOf(loop: Loop): string {
  let key = `${copiesOf(loop)} ${loop.reduced} ${loop.narrow}`;
  for (const { strides } of loop.cursors) {
    key += strides[strides.length - 1] === 1 ? "u" : "s";
    for (const stride of strides) key += stride === 0 ? "0" : "1";
  }
  return key + JSON.stringify([loop.statements, loop.accumulators]);
}

interface Access {
  readonly buffer: number;
  readonly cursor: number;
}

/** Which elements of the innermost axis an iteration takes: two from `at` on, or one in both lanes. */
interface Elements {
  readonly at: Code;
  readonly isSingle?: boolean;
}

class LoopCompiler {
  private readonly routine = new Routine(1);
  private readonly inner: number;
  private readonly counters: Local[];
  /** For each access, the address of the current row. `rowStart` sets them. */
  private readonly rows = new Map<string, Local>();
  private readonly rowStart: Code[] = [];
  private readonly values = new Map<string, Local>();

  constructor(
    private readonly loop: Loop,
    private readonly workspace: Workspace,
  ) {
    this.inner = loop.extents.length - 1;
    this.counters = loop.extents.map(() => this.routine.local(I32));
  }

  /** The function's argument is the address of the loop's parameters, which the buffers' addresses follow. */
  private parameter(index: number): Code {
    return i32.load(this.routine.parameters[0], 4 * index);
  }

  private addressOf(buffer: number): Code {
    return this.parameter(parametersOf(this.loop).length + buffer);
  }

  private lanesOf(buffer: number): Lanes {
    return this.loop.narrow[buffer] ? f32x4 : f64x2;
  }

  /** A value that is computed once for each row. */
  private perRow(key: string, type: number, value: () => Code): Code {
    if (!this.rows.has(key)) {
      const [code, local] = [value(), this.routine.local(type)];
      this.rows.set(key, local);
      this.rowStart.push(local.set(code));
    }
    return (this.rows.get(key) as Local).get;
  }

  private strideOf({ cursor }: Access): number {
    return this.loop.cursors[cursor].strides[this.inner];
  }

  private element(access: Access, at: Code): Code {
    const { buffer, cursor } = access;
    const [first, size] = [cursorParameter(this.loop, cursor), i32.of(this.lanesOf(buffer).bytes)];
    const row = this.perRow(`row ${buffer} ${cursor}`, I32, () => {
      const axes = range(this.inner).filter((axis) => this.loop.cursors[cursor].strides[axis] !== 0);
      const terms = axes.map((axis) => i32.mul(this.counters[axis].get, this.parameter(first + 1 + axis)));
      const position = terms.reduce((sum, term) => i32.add(sum, term), this.parameter(first));
      return i32.add(this.addressOf(buffer), i32.mul(position, size));
    });
    const stride = this.strideOf(access);
    if (stride === 0) return row;
    const step = () => i32.mul(this.parameter(first + 1 + this.inner), size);
    return i32.add(row, i32.mul(at, stride === 1 ? size : this.perRow(`step ${buffer} ${cursor}`, I32, step)));
  }

  private widened(buffer: number, value: Code): Code {
    return this.loop.narrow[buffer] ? f64x2.fromFloat32(value) : value;
  }

  private load(access: Access, { at, isSingle }: Elements): Code {
    const [lanes, address] = [this.lanesOf(access.buffer), this.element(access, at)];
    if (isSingle) return this.widened(access.buffer, lanes.loadSplat(address));
    if (this.strideOf(access) !== 1)
      return this.widened(access.buffer, loadPair(lanes, address, this.element(access, i32.add(at, i32.of(1)))));
    return lanes === f64x2 ? v128.load(address) : f64x2.fromFloat32(f64x2.loadFirst(address));
  }

  /** `wide` may be computed twice. */
  private store(access: Access, { at, isSingle }: Elements, wide: Code): Code {
    const [lanes, address] = [this.lanesOf(access.buffer), this.element(access, at)];
    const value = lanes === f64x2 ? wide : f64x2.toFloat32(wide);
    if (isSingle) return lanes.storeLane(address, value, 0);
    if (this.strideOf(access) === 1)
      return lanes === f64x2 ? v128.store(address, value) : f64x2.storeLane(address, value, 0);
    return [
      lanes.storeLane(address, value, 0),
      lanes.storeLane(this.element(access, i32.add(at, i32.of(1))), value, 1),
    ];
  }

  private read(operand: Operand): Code {
    return typeof operand === "number" ? v128.of(operand) : (this.values.get(operand) as Local).get;
  }

  private define(name: string, value: Code): Code {
    if (!this.values.has(name)) this.values.set(name, this.routine.local(V128));
    return (this.values.get(name) as Local).set(value);
  }

  private compute(source: string, a: Code, b: Code = a): Code {
    return vectorise(source, { a, b }, this.routine, this.workspace.tables);
  }

  private combine({ op }: Accumulator, total: Code, value: Code): Code {
    return this.compute(REDUCTIONS[op].combine("a", "b"), total, value);
  }

  private foldInMemory(accumulator: Accumulator, elements: Elements, value: Code): Code {
    return [
      this.define("cell", this.load(accumulator, elements)),
      this.store(accumulator, elements, this.combine(accumulator, this.read("cell"), value)),
    ];
  }

  /** `totals` has a register for each accumulator, if the innermost axis is reduced. */
  private iteration(elements: Elements, totals: readonly Local[]): Code {
    const statements = this.loop.statements.map((statement): Code => {
      if (statement.kind === "load") {
        const { name, buffer, cursor } = statement;
        if (this.strideOf(statement) !== 0) return this.define(name, this.load(statement, elements));
        const still = (): Code => this.load(statement, { at: [], isSingle: true });
        return this.define(name, this.perRow(`value ${buffer} ${cursor}`, V128, still));
      }
      const [a, b] = statement.args.map((operand) => this.read(operand));
      if (statement.kind === "map") return this.define(statement.name, this.compute(SOURCES[statement.op], a, b));
      if (statement.kind === "store") return this.store(statement, elements, a);
      if (statement.kind === "scatter") throw new RangeError("a scatter is not vectorised");
      const { name, buffer } = statement;
      const start = this.perRow(`table ${buffer}`, I32, () => this.addressOf(buffer));
      return this.define(
        name,
        f64x2.add(this.widened(buffer, lookUp(this.lanesOf(buffer), start, a)), f64x2.sub(a, a)),
      );
    });
    const folds = this.loop.accumulators.map((accumulator, i) =>
      totals[i]
        ? totals[i].set(this.combine(accumulator, totals[i].get, this.read(accumulator.value)))
        : this.foldInMemory(accumulator, elements, this.read(accumulator.value)),
    );
    return [statements, folds];
  }

  /** A reduction over the innermost axis runs in registers, and any other in memory. */
  private row(): Code {
    const { loop, routine, inner } = this;
    const [i, length] = [this.counters[inner], this.perRow("length", I32, () => this.parameter(inner))];
    const inRegisters = loop.reduced[inner] ? loop.accumulators : [];
    const totals = range(copiesOf(loop)).map(() => inRegisters.map(() => routine.local(V128)));
    const [first, ...others] = totals;
    const pass = (copies: readonly Local[][]): Code =>
      until(
        i,
        i32.sub(length, i32.of(2 * copies.length - 1)),
        i32.of(2 * copies.length),
        copies.map((own, copy) => this.iteration({ at: i32.add(i.get, i32.of(2 * copy)) }, own)),
      );
    const merge = (value: (at: number) => Code): Code =>
      inRegisters.map((own, at) => first[at].set(this.combine(own, first[at].get, value(at))));
    const last = { at: i.get, isSingle: true };
    return [
      totals.map((own) => inRegisters.map(({ op }, at) => own[at].set(v128.of(REDUCTIONS[op].start)))),
      i.set(i32.of(0)),
      others.length > 0 ? [pass(totals), others.map((own) => merge((at) => own[at].get))] : [],
      pass([first]),
      merge((at) => v128.swapHalves(first[at].get)),
      when(i32.less(i.get, length), this.iteration(last, first)),
      inRegisters.map((own, at) => this.foldInMemory(own, last, first[at].get)),
    ];
  }

  /** A reduction's results lie end to end, and are float64. */
  private clear({ op, buffer, cursor }: Accumulator): Code {
    const kept = range(this.inner + 1).filter((axis) => !this.loop.reduced[axis]);
    const count = kept.reduce((size: Code, axis) => i32.mul(size, this.parameter(axis)), i32.of(1));
    const offset = this.parameter(cursorParameter(this.loop, cursor));
    return this.routine.repeat(count, i32.of(1), (at) =>
      f64x2.storeLane(
        i32.add(this.addressOf(buffer), i32.mul(i32.add(offset, at), i32.of(f64x2.bytes))),
        v128.of(REDUCTIONS[op].start),
        0,
      ),
    );
  }

  compile(): Exported {
    const row = this.row();
    const nest = this.counters
      .slice(0, -1)
      .reduceRight(
        (body: Code, counter, axis) => [counter.set(i32.of(0)), until(counter, this.parameter(axis), i32.of(1), body)],
        [this.rowStart, row],
      );
    return this.routine.instantiate(
      [this.loop.accumulators.map((own) => this.clear(own)), nest],
      this.workspace.memory,
    );
  }
}

/** Axes stay in storage order. */
export const compileVectorLoop = (loop: Loop, workspace: Workspace): Exported =>
  new LoopCompiler(loop, workspace).compile();
