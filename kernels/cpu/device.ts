// The cpu backend: generated WebAssembly loops, and GEMM from BLAS or the built-in one, on every core.

import { availableParallelism } from "node:os";
import { type Block, Device } from "../device.js";
import { OutOfMemoryError, UnavailableError } from "../errors.js";
import type { Gemm } from "../gemm.js";
import { type Loop, parametersOf } from "../loop.js";
import type { Values } from "../tensor.js";
import { Arena } from "./arena.js";
import { chooseMultiplier, type Multiplier } from "./blas.js";
import { Board } from "./board.js";
import { Crew } from "./crew.js";
import { divideGemm, divideLoop } from "./divide.js";
import { asFloat32, Kernels, type Runner, SCRATCH_BYTES, type Work } from "./work.js";

/** Each thread takes about 15 MiB, and memory's bandwidth is used up well before this many. */
const MOST_THREADS = 32;

function threadsFrom(given: string | undefined): number {
  if (!given) return Math.min(availableParallelism(), MOST_THREADS);
  if (!/^[1-9]\d{0,2}$/.test(given)) throw new UnavailableError(`ZONOCERT_THREADS is ${given}, and not from 1 to 999`);
  return Number(given);
}

interface Launch {
  readonly run: Runner;
  readonly parts: number;
  /** Its work as JSON, if it is shared. */
  readonly description?: Buffer;
}

/** Every device of the process shares them. */
let shared: { arena: Arena; kernels: Kernels } | undefined;

function share(arena = new Arena()): NonNullable<typeof shared> {
  return { arena, kernels: new Kernels(arena.workspace(SCRATCH_BYTES)) };
}

export class CpuDevice extends Device<Float64Array> {
  readonly name = "cpu";
  readonly gpus = 0;
  readonly description: string;
  readonly flops: number;
  readonly hasBlas: boolean;
  protected readonly poolLimit = 128 << 20;
  private readonly arena: Arena;
  private readonly kernels: Kernels;
  private readonly multiplier: Multiplier;
  private readonly crew: Crew;
  private readonly launches = new WeakMap<Loop | Gemm, Launch>();

  constructor(blas = process.env.ZONOCERT_BLAS, threads = threadsFrom(process.env.ZONOCERT_THREADS)) {
    super();
    shared ??= share();
    this.arena = shared.arena;
    this.kernels = shared.kernels;
    this.multiplier = chooseMultiplier(blas, this.kernels.workspace);
    this.crew = new Crew(threads, this.multiplier.path, this.arena);
    this.hasBlas = this.multiplier.path !== undefined;
    this.description = this.multiplier.name;
    this.flops = this.multiplier.flops * threads ** 0.8;
  }

  protected allocateMemory(capacity: number): Float64Array {
    try {
      return this.arena.allocate(capacity) ?? new Float64Array(capacity);
    } catch (cause) {
      throw new OutOfMemoryError(`the system refused a buffer of ${capacity} values`, { cause });
    }
  }

  protected freeMemory(memory: Float64Array): void {
    this.arena.release(memory);
  }

  upload({ memory, isNarrow }: Block<Float64Array>, values: Values): void {
    (isNarrow ? asFloat32(memory) : memory).set(values);
  }

  download({ memory }: Block<Float64Array>, size: number): Float64Array {
    return memory.slice(0, size);
  }

  /** How a launch is cut does not depend on which threads are ready, so neither does its rounding. */
  private launch(kernel: Loop | Gemm, operands: readonly Float64Array[], cut: () => Work): void {
    let launch = this.launches.get(kernel);
    if (!launch) {
      const work = cut();
      const { length: parts } = work.parts;
      const text = parts > 1 && Buffer.from(JSON.stringify(work));
      const description = text && Board.fits(text, operands.length) ? text : undefined;
      launch = { run: this.kernels.runnerOf(work, this.multiplier), parts, description };
      this.launches.set(kernel, launch);
    }
    if (launch.description) this.crew.share(launch.description, launch.parts, operands, launch.run);
    else for (let part = 0; part < launch.parts; part++) launch.run(part, operands);
  }

  /** A loop is compiled at its first launch, which spreads the cost over the segments. */
  runLoop(loop: Loop, operands: readonly Float64Array[]): void {
    this.launch(loop, operands, () => {
      const parts = divideLoop(loop, this.crew.size);
      return { loop: parts[0], parts: parts.map(parametersOf) };
    });
  }

  runGemm(gemm: Gemm, operands: readonly Float64Array[]): void {
    const { concurrently } = this.multiplier;
    const run = (): void =>
      this.launch(gemm, operands, () => ({ parts: divideGemm(gemm, concurrently ? this.crew.size : 1) }));
    if (concurrently) concurrently(run);
    else run();
  }
}
