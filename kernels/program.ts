// A plan loaded on a device. It runs in short segments, so the event loop turns and a signal can stop it.

import { type Block, BYTES_PER_VALUE, capacityFor, type Device, type Replay } from "./device.js";
import { OutOfMemoryError } from "./errors.js";
import { split, workOf } from "./launch.js";
import type { Loop } from "./loop.js";
import type { Plan } from "./plan.js";
import { finishWithPauses } from "./task.js";
import type { Values } from "./tensor.js";

/** Loops index their buffers with 32-bit integers. */
const LARGEST_BUFFER = 2 ** 31 - 1;

/** How long a run goes between two pauses. */
export const SEGMENT_SECONDS = 0.04;

/** Bounds a segment of tiny launches, whose cost is their overhead. */
const LONGEST_SEGMENT = 2000;

export interface RunOptions {
  signal?: AbortSignal;
  /** Receives the share of the work that is done. */
  onProgress?: (fraction: number) => void;
  /** Called once its constants are uploaded and its kernels compiled. */
  onStart?: () => void;
  /** For a caller with no use for a result that is partly NaN: once one is seen, the run ends and all of it is NaN. */
  stopsAtNaN?: boolean;
}

interface Segment {
  readonly launches: (() => void)[];
  work: number;
  replay?: Replay;
  /** What its last launch writes. */
  written: Block;
}

/** The bytes that `plan` takes; with a device, only those that it does not hold yet. */
export function bytesOf(plan: Plan, device?: Device): number {
  const missing = plan.buffers.filter((buffer) => !device?.holds(buffer));
  return missing.reduce((bytes, { size }) => bytes + capacityFor(size) * BYTES_PER_VALUE, 0);
}

export function isAddressable(plan: Plan): boolean {
  const largest = plan.buffers.reduce((most, { size }) => Math.max(most, size), 0);
  return capacityFor(largest) * (plan.hasNarrow ? 2 : 1) <= LARGEST_BUFFER;
}

/** One run at a time: the buffers are its own. */
export class Program<Output extends string = string> {
  private readonly blocks: Block[] = [];
  private readonly segments: Segment[] = [];
  private readonly loops: Loop[] = [];
  private isWarm = false;

  constructor(
    readonly plan: Plan<Output>,
    readonly device: Device,
  ) {
    if (!isAddressable(plan)) throw new OutOfMemoryError("a tensor has more than 2^31 elements");
    try {
      for (const { values, ...buffer } of plan.buffers)
        this.blocks.push(values ? device.constant({ values, ...buffer }) : device.allocate(buffer.size));
    } catch (error) {
      this.dispose();
      throw error;
    }
    for (const step of plan.steps) {
      const blocks = step.buffers.map((buffer) => this.blocks[buffer]);
      for (const part of split(step, device.flops * SEGMENT_SECONDS)) {
        this.append(device.bind(part, blocks), workOf(part), this.blocks[step.writes[0]]);
        if (part.kind === "loop") this.loops.push(part.loop);
      }
    }
  }

  private append(launch: () => void, work: number, written: Block): void {
    const last = this.segments.at(-1);
    if (last && last.work + work <= this.device.flops * SEGMENT_SECONDS && last.launches.length < LONGEST_SEGMENT) {
      last.launches.push(launch);
      last.work += work;
      last.written = written;
    } else this.segments.push({ launches: [launch], work, written });
  }

  get work(): number {
    return this.segments.reduce((sum, { work }) => sum + work, 0);
  }

  async run(
    inputs: Record<string, Values>,
    { signal, onProgress, onStart, stopsAtNaN }: RunOptions = {},
  ): Promise<Record<Output, Float64Array>> {
    const { plan, device, blocks, segments } = this;
    if (!this.isWarm) {
      await finishWithPauses(device.fill(blocks), signal);
      await device.prepare(this.loops, signal);
    }
    onStart?.();
    for (const [name, buffer] of plan.inputs) {
      const { size } = plan.buffers[buffer];
      if (inputs[name]?.length !== size) throw new RangeError(`input ${name} must have ${size} values`);
      device.upload(blocks[buffer], inputs[name]);
    }
    const total = this.work;
    let done = 0;
    for (const segment of segments) {
      signal?.throwIfAborted();
      const launch = (): void => {
        for (const call of segment.launches) call();
      };
      // Recording costs more than one pass saves, and libraries set themselves up on a first call, outside it.
      if (this.isWarm) segment.replay ??= device.record(launch);
      if (segment.replay) segment.replay.run();
      else launch();
      await device.idle(signal);
      if (stopsAtNaN && Number.isNaN(device.download(segment.written, 1)[0]))
        return this.results((_, size) => new Float64Array(size).fill(Number.NaN));
      done += segment.work;
      onProgress?.(done / total);
    }
    this.isWarm = true;
    return this.results((block, size) => device.download(block, size));
  }

  private results(read: (block: Block, size: number) => Float64Array): Record<Output, Float64Array> {
    const { plan, blocks } = this;
    return Object.fromEntries(
      [...plan.outputs].map(([name, { buffer, size }]) => [name, read(blocks[buffer], size)]),
    ) as Record<Output, Float64Array>;
  }

  dispose(): void {
    for (const { replay } of this.segments.splice(0)) replay?.dispose();
    for (const block of this.blocks.splice(0)) this.device.disposeData(block);
  }
}
