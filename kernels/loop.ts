// Lowers a fused group to a loop nest, whose statements print as the same text for every target.
//
// Extents and strides are arguments, so one compiled loop serves every layer and every sentence length.

import type { Group } from "./fuse.js";
import { PRIMITIVES, type Primitive, type Reduction } from "./primitives.js";
import { type Layout, range, rowMajor, type Shape, sizeOf } from "./shape.js";
import type { Source } from "./tensor.js";

/** A position in a buffer, as an affine function of the loop counters. The body calls cursor i `p${i}`. */
export interface Cursor {
  readonly strides: Shape;
  readonly offset: number;
}

/** The name of a statement's result, or a literal. */
export type Operand = string | number;

/** Value `value` is folded over the reduced axes into buffer `buffer`, at cursor `cursor`. */
export interface Accumulator {
  readonly op: Reduction;
  readonly value: Operand;
  readonly buffer: number;
  readonly cursor: number;
}

/** A gather's argument is a position, and a scatter's are a position and a value. */
export type Statement =
  | { readonly kind: "load"; readonly name: string; readonly buffer: number; readonly cursor: number }
  | { readonly kind: "map"; readonly name: string; readonly op: Primitive; readonly args: readonly Operand[] }
  | { readonly kind: "gather"; readonly name: string; readonly buffer: number; readonly args: readonly Operand[] }
  | { readonly kind: "store"; readonly buffer: number; readonly cursor: number; readonly args: readonly Operand[] }
  | { readonly kind: "scatter"; readonly buffer: number; readonly args: readonly Operand[] };

export interface Loop {
  readonly extents: Shape;
  readonly reduced: readonly boolean[];
  readonly cursors: readonly Cursor[];
  /** One iteration. */
  readonly statements: readonly Statement[];
  readonly accumulators: readonly Accumulator[];
  /** For each of its buffers, whether that holds float32 values. */
  readonly narrow: readonly boolean[];
  /** Roughly the number of scalar operations. */
  readonly work: number;
}

export function printOperand(value: Operand): string {
  if (typeof value === "string") return value;
  if (!Number.isFinite(value)) throw new RangeError(`a kernel's literal must be finite, not ${value}`);
  return value < 0 ? `(${value.toExponential()})` : value.toExponential();
}

/** Buffer i is `b${i}`. A target gives its word for declaring a real, and its way to make an index of one. */
export function printStatement(statement: Statement, real: string, index: (value: string) => string): string {
  const [a, b] = statement.kind === "load" ? [] : statement.args.map(printOperand);
  switch (statement.kind) {
    case "load":
      return `${real} ${statement.name} = b${statement.buffer}[p${statement.cursor}];`;
    case "map":
      return `${real} ${statement.name} = ${PRIMITIVES[statement.op](a, b)};`;
    case "gather":
      // A computed position may be NaN, which C would make an index far outside the buffer.
      return `${real} ${statement.name} = b${statement.buffer}[${index(`(${a} > 0.0 ? ${a} : 0.0)`)}] + (${a} - ${a});`;
    case "store":
      return `b${statement.buffer}[p${statement.cursor}] = ${a};`;
    case "scatter":
      return `b${statement.buffer}[${index(a)}] = ${b};`;
  }
}

type Nest = Pick<Loop, "extents" | "reduced" | "cursors">;

/** Joins neighbouring axes that every cursor steps through as one. */
export function coalesce({ extents: given, reduced, cursors }: Nest): Nest {
  const [extents, innermost]: number[][] = [[], []];
  for (const [axis, extent] of given.entries()) {
    if (extent === 1) continue;
    const outer = innermost.at(-1);
    const continues =
      outer !== undefined &&
      reduced[axis] === reduced[outer] &&
      cursors.every(({ strides }) => strides[outer] === strides[axis] * extent);
    if (continues) innermost.pop();
    extents.push(continues ? (extents.pop() as number) * extent : extent);
    innermost.push(axis);
  }
  if (extents.length === 0)
    return { extents: [1], reduced: [false], cursors: cursors.map(({ offset }) => ({ strides: [0], offset })) };
  return {
    extents,
    reduced: innermost.map((axis) => reduced[axis]),
    cursors: cursors.map(({ strides, offset }) => ({ strides: innermost.map((axis) => strides[axis]), offset })),
  };
}

