// What the backends share: pooled float64 storage, and their two entries in the tfjs kernel registry.
//
// Kernels are looked up and called with their backend, never through the global tfjs engine, so an application's
// own active backend and tensors are untouched.

import { freemem, totalmem } from "node:os";
import { setImmediate } from "node:timers/promises";
import tf from "@tensorflow/tfjs-core";
import type { Gemm } from "./gemm.js";
import type { Kernel } from "./launch.js";
import type { Loop } from "./loop.js";
import type { Task } from "./task.js";
import type { Values } from "./tensor.js";

export const BACKENDS = ["cuda", "cpu", "tensorflow"] as const;

export type BackendName = (typeof BACKENDS)[number];

/** Of large products. All else is float64. */
export type Precision = "float64" | "float32";

/** A stretch of launches that will be repeated unchanged. */
export interface Replay {
  run(): void;
  dispose(): void;
}

/** A buffer on a device. It is the `dataId` of the tensors that the kernels take. */
export interface Block<Memory = unknown> {
  readonly memory: Memory;
  readonly capacity: number;
  references: number;
  /** For a constant that is held as float32. */
  readonly isNarrow?: boolean;
  /** A constant that has yet to be uploaded. */
  pending?: Values;
}

/** `size` is in float64 values. A state has a size and no values. */
export interface Constant {
  readonly values: Values;
  readonly size: number;
  readonly isNarrow?: boolean;
}

const KERNEL_NAMES = { loop: "FusedLoop", gemm: "StridedGemm" };

export const BYTES_PER_VALUE = Float64Array.BYTES_PER_ELEMENT;

/** Rounds up to one of 16 sizes an octave, so that freed buffers fit later requests. */
export function capacityFor(size: number): number {
  const grain = 2 ** Math.max(4, Math.floor(Math.log2(size)) - 4);
  return Math.ceil(size / grain) * grain;
}

/** The defaults are for a device that works in the host's memory, and has finished when a launch returns. */
export abstract class Device<Memory = unknown> extends tf.KernelBackend {
  abstract readonly name: BackendName;
  /** What does the work, for people. */
  abstract readonly description: string;
  /** How many GPUs the machine has, if this is one. */
  abstract readonly gpus: number;
  /** Its rough rate, in float64 GEMM operations a second. */
  abstract readonly flops: number;
  /** The bytes of freed buffers that it keeps for reuse. */
  protected abstract readonly poolLimit: number;

  private readonly pool = new Map<number, Memory[]>();
  /** The float64 copies, and the float32 ones. */
  private readonly constants = [0, 1].map(() => new WeakMap<Values, Block<Memory>>());
  private pooledBytes = 0;
  private liveBlocks = 0;
  private liveBytes = 0;

  protected abstract allocateMemory(capacity: number): Memory;
  protected abstract freeMemory(memory: Memory): void;
  abstract upload(block: Block<Memory>, values: Values): void;
  /** It does not wait for launches: those that write to `block` must have been followed by `idle`. */
  abstract download(block: Block<Memory>, size: number): Float64Array;
  abstract runLoop(loop: Loop, operands: readonly Memory[]): void;
  abstract runGemm(gemm: Gemm, operands: readonly Memory[]): void;

  /** The bytes that the system could still give. */
  protected systemBytes(): number {
    const resident = process.memoryUsage.rss();
    // macOS counts its file cache as used, so there `freemem` is far below what a process can get.
    const free = process.platform === "darwin" ? totalmem() * 0.75 - resident : freemem();
    // The system counts a buffer only once it is written to, which another call may be about to do.
    const promised = Math.max(0, this.liveBytes - resident);
    return Math.min(free, (process.constrainedMemory() || Number.POSITIVE_INFINITY) - resident) - promised;
  }

  /** Compiles ahead of the first launch. */
  async prepare(_loops: readonly Loop[], _signal?: AbortSignal): Promise<void> {}

  record(launch: () => void): Replay {
    return { run: launch, dispose: () => {} };
  }

  /** Its rough rate for products in `precision`. */
  flopsIn(_precision: Precision): number {
    return this.flops;
  }

  /**
   * Resolves when all that was launched before this call has finished, having let the event loop turn. An abort ends
   * the wait and not the work, which still comes before any later launch or upload.
   */
  idle(_signal?: AbortSignal): Promise<void> {
    return setImmediate();
  }

