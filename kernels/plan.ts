// Compiles a lazy expression to a list of kernel launches over a fixed set of buffers, so that its memory is
// known before anything runs.

import { fuse, type Group, isLeaf, squeeze } from "./fuse.js";
import { blockOf, flopsOf, type Gemm, planGemm, splitGemm } from "./gemm.js";
import { type Loop, lowerLoop, splitLoop } from "./loop.js";
import { type Narrowing, narrow } from "./narrow.js";
import { type Layout, range, rowMajor, sizeOf } from "./shape.js";
import { deduplicate } from "./simplify.js";
import type { Task } from "./task.js";
import { type Operation, type Source, Tensor, type Values } from "./tensor.js";

export type Kernel = { kind: "loop"; loop: Loop } | { kind: "gemm"; gemm: Gemm };

/** A launch. `buffers` lists all that it touches, and `writes` those that it fills. */
export type Step = Kernel & { readonly buffers: readonly number[]; readonly writes: readonly number[] };

export interface Buffer {
  /** In float64 values. */
  size: number;
  /** Set for constants and states, which programs on one device share. */
  readonly values?: Values;
  readonly isNarrow?: boolean;
}

export interface Plan<Output extends string = string> {
  readonly steps: readonly Step[];
  readonly buffers: readonly Buffer[];
  /** Whether any buffer may be read as float32, and so have twice the elements. */
  readonly hasNarrow: boolean;
  readonly inputs: ReadonlyMap<string, number>;
  readonly outputs: ReadonlyMap<Output, { buffer: number; size: number }>;
}

/** One scalar operation in a loop takes about as long as this many inside a GEMM. */
const LOOP_COST = 16;

/** The cost of a launch, in GEMM operations. */
export function workOf(kernel: Kernel): number {
  return kernel.kind === "gemm" ? flopsOf(kernel.gemm) : kernel.loop.work * LOOP_COST;
}

/** Parts that each take about `limit` work at most, so that a run can pause between them. */
export function split(kernel: Kernel, limit: number): Kernel[] {
  if (workOf(kernel) <= limit) return [kernel];
  if (kernel.kind === "gemm") return splitGemm(kernel.gemm, limit).map((gemm) => ({ kind: "gemm", gemm }));
  return splitLoop(kernel.loop, limit / LOOP_COST).map((loop) => ({ kind: "loop", loop }));
}

interface Launch {
  readonly group: Group;
  readonly kernel: Kernel;
  readonly operands: readonly Source[];
}

/** Copies `part` into the buffer of the group's one member. */
function copyInto(group: Group, part: Tensor, place: Partial<Layout>): Launch {
  const [whole] = group.members;
  const copy = { ...part.copy().source, isNarrow: whole.isNarrow };
  const own = { ...group, shape: squeeze(part.shape), members: [copy], stored: new Set([copy]) };
  const { loop, operands } = lowerLoop(own, place);
  return { group, kernel: { kind: "loop", loop }, operands: operands.map((x) => (x === copy ? whole : x)) };
}

function lowerJoin(group: Group): Launch[] {
  let end = 0;
  return group.members[0].args.map((part) => {
    end += sizeOf(part.shape);
    return copyInto(group, part, { offset: end - sizeOf(part.shape) });
  });
}

/** A symmetric product is computed in strips of about this many rows, from the diagonal on. Thinner ones run slower. */
const [STRIP_ROWS, MOST_STRIPS] = [96, 8];

