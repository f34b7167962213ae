// A machine's workers: a process for each GPU, or some on the CPU, each replaced when it dies or hangs.

import { availableParallelism } from "node:os";
import { range } from "../../kernels/shape.js";
import type { ResultOf } from "../certify.js";
import { InputError } from "../errors.js";
import type { RunOptions } from "../options.js";
import type { CaseProperty, CaseResult } from "../properties/chat/types.js";
import { MOST_COPIES } from "../search/company.js";
import { optionalCount } from "../validate.js";
import { canShare, Dispatcher } from "./dispatch.js";
import type { Entry } from "./entries.js";
import type { Hashes } from "./files.js";
import { type Hardware, Worker } from "./worker.js";

export interface Task {
  readonly key: string;
  readonly entry: Entry;
  /** What its relative paths start from. */
  readonly folder: string;
  readonly hashes: Hashes;
}

export interface Outcome {
  readonly result?: ResultOf<Exclude<Entry["property"], CaseProperty>> | CaseResult;
  readonly error?: string;
  /** Whether the error may be the worker's own, so that another could do better. */
  readonly isFault?: boolean;
  /** The most instances that its worker held at once while it ran, if it had company. */
  readonly stacked?: number;
  readonly machine?: string;
  readonly versions?: Readonly<Record<string, string>>;
}

/** Runs up to `width` tasks at once. Once it is closed, those that are running never settle. */
export interface Executor {
  readonly width: number;
  /** Why `auto` took the CPU on a machine with a GPU. */
  readonly fallback?: string;
  run(task: Task): Promise<Outcome>;
  close(): Promise<void>;
}

export interface Pool extends Executor {
  /** How many tasks like this one it would run at once. With none, how many of any kind. */
  widthFor(task?: Task): number;
}

export interface PoolOptions extends Pick<RunOptions, "backend" | "device"> {
  /** How many processes. The default is one for each GPU, or one on the CPU. */
  readonly workers?: number;
  /** How many instances of one model a process holds at once. The default is 16 with a GPU to itself, and otherwise 1. */
  readonly stack?: number;
}

export const POOL_OPTIONS = ["workers", "stack"];

const [MOST_WORKERS, MOST_STACKED] = [1024, 256];

export function checkPool({ workers, stack }: PoolOptions): void {
  optionalCount("workers", workers, MOST_WORKERS);
  optionalCount("stack", stack, MOST_STACKED);
}

/** Rejects with `InputError` if the backend cannot start. */
export async function startPool({ backend, device, workers: wanted, stack: asked }: PoolOptions): Promise<Pool> {
  const share = wanted ?? 1;
  const threads = share > 1 ? Math.max(1, Math.floor(availableParallelism() / share)) : undefined;
  const probe = new Worker({ backend, device });
  const first = await probe.start();
  if (first.kind !== "ready") {
    probe.close();
    throw new InputError(`${first.outcome.error}`);
  }
  const gpus = first.gpus === 0 ? [] : device === undefined ? range(first.gpus) : [device];
  const width = wanted ?? Math.max(1, gpus.length);
  // Each would otherwise plan to use all that is free on its device.
  const neighbours = Math.ceil(width / Math.max(1, gpus.length));
  const maxMemory = first.bytes / neighbours;
  const stack = asked ?? (gpus.length > 0 && neighbours === 1 ? MOST_COPIES : 1);
  const hardware = (i: number): Hardware => ({ backend: first.backend, device: gpus[i % gpus.length], maxMemory });
  if (width > 1) probe.close();
  const all = width > 1 ? range(width).map((i) => new Worker(hardware(i), threads)) : [probe];
  // A worker's instances must not take together what is another's, whose instances would not know of it.
  const dispatcher = new Dispatcher(all, stack, neighbours > 1 ? maxMemory / stack : undefined);
  return {
    width: width * stack,
    fallback: first.fallback,
    widthFor: (task) => (task && canShare(task) ? width * stack : width),
    run: (task) => dispatcher.run(task),
    async close() {
      for (const worker of all) worker.close();
    },
  };
}