  get processor(): "cpu" | "gpu" {
    return this.gpus > 0 ? "gpu" : "cpu";
  }

  allocate(size: number): Block<Memory> {
    const capacity = capacityFor(size);
    let memory = this.pool.get(capacity)?.pop();
    if (memory !== undefined) this.pooledBytes -= capacity * BYTES_PER_VALUE;
    else {
      if (this.pooledBytes > 0 && capacity * BYTES_PER_VALUE > this.systemBytes() / 2) this.drain();
      memory = this.allocateMemory(capacity);
    }
    this.liveBlocks++;
    this.liveBytes += capacity * BYTES_PER_VALUE;
    return { memory, capacity, references: 1 };
  }

  holds({ values, isNarrow = false }: Partial<Constant>): boolean {
    return ((values && this.constants[Number(isNarrow)].get(values)?.references) ?? 0) > 0;
  }

  /** A reference to the device's one copy of `values`, which `fill` uploads. */
  constant({ values, size, isNarrow = false }: Constant): Block<Memory> {
    const known = this.constants[Number(isNarrow)].get(values);
    if (known?.references) {
      known.references++;
      return known;
    }
    const block = { ...this.allocate(size), isNarrow, pending: values.length > 0 ? values : undefined };
    this.constants[Number(isNarrow)].set(values, block);
    return block;
  }

  /** Uploads the constants among `blocks` that no program has needed yet. */
  *fill(blocks: readonly Block<Memory>[]): Task<void> {
    for (const block of blocks) {
      if (!block.pending) continue;
      this.upload(block, block.pending);
      block.pending = undefined;
      yield;
    }
  }

  override disposeData(dataId: object): boolean {
    const block = dataId as Block<Memory>;
    if (--block.references > 0) return false;
    const bytes = block.capacity * BYTES_PER_VALUE;
    this.liveBlocks--;
    this.liveBytes -= bytes;
    if (this.pooledBytes + bytes > this.poolLimit) this.freeMemory(block.memory);
    else {
      this.pooledBytes += bytes;
      if (!this.pool.get(block.capacity)?.push(block.memory)) this.pool.set(block.capacity, [block.memory]);
    }
    return true;
  }

  /** Frees the pool, and says whether it held anything. */
  protected drain(): boolean {
    const pooled = [...this.pool.values()].flat();
    this.pool.clear();
    this.pooledBytes = 0;
    for (const memory of pooled) this.freeMemory(memory);
    return pooled.length > 0;
  }

  availableBytes(): number {
    return this.systemBytes() + this.pooledBytes;
  }

  override numDataIds(): number {
    return this.liveBlocks;
  }

  override memory(): { unreliable: boolean; numBytes: number } {
    return { unreliable: false, numBytes: this.liveBytes };
  }

  /** A call that launches `kernel` on `blocks`. Kernels write into buffers that the plan has chosen. */
  bind(kernel: Kernel, blocks: readonly Block<Memory>[]): () => void {
    const backendName = `zonocert-${this.name}`;
    if (!tf.getKernel(KERNEL_NAMES[kernel.kind], backendName)) register(backendName);
    const { kernelFunc } = tf.getKernel(KERNEL_NAMES[kernel.kind], backendName);
    const tensors = blocks.map((block, i) => [i, { dataId: block, shape: [block.capacity], dtype: "float32" }]);
    const call = { backend: this, inputs: Object.fromEntries(tensors), attrs: kernel as unknown as tf.NamedAttrMap };
    return () => kernelFunc(call);
  }
}

function register(backendName: string): void {
  for (const kernelName of Object.values(KERNEL_NAMES)) {
    const kernelFunc: tf.KernelFunc = ({ backend, inputs, attrs }) => {
      const [device, kernel] = [backend as Device, attrs as unknown as Kernel];
      const tensors = Object.values(inputs) as tf.TensorInfo[];
      const operands = tensors.map(({ dataId }) => (dataId as Block).memory);
      if (kernel.kind === "loop") device.runLoop(kernel.loop, operands);
      else device.runGemm(kernel.gemm, operands);
      return tensors;
    };
    tf.registerKernel({ kernelName, backendName, kernelFunc });
  }
}
