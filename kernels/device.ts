// What the backends share: pooled float64 storage, and their two entries in the tfjs kernel registry.
//
// Kernels are looked up and called with their backend, never through the global tfjs engine, so an application's
// own active backend and tensors are untouched.

import tf from "@tensorflow/tfjs-core";
import type { Gemm } from "./gemm.js";
import type { Loop } from "./loop.js";
import type { Kernel } from "./plan.js";
import type { Task } from "./task.js";
import type { Values } from "./tensor.js";

export type BackendName = "cpu" | "cuda";

/** The device cannot hold what was asked of it. */
export class OutOfMemoryError extends Error {
  override name = "OutOfMemoryError";
}

/** A backend cannot start on this machine. The message says what is missing. */
export class UnavailableError extends Error {
  override name = "UnavailableError";
}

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
  /** A constant that has yet to be uploaded. */
  pending?: Values;
}

const KERNEL_NAMES = { loop: "FusedLoop", gemm: "StridedGemm" };

export const BYTES_PER_VALUE = Float64Array.BYTES_PER_ELEMENT;

/** Rounds up to one of 16 sizes an octave, so that freed buffers fit later requests. */
export function capacityFor(size: number): number {
  const grain = 2 ** Math.max(4, Math.floor(Math.log2(size)) - 4);
  return Math.ceil(size / grain) * grain;
}

export abstract class Device<Memory = unknown> extends tf.KernelBackend {
  abstract readonly name: BackendName;
  /** What does the work, for people. */
  abstract readonly description: string;
  /** How many GPUs the machine has, if this is one. */
  abstract readonly gpus: number;
  /** Its rough rate, in GEMM operations a second. */
  abstract readonly flops: number;
  /** The bytes of freed buffers that it keeps for reuse. */
  protected abstract readonly poolLimit: number;

  private readonly pool = new Map<number, Memory[]>();
  private readonly constants = new WeakMap<Values, Block<Memory>>();
  private pooledBytes = 0;
  private liveBlocks = 0;
  private liveBytes = 0;

  protected abstract allocateMemory(capacity: number): Memory;
  protected abstract freeMemory(memory: Memory): void;
  /** The bytes that the system could still give. */
  protected abstract systemBytes(): number;
  abstract upload(block: Block<Memory>, values: Values): void;
  abstract download(block: Block<Memory>, size: number): Float64Array;
  abstract runLoop(loop: Loop, operands: readonly Memory[]): void;
  abstract runGemm(gemm: Gemm, operands: readonly Memory[]): void;
  /** Compiles ahead of the first launch. */
  abstract prepare(loops: readonly Loop[], signal?: AbortSignal): Promise<void>;
  abstract record(launch: () => void): Replay;
  /** Resolves when all that was launched has finished, having let the event loop turn. */
  abstract idle(): Promise<void>;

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

  holds(values: Values): boolean {
    return (this.constants.get(values)?.references ?? 0) > 0;
  }

  /** A reference to the device's one copy of `values`, which `fill` uploads. A state has a size and no values. */
  constant(values: Values, size = values.length): Block<Memory> {
    const known = this.constants.get(values);
    if (known?.references) {
      known.references++;
      return known;
    }
    const block = this.allocate(size);
    if (values.length > 0) block.pending = values;
    this.constants.set(values, block);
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

  private drain(): void {
    for (const memory of [...this.pool.values()].flat()) this.freeMemory(memory);
    this.pool.clear();
    this.pooledBytes = 0;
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
