// The cpu backend: generated JavaScript loops, and GEMM from BLAS or the built-in one.

import { freemem, totalmem } from "node:os";
import { setImmediate } from "node:timers/promises";
import { type Block, Device, OutOfMemoryError, type Replay, UnavailableError } from "../device.js";
import { batchOffsets, type Gemm } from "../gemm.js";
import { type Loop, parametersOf } from "../loop.js";
import type { Values } from "../tensor.js";
import { loadBlas, type Multiplier } from "./blas.js";
import { builtinGemm } from "./builtin.js";
import { type CompiledLoop, compileLoop } from "./print.js";

/** `choice` is a library's path, `none`, or nothing for the system's library. */
function chooseMultiplier(choice: string | undefined): Multiplier {
  if (choice === "none") return builtinGemm;
  const blas = loadBlas(choice);
  if (choice && !blas) throw new UnavailableError(`ZONOCERT_BLAS is ${choice}, which is not a CBLAS library`);
  return blas ?? builtinGemm;
}

export class CpuDevice extends Device<Float64Array> {
  readonly name = "cpu";
  readonly gpus = 0;
  readonly description: string;
  readonly flops: number;
  readonly hasBlas: boolean;
  protected readonly poolLimit = 128 << 20;
  private readonly multiplier: Multiplier;
  private readonly loops = new WeakMap<Loop, { run: CompiledLoop; parameters: Int32Array }>();

  constructor(blas = process.env.ZONOCERT_BLAS) {
    super();
    this.multiplier = chooseMultiplier(blas);
    this.hasBlas = this.multiplier !== builtinGemm;
    this.description = this.multiplier.name;
    this.flops = this.multiplier.flops;
  }

  protected allocateMemory(capacity: number): Float64Array {
    try {
      return new Float64Array(capacity);
    } catch (cause) {
      throw new OutOfMemoryError(`the system refused a buffer of ${capacity} values`, { cause });
    }
  }

  /** The garbage collector frees it. */
  protected freeMemory(): void {}

  protected systemBytes(): number {
    const resident = process.memoryUsage.rss();
    // macOS counts its file cache as used, so there `freemem` is far below what a process can get.
    const free = process.platform === "darwin" ? totalmem() * 0.75 - resident : freemem();
    // The system counts a buffer only once it is written to, which another call may be about to do.
    const promised = Math.max(0, this.memory().numBytes - resident);
    return Math.min(free, (process.constrainedMemory() || Number.POSITIVE_INFINITY) - resident) - promised;
  }

  upload({ memory }: Block<Float64Array>, values: Values): void {
    memory.set(values);
  }

  download({ memory }: Block<Float64Array>, size: number): Float64Array {
    return memory.slice(0, size);
  }

  runLoop(loop: Loop, operands: readonly Float64Array[]): void {
    let compiled = this.loops.get(loop);
    if (!compiled) {
      compiled = { run: compileLoop(loop), parameters: parametersOf(loop) };
      this.loops.set(loop, compiled);
    }
    compiled.run(operands, compiled.parameters);
  }

  runGemm(gemm: Gemm, operands: readonly Float64Array[]): void {
    for (const offsets of batchOffsets(gemm.matrices, gemm.batch)) this.multiplier.multiply(gemm, operands, offsets);
  }

  /** A loop is compiled at its first launch, which spreads the cost over the segments. */
  async prepare(): Promise<void> {}

  record(launch: () => void): Replay {
    return { run: launch, dispose: () => {} };
  }

  idle(): Promise<void> {
    return setImmediate();
  }
}
