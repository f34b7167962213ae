// Lowers a fused group to a loop nest whose body is the same text for every target.
//
// Extents and strides are arguments, so one compiled loop serves every layer and every sentence length.

import type { Group } from "./fuse.js";
import { PRIMITIVES, type Reduction } from "./primitives.js";
import { type Layout, range, rowMajor, type Shape, sizeOf } from "./shape.js";
import type { Source } from "./tensor.js";

/** A position in a buffer, as an affine function of the loop counters. The body calls cursor i `p${i}`. */
export interface Cursor {
  readonly strides: Shape;
  readonly offset: number;
}

/** Value `value` is folded over the reduced axes into buffer `buffer`, at cursor `cursor`. */
export interface Accumulator {
  readonly op: Reduction;
  readonly value: string;
  readonly buffer: number;
  readonly cursor: number;
}

/** A statement that reads one element at a cursor. */
export interface Load {
  readonly statement: string;
  readonly cursor: number;
}

export interface Loop {
  readonly extents: Shape;
  readonly reduced: readonly boolean[];
  readonly cursors: readonly Cursor[];
  readonly loads: readonly Load[];
  /** The statements of one iteration, after its loads. Buffer i is `b${i}`. Each target gives `REAL` and `INDEX` a meaning. */
  readonly body: string;
  readonly accumulators: readonly Accumulator[];
  readonly buffers: number;
  /** Roughly the number of scalar operations. */
  readonly work: number;
}

export const printNumber = (value: number): string => {
  if (!Number.isFinite(value)) throw new RangeError(`a kernel's literal must be finite, not ${value}`);
  return value < 0 ? `(${value.toExponential()})` : value.toExponential();
};

/** Joins neighbouring axes that every cursor steps through as one. */
function coalesce(group: Group, cursors: readonly Cursor[]): Pick<Loop, "extents" | "reduced" | "cursors"> {
  const isReduced = (axis: number): boolean => (group.reduced & (1 << axis)) !== 0;
  const [extents, innermost]: number[][] = [[], []];
  group.shape.forEach((extent, axis) => {
    const continues =
      axis > 0 &&
      isReduced(axis) === isReduced(axis - 1) &&
      cursors.every(({ strides }) => strides[axis - 1] === strides[axis] * extent);
    if (continues) innermost.pop();
    extents.push(continues ? (extents.pop() as number) * extent : extent);
    innermost.push(axis);
  });
  if (extents.length === 0)
    return { extents: [1], reduced: [false], cursors: cursors.map(({ offset }) => ({ strides: [0], offset })) };
  return {
    extents,
    reduced: innermost.map(isReduced),
    cursors: cursors.map(({ strides, offset }) => ({ strides: innermost.map((axis) => strides[axis]), offset })),
  };
}

/** The loop for `group`, and the sources whose buffers it takes, in order. Results are stored from `offset` on. */
export function lowerLoop(group: Group, offset = 0): { loop: Loop; operands: Source[] } {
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

  const lines: string[] = [];
  const names = new Map<Source | string, string>();
  const loads: Load[] = [];
  const define = (key: Source | string, expression: string): string => {
    names.set(key, `v${names.size}`);
    return `REAL ${names.get(key)} = ${expression};`;
  };
  const read = (arg: Source["args"][number]): string => {
    const { operation } = arg.source;
    if (operation.kind === "literal") return printNumber(operation.value);
    const computed = names.get(arg.source);
    if (computed) return computed;
    const cursor = cursorOf(arg);
    const element = `b${bufferOf(arg.source)}[p${cursor}]`;
    if (!names.has(element)) loads.push({ statement: define(element, element), cursor });
    return names.get(element) as string;
  };

  const accumulators: Accumulator[] = [];
  for (const member of group.members) {
    const { operation, args, shape } = member;
    const layout = { shape, strides: rowMajor(shape), offset };
    if (operation.kind === "reduce") {
      const value = read(args[0]);
      accumulators.push({ op: operation.op, value, buffer: bufferOf(member), cursor: cursorOf(layout, args[0].shape) });
      continue;
    }
    if (operation.kind === "scatter") {
      lines.push(`b${bufferOf(member)}[INDEX(${read(args[1])})] = ${read(args[2])};`);
      continue;
    }
    const [a, b] = operation.kind === "map" ? args.map(read) : [`b${bufferOf(args[0].source)}`, read(args[1])];
    const expression = operation.kind === "map" ? PRIMITIVES[operation.op](a, b) : `${a}[INDEX(${b})] + (${b} - ${b})`;
    lines.push(define(member, expression));
    if (group.stored.has(member)) lines.push(`b${bufferOf(member)}[p${cursorOf(layout)}] = ${names.get(member)};`);
  }
  const work = sizeOf(group.shape) * (loads.length + lines.length);
  const loop = {
    ...coalesce(group, cursors),
    loads,
    body: lines.join("\n"),
    accumulators,
    buffers: operands.size,
    work,
  };
  return { loop, operands: [...operands.keys()] };
}

/** The integers that a compiled loop takes: the extents, then each cursor's offset and strides. */
export function parametersOf({ extents, cursors }: Loop): Int32Array {
  return Int32Array.from([...extents, ...cursors.flatMap(({ offset, strides }) => [offset, ...strides])]);
}

/** Where `parametersOf` puts a cursor's offset. Its strides follow. */
export function cursorParameter({ extents }: Loop, cursor: number): number {
  return extents.length + cursor * (extents.length + 1);
}

/** Cuts a loop along its outermost axis, unless that is reduced, into parts of about `limit` work at most. */
export function splitLoop(loop: Loop, limit: number): Loop[] {
  const [extent] = loop.extents;
  if (loop.work <= limit || loop.reduced[0]) return [loop];
  const length = Math.max(1, Math.floor((extent * limit) / loop.work));
  return range(Math.ceil(extent / length)).map((part) => {
    const [start, count] = [part * length, Math.min(length, extent - part * length)];
    const cursors = loop.cursors.map(({ strides, offset }) => ({ strides, offset: offset + start * strides[0] }));
    return { ...loop, extents: loop.extents.with(0, count), cursors, work: (loop.work * count) / extent };
  });
}
