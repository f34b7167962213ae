// The cpu backend: generated JavaScript loops, and GEMM from BLAS or the built-in one, on every core.

import { availableParallelism } from "node:os";
import { type Block, Device } from "../device.js";
import { OutOfMemoryError, UnavailableError } from "../errors.js";
import { flopsOf, type Gemm, splitGemm } from "../gemm.js";
import { type Loop, parametersOf, splitLoop } from "../loop.js";
import type { Values } from "../tensor.js";
import { chooseMultiplier, type Multiplier } from "./blas.js";
import { Board } from "./board.js";
import { builtinGemm } from "./builtin.js";
import { Crew } from "./crew.js";
import { printLoop } from "./print.js";
import { asFloat32, type Runner, runnerOf, type Work } from "./work.js";

/** Each thread takes about 15 MiB, and memory's bandwidth is used up well before this many. */
const MOST_THREADS = 32;

/** A part takes at least about 40 µs. There are several for each thread, so that one that starts late takes fewer. */
const [LEAST_FLOPS, LEAST_WORK, PARTS_EACH] = [1.5e6, 1e5, 4];

/** A product with one row waits on memory, and is this many times slower. */
const STREAMING = 10;

/** Parts come from halving, which is uneven. */
const UNEVEN = 1.3;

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

export class CpuDevice extends Device<Float64Array> {
  readonly name = "cpu";
  readonly gpus = 0;
  readonly description: string;
  readonly flops: number;
  readonly hasBlas: boolean;
  protected readonly poolLimit = 128 << 20;
  private readonly multiplier: Multiplier;
  private readonly crew: Crew;
  private readonly launches = new WeakMap<Loop | Gemm, Launch>();

  constructor(blas = process.env.ZONOCERT_BLAS, threads = threadsFrom(process.env.ZONOCERT_THREADS)) {
    super();
    this.multiplier = chooseMultiplier(blas);
    this.crew = new Crew(threads, blas);
    this.hasBlas = this.multiplier !== builtinGemm;
    this.description = this.multiplier.name;
    this.flops = this.multiplier.flops * threads ** 0.8;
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
      launch = { run: runnerOf(work, this.multiplier), parts, description };
      this.launches.set(kernel, launch);
    }
    if (launch.description) this.crew.share(launch.description, launch.parts, operands, launch.run);
    else for (let part = 0; part < launch.parts; part++) launch.run(part, operands);
  }

  /** A loop is compiled at its first launch, which spreads the cost over the segments. */
  runLoop(loop: Loop, operands: readonly Float64Array[]): void {
    this.launch(loop, operands, () => {
      const { size } = this.crew;
      const limit = Math.max(LEAST_WORK, loop.work / (PARTS_EACH * size));
      const parts = size > 1 && loop.work > 2 * LEAST_WORK ? splitLoop(loop, limit) : [loop];
      return { source: printLoop(loop), narrow: loop.narrow, parts: parts.map(parametersOf) };
    });
  }

  runGemm(gemm: Gemm, operands: readonly Float64Array[]): void {
    const { concurrently } = this.multiplier;
    const run = (): void =>
      this.launch(gemm, operands, () => {
        const [{ size }, flops] = [this.crew, flopsOf(gemm)];
        // Each piece of a matrix packs the other operand again, so matrices are cut no finer than they must be.
        const whole = Math.min(2 * gemm.m * gemm.n * gemm.k, flops / size);
        const limit =
          UNEVEN * Math.max(LEAST_FLOPS / (gemm.m === 1 ? STREAMING : 1), whole, flops / (PARTS_EACH * size));
        return { parts: size > 1 && concurrently ? splitGemm(gemm, limit) : [gemm] };
      });
    if (concurrently) concurrently(run);
    else run();
  }
}
