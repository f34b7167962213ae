// Compiles a lazy expression to a list of kernel launches over a fixed set of buffers, so that its memory is
// known before anything runs.

import { fuse, isLeaf } from "./fuse.js";
import { type Kernel, type Launch, lower } from "./launch.js";
import { type Narrowing, narrow } from "./narrow.js";
import { sizeOf } from "./shape.js";
import { deduplicate } from "./simplify.js";
import type { Task } from "./task.js";
import type { Source, Tensor, Values } from "./tensor.js";

/** A launch. `buffers` lists all that it touches, `sizes` the elements that each then holds, and `writes` those that it fills. */
export type Step = Kernel & Readonly<Record<"buffers" | "sizes" | "writes", readonly number[]>>;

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
    return {
      ...kernel,
      buffers,
      sizes: operands.map(({ shape }) => sizeOf(shape)),
      writes: [...group.stored].map(place),
    };
  });
  const outputs = results.map(
    ({ source }, i) => [names[i], { buffer: place(source), size: sizeOf(source.shape) }] as const,
  );
  return { steps, buffers, hasNarrow: narrowing !== undefined, inputs, outputs: new Map(outputs) };
}
