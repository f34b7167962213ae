// Compiles a lazy expression to a list of kernel launches over a fixed set of buffers, so that its memory is
// known before anything runs.

import { fuse, type Group, isLeaf, squeeze } from "./fuse.js";
import { flopsOf, type Gemm, planGemm, splitGemm } from "./gemm.js";
import { type Loop, lowerLoop, splitLoop } from "./loop.js";
import { sizeOf } from "./shape.js";
import { deduplicate } from "./simplify.js";
import type { Task } from "./task.js";
import { type Source, Tensor, type Values } from "./tensor.js";

export type Kernel = { kind: "loop"; loop: Loop } | { kind: "gemm"; gemm: Gemm };

/** A launch. `buffers` lists all that it touches, and `writes` those that it fills. */
export type Step = Kernel & { readonly buffers: readonly number[]; readonly writes: readonly number[] };

export interface Buffer {
  size: number;
  /** Set for constants and states, which programs on one device share. */
  readonly values?: Values;
}

export interface Plan<Output extends string = string> {
  readonly steps: readonly Step[];
  readonly buffers: readonly Buffer[];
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

/** One copy for each part, into its place. */
function lowerJoin(group: Group): Launch[] {
  const [whole] = group.members;
  let end = 0;
  return whole.args.map((part) => {
    const { source: copy } = part.copy();
    const own = { ...group, shape: squeeze(part.shape), members: [copy], stored: new Set([copy]) };
    const { loop, operands } = lowerLoop(own, end);
    end += sizeOf(part.shape);
    return { group, kernel: { kind: "loop", loop }, operands: operands.map((x) => (x === copy ? whole : x)) };
  });
}

function lower(group: Group): Launch | Launch[] {
  const [source] = group.members;
  if (source.operation.kind === "join") return lowerJoin(group);
  if (source.operation.kind !== "contract") {
    const { loop, operands } = lowerLoop(group);
    return { group, kernel: { kind: "loop", loop }, operands };
  }
  const gemm = planGemm(source.operation.labels, [...source.args, new Tensor(source)]) as Gemm;
  const [a, b] = source.args.map((arg) => arg.source);
  return { group, kernel: { kind: "gemm", gemm }, operands: gemm.swapped ? [b, a, source] : [a, b, source] };
}

export function* compile<Output extends string>(named: Record<Output, Tensor>): Task<Plan<Output>> {
  const names = Object.keys(named) as Output[];
  const { results, sources } = yield* deduplicate(names.map((name) => named[name].copy()));
  const launches: Launch[] = [];
  for (const group of yield* fuse(results, sources)) {
    launches.push(...[lower(group)].flat());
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
    const { operation } = source;
    const size = sizeOf(source.shape);
    if (operation.kind === "scatter") return place(source.args[0].source);
    if (operation.kind === "data") return buffers.push({ size, values: operation.values }) - 1;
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
  return { steps, buffers, inputs, outputs: new Map(outputs) };
}