/** The loop for `group`, and the sources whose buffers it takes, in order. `place` says where it stores, if not in a whole buffer. */
export function lowerLoop(group: Group, place?: Partial<Layout>): { loop: Loop; operands: Source[] } {
  const operands = new Map<Source, number>();
  const bufferOf = (source: Source): number => {
    if (!operands.has(source)) operands.set(source, operands.size);
    return operands.get(source) as number;
  };
  const cursors: Cursor[] = [];
  const cursorIds = new Map<string, number>();
  const cursorOf = (layout: Layout, space = layout.shape): number => {
    const strides = range(space.length)
      .filter((axis) => space[axis] !== 1)
      .map((axis) => (layout.shape[axis] === 1 ? 0 : layout.strides[axis]));
    const key = `${layout.offset}:${strides}`;
    if (!cursorIds.has(key)) cursorIds.set(key, cursors.push({ strides, offset: layout.offset }) - 1);
    return cursorIds.get(key) as number;
  };

  const statements: Statement[] = [];
  const names = new Map<Source | string, string>();
  const define = (key: Source | string): string => names.set(key, `v${names.size}`).get(key) as string;
  const read = (arg: Source["args"][number]): Operand => {
    const { operation } = arg.source;
    if (operation.kind === "literal") return operation.value;
    const computed = names.get(arg.source);
    if (computed) return computed;
    const [cursor, buffer] = [cursorOf(arg), bufferOf(arg.source)];
    const element = `${buffer} ${cursor}`;
    if (!names.has(element)) statements.push({ kind: "load", name: define(element), buffer, cursor });
    return names.get(element) as string;
  };

  const accumulators: Accumulator[] = [];
  for (const member of group.members) {
    const { operation, args, shape } = member;
    const layout = { shape, strides: rowMajor(shape), offset: 0, ...place };
    const values = (operation.kind === "map" || operation.kind === "reduce" ? args : args.slice(1)).map(read);
    if (operation.kind === "reduce") {
      const cursor = cursorOf(layout, args[0].shape);
      accumulators.push({ op: operation.op, value: values[0], buffer: bufferOf(member), cursor });
    } else if (operation.kind === "scatter")
      statements.push({ kind: "scatter", buffer: bufferOf(member), args: values });
    else {
      const name = define(member);
      statements.push(
        operation.kind === "map"
          ? { kind: "map", name, op: operation.op, args: values }
          : { kind: "gather", name, buffer: bufferOf(args[0].source), args: values },
      );
      if (group.stored.has(member))
        statements.push({ kind: "store", buffer: bufferOf(member), cursor: cursorOf(layout), args: [name] });
    }
  }
  const sources = [...operands.keys()];
  const [narrow, work] = [sources.map(({ isNarrow = false }) => isNarrow), sizeOf(group.shape) * statements.length];
  const reduced = group.shape.map((_, axis) => (group.reduced & (1 << axis)) !== 0);
  return {
    loop: { ...coalesce({ extents: group.shape, reduced, cursors }), statements, accumulators, narrow, work },
    operands: sources,
  };
}

/** The integers that a compiled loop takes: the extents, then each cursor's offset and strides. */
export function parametersOf({ extents, cursors }: Loop): number[] {
  const parameters = [...extents];
  for (const { offset, strides } of cursors) parameters.push(offset, ...strides);
  return parameters;
}

/** Where `parametersOf` puts a cursor's offset. Its strides follow. */
export function cursorParameter({ extents }: Loop, cursor: number): number {
  return extents.length + cursor * (extents.length + 1);
}

/** Cuts a loop along its outermost axis that is not reduced, into equal parts of about `limit` work at most. */
export function splitLoop(loop: Loop, limit: number): Loop[] {
  const axis = loop.reduced.indexOf(false);
  if (loop.work <= limit || axis < 0) return [loop];
  const extent = loop.extents[axis];
  const parts = Math.min(extent, Math.ceil(loop.work / limit));
  const startOf = (part: number): number => Math.floor((part * extent) / parts);
  return range(parts).map((part) => {
    const [start, count] = [startOf(part), startOf(part + 1) - startOf(part)];
    const cursors = loop.cursors.map(({ strides, offset }) => ({ strides, offset: offset + start * strides[axis] }));
    return { ...loop, extents: loop.extents.with(axis, count), cursors, work: (loop.work * count) / extent };
  });
}
