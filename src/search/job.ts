// Runs programs for one call: on its device, within its memory, until its signal.

import type { Constant, Device } from "../../kernels/device.js";
import { OutOfMemoryError } from "../../kernels/errors.js";
import type { Narrowing } from "../../kernels/narrow.js";
import { compile, type Plan } from "../../kernels/plan.js";
import { bytesOf, isAddressable, Program, type RunOptions } from "../../kernels/program.js";
import { finishWithPauses, type Task } from "../../kernels/task.js";
import type { Tensor, Values } from "../../kernels/tensor.js";
import type { ProgramCache } from "./cache.js";
import type { Request } from "./company.js";

export interface Progress {
  readonly stage: "download" | "prepare" | "bound" | "attack" | "branch" | "enumerate" | "expand" | "sample" | "suite";
  /** The share of this file, bound or attack that is done, from 0 to 1. */
  readonly fraction: number;
  /** The radius being tried. */
  readonly eps?: number;
  /** For a data set or a suite, how many rows are done. */
  readonly rows?: { readonly done: number; readonly total: number };
  /** For a suite, how many have each answer. */
  readonly counts?: Readonly<Record<string, number>>;
  /** For safety, the bounds so far on the formula's first P or E. */
  readonly probability?: { readonly lower: number; readonly upper: number };
  /** What a method has just been passed over for lack of. */
  readonly shortage?: "memory" | "timeout";
  /** In a radius search, what is known so far. */
  readonly radius?: { readonly certified: number; readonly falsified?: number };
}

/** Of idle programs, beside one that is being loaded. */
const MOST_IDLE_BYTES = 2 ** 29;

export interface JobOptions {
  readonly device: Device;
  /** Which products run in float32, if any. */
  readonly narrowing?: Narrowing;
  /** Whether plain evaluation must stay in float64 too. */
  readonly isAllFloat64?: boolean;
  readonly cache: ProgramCache;
  readonly signal: AbortSignal;
  /** When the signal will stop it at the latest, on the clock of `performance.now()`. */
  readonly deadline: number;
  readonly maxMemory: number;
  readonly seed: number;
  readonly onProgress: (progress: Progress) => void;
}

interface Running extends RunOptions {
  /** Its program is then freed at once, and so are the weights that no other holds. */
  readonly isLast?: boolean;
}

export const mebibytes = (bytes: number): string => `${Number((bytes / 2 ** 20).toPrecision(3))} MiB`;

const refusal = (plan: Plan, limit: string): Error =>
  new OutOfMemoryError(`it needs ${mebibytes(bytesOf(plan))}, and ${limit}`);

export class Job {
  /** `meter` counts the effort of what has run, here and in the jobs made by `with`. */
  constructor(
    readonly options: JobOptions,
    private readonly meter = { seconds: 0 },
  ) {}

  /** The same call, with another model's cache or another narrowing. */
  with(options: Pick<Partial<JobOptions>, "cache" | "narrowing">): Job {
    return new Job({ ...this.options, ...options }, this.meter);
  }

  /** The device's rough rate, for this job's products. */
  get flops(): number {
    return this.options.device.flopsIn(this.options.narrowing ? "float32" : "float64");
  }

  /** The seconds that its programs should have taken. Unlike a clock, it is the same in every run. */
  get effort(): number {
    return this.meter.seconds;
  }

  secondsLeft(): number {
    return (this.options.deadline - performance.now()) / 1000;
  }

  /** No program can have more bytes than this, even once all others are freed. */
  memoryLimit(): number {
    const { device, maxMemory } = this.options;
    return Math.min(maxMemory, device.availableBytes() + device.memory().numBytes);
  }

  /** `key` must determine what `trace` records. `notes`, which it may write to, are kept with the plan. */
  plan<Output extends string, Notes = unknown>(
    key: string,
    trace: () => Task<Record<Output, Tensor>>,
    notes?: Notes,
  ): Promise<Plan<Output> & Notes> {
    const { cache, signal, onProgress, narrowing } = this.options;
    const make = async (): Promise<Plan> => {
      onProgress({ stage: "prepare", fraction: 0 });
      const plan = await finishWithPauses(compile(await finishWithPauses(trace(), signal), narrowing), signal);
      return { ...plan, ...notes };
    };
    return cache.plans.obtain(`${narrowing} ${key}`, make, signal) as Promise<Plan<Output> & Notes>;
  }

  /** Throws `OutOfMemoryError` if the plan is past the limits, whatever is free. */
  expectRoom(plan: Plan): void {
    const { maxMemory } = this.options;
    if (bytesOf(plan) > maxMemory) throw refusal(plan, `the limit is ${mebibytes(maxMemory)}`);
    if (!isAddressable(plan)) throw refusal(plan, "one tensor has more than 2^31 elements");
  }

  /** Throws `OutOfMemoryError` before it allocates anything, if the plan does not fit. */
  private load(plan: Plan): Program {
    const { cache, device, maxMemory } = this.options;
    this.expectRoom(plan);
    const loaded = cache.take(plan, device);
    if (loaded) return loaded;
    const fits = (): boolean => bytesOf(plan, device) <= device.availableBytes();
    const spare = Math.min(MOST_IDLE_BYTES, maxMemory - bytesOf(plan));
    // The weights that it shares with the programs that make room for it stay where they are.
    const kept = plan.buffers.flatMap((buffer) => (device.holds(buffer) ? device.constant(buffer as Constant) : []));
    try {
      while (!(fits() && cache.idleBytes(device) <= spare) && cache.trim());
      if (!fits()) throw refusal(plan, `${mebibytes(device.availableBytes())} is free`);
      return new Program(plan, device);
    } finally {
      for (const block of kept) device.disposeData(block);
    }
  }

  /** Loads the plan for a later run, freeing idle programs as need be. Throws `OutOfMemoryError` if it does not fit. */
  makeRoom(plan: Plan): void {
    this.options.cache.giveBack(this.load(plan));
  }

  private async runAlone<Output extends string>(
    plan: Plan<Output>,
    inputs: Record<string, Values>,
    { isLast, ...options }: Running,
  ): Promise<Record<Output, Float64Array>> {
    const program = this.load(plan);
    try {
      return await program.run(inputs, options);
    } finally {
      if (isLast) program.dispose();
      else this.options.cache.giveBack(program);
    }
  }

  async run<Output extends string>(
    plan: Plan<Output>,
    inputs: Record<string, Values>,
    options: Omit<Running, "signal"> = {},
  ): Promise<Record<Output, Float64Array>> {
    const { cache, device, signal, maxMemory } = this.options;
    const company = cache.companyFor(plan, device);
    this.meter.seconds += company.work / this.flops;
    const run: Request["run"] = (stacked, all, stop) => this.runAlone(stacked, all, { signal: stop });
    const shared =
      options.isLast || bytesOf(plan) > maxMemory ? undefined : await company.join({ inputs, signal, run });
    if (shared) options.onProgress?.(1);
    return (shared as Record<Output, Float64Array> | undefined) ?? this.runAlone(plan, inputs, { ...options, signal });
  }
}