function lowerProduct(group: Group, { labels, mirrors }: Extract<Operation, { kind: "contract" }>): Launch[] {
  const [source] = group.members;
  const result = new Tensor(source);
  const whole = { ...(planGemm(labels, [...source.args, result]) as Gemm), isNarrow: source.isNarrow };
  const [a, b] = source.args.map((arg) => arg.source);
  const launchOf = (gemm: Gemm): Launch => ({
    group,
    kernel: { kind: "gemm", gemm },
    operands: whole.swapped ? [b, a, source] : [a, b, source],
  });
  const { m, n, matrices, batch } = whole;
  const { leading } = matrices[2];
  const axes = [...(mirrors ?? "")].map((label) => labels[2].indexOf(label)).sort((x, y) => x - y);
  const isSquare =
    `${axes.map((axis) => [source.shape[axis], rowMajor(source.shape)[axis]])}` === `${[m, leading, n, 1]}`;
  const strips = isSquare && m === n ? Math.min(MOST_STRIPS, Math.ceil(n / STRIP_ROWS)) : 1;
  const edges = range(strips + 1).map((strip) => Math.floor((strip * m) / strips));
  const [extents, steps] = [batch.map(({ extent }) => extent), batch.map(({ strides }) => strides[2])];
  const products = range(strips).map((i) => blockOf(whole, edges[i], edges[i], edges[i + 1] - edges[i], n - edges[i]));
  const copies = range(strips - 1).map((i) => {
    const [top, bottom] = [edges[i + 1], edges[i + 2]];
    const above = result.view([...extents, bottom - top, top], [...steps, 1, leading], top);
    return copyInto(group, above, { strides: [...steps, leading, 1], offset: top * leading });
  });
  return [...products.map(launchOf), ...copies];
}

function lower(group: Group): Launch[] {
  const [{ operation }] = group.members;
  if (operation.kind === "join") return lowerJoin(group);
  if (operation.kind === "contract") return lowerProduct(group, operation);
  const { loop, operands } = lowerLoop(group);
  return [{ group, kernel: { kind: "loop", loop }, operands }];
}

export function* compile<Output extends string>(
  named: Record<Output, Tensor>,
  narrowing?: Narrowing,
): Task<Plan<Output>> {
  const names = Object.keys(named) as Output[];
  const given = names.map((name) => named[name].copy());
  const { results, sources } = yield* deduplicate(narrowing ? yield* narrow(given, narrowing) : given);
  const launches: Launch[] = [];
  for (const group of yield* fuse(results, sources)) {
    launches.push(...lower(group));
    yield;
  }

  const lastUse = new Map<Source, number>();
  for (const [i, { operands }] of launches.entries()) for (const operand of operands) lastUse.set(operand, i);
  for (const { source } of results) lastUse.set(source, launches.length);

  const buffers: Buffer[] = [];
  const inputs = new Map<string, number>();
  const assigned = new Map<Source, number>();
  const free = new Set<number>();
  const assign = (source: Source): number => {
    const { operation, isNarrow } = source;
    const size = Math.ceil(sizeOf(source.shape) / (isNarrow ? 2 : 1));
    if (operation.kind === "scatter") return place(source.args[0].source);
    if (operation.kind === "data") return buffers.push({ size, values: operation.values, isNarrow }) - 1;
    if (operation.kind === "input") {
      inputs.set(operation.name, buffers.length);
      return buffers.push({ size }) - 1;
    }
    // Of the free buffers within a factor of two, the nearest in size; the latest freed is likeliest to be in cache.
    let [best, waste] = [-1, 2];
    for (const candidate of free) {
      const ratio = Math.max(buffers[candidate].size / size, size / buffers[candidate].size);
      if (ratio <= waste) [best, waste] = [candidate, ratio];
    }
    if (best < 0) return buffers.push({ size }) - 1;
    free.delete(best);
    buffers[best].size = Math.max(buffers[best].size, size);
    return best;
  };

  const place = (source: Source): number => {
    if (!assigned.has(source)) assigned.set(source, assign(source));
    return assigned.get(source) as number;
  };
  const isTemporary = (source: Source): boolean => !isLeaf(source) && source.operation.kind !== "scatter";
  const steps = launches.map(({ group, kernel, operands }, i): Step => {
    const buffers = operands.map(place);
    for (const operand of operands) if (lastUse.get(operand) === i && isTemporary(operand)) free.add(place(operand));
    return { ...kernel, buffers, writes: [...group.stored].map(place) };
  });
  const outputs = results.map(
    ({ source }, i) => [names[i], { buffer: place(source), size: sizeOf(source.shape) }] as const,
  );
  return { steps, buffers, hasNarrow: narrowing !== undefined, inputs, outputs: new Map(outputs) };
}
