// A machine's workers: a process for each GPU, or some on the CPU, each replaced when it dies or hangs.

import { type ChildProcess, fork } from "node:child_process";
import { availableParallelism } from "node:os";
import type { BackendName } from "../../kernels/device.js";
import { range } from "../../kernels/shape.js";
import { LONGEST_TIMER } from "../call.js";
import type { ResultOf } from "../certify.js";
import { InputError } from "../errors.js";
import { checkOptions, type RunOptions } from "../options.js";
import type { CaseProperty, CaseResult } from "../properties/chat/types.js";
import { optionalCount } from "../validate.js";
import type { Entry } from "./entries.js";
import type { Hashes } from "./files.js";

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

export type Hardware = Pick<RunOptions, "backend" | "device" | "maxMemory">;

export interface PoolOptions extends Pick<RunOptions, "backend" | "device"> {
  /** How many processes. The default is one for each GPU, or one on the CPU. */
  readonly workers?: number;
}

export type Message =
  | {
      readonly kind: "ready";
      readonly backend: BackendName;
      readonly fallback?: string;
      readonly gpus: number;
      readonly bytes: number;
    }
  /** The timeout starts, for an instance or for a row of its data. */
  | { readonly kind: "begun" }
  | { readonly kind: "done"; readonly outcome: Outcome };

const MOST_WORKERS = 1024;

/** Seconds for a process to start, or to fetch and load a model. */
const LOADING = 3600;

/** A process is taken to hang when it is past its timeout by this many seconds and this share. */
const [GRACE, GRACE_SHARE] = [5, 0.2];

/** How much of a dying process's last words is kept. */
const LAST_WORDS = 2000;

class Worker {
  private child?: ChildProcess;
  private isClosed = false;

  constructor(
    private readonly hardware: Hardware,
    private readonly threads?: number,
  ) {}

  /** The next message that ends a wait. A death or a hang is given as one. */
  private next(child: ChildProcess, timeout = LOADING): Promise<Exclude<Message, { kind: "begun" }>> {
    return new Promise((resolve) => {
      let [words, timer]: [string, NodeJS.Timeout?] = [""];
      const end = (message: Exclude<Message, { kind: "begun" }>): void => {
        clearTimeout(timer);
        child.off("message", onMessage).off("close", onClose).off("error", onError).stderr?.off("data", onWords);
        if (!this.isClosed) resolve(message);
      };
      const fail = (error: string): void => {
        this.stop();
        end({ kind: "done", outcome: { error } });
      };
      const wait = (seconds: number): void => {
        clearTimeout(timer);
        timer = setTimeout(fail, Math.min(seconds * 1000, LONGEST_TIMER), "the worker hung, and was stopped");
      };
      const onWords = (text: string): void => {
        words = (words + text).slice(-LAST_WORDS);
      };
      const onMessage = (message: Message): void =>
        message.kind === "begun" ? wait(timeout * (1 + GRACE_SHARE) + GRACE) : end(message);
      const onClose = (status: number, signal: string): void =>
        fail(`the worker ended with ${signal ?? `status ${status}`}. ${words}`.trim());
      const onError = ({ message }: Error): void => fail(`the worker failed: ${message}`);
      child.on("message", onMessage).on("close", onClose).on("error", onError).stderr?.on("data", onWords);
      wait(LOADING);
    });
  }

  start(): Promise<Message> {
    const child = fork(new URL("./child.js", import.meta.url), [JSON.stringify(this.hardware)], {
      execArgv: [],
      stdio: ["ignore", "ignore", "pipe", "ipc"],
      env: {
        ...(this.threads && { ZONOCERT_THREADS: `${this.threads}`, OPENBLAS_NUM_THREADS: `${this.threads}` }),
        ...process.env,
      },
    });
    child.stderr?.setEncoding("utf8");
    this.child = child;
    return this.next(child);
  }

  async run(task: Task): Promise<Outcome> {
    if (this.isClosed) return new Promise(() => {});
    let message = this.child?.connected ? undefined : await this.start();
    if (message?.kind !== "done") {
      const child = this.child as ChildProcess;
      // If it cannot be sent, the process has died, and that is what is reported.
      child.send(task, () => {});
      message = await this.next(child, checkOptions(task.entry).timeout);
    }
    const { outcome } = message as { outcome: Outcome };
    // A device that has failed stays so for the life of its process.
    if (outcome.isFault) this.stop();
    return outcome;
  }

  private stop(): void {
    this.child?.kill("SIGKILL");
    this.child = undefined;
  }

  close(): void {
    this.isClosed = true;
    this.stop();
  }
}

export function checkPool({ workers }: PoolOptions): void {
  optionalCount("workers", workers, MOST_WORKERS);
}

/** Rejects with `InputError` if the backend cannot start. */
export async function startPool({ backend, device, workers: wanted }: PoolOptions): Promise<Executor> {
  const share = wanted ?? 1;
  const threads = share > 1 ? Math.max(1, Math.floor(availableParallelism() / share)) : undefined;
  const probe = new Worker({ backend, device });
  const first = await probe.start();
  if (first.kind !== "ready") {
    probe.close();
    throw new InputError(`${(first as { outcome: Outcome }).outcome.error}`);
  }
  const gpus = first.gpus === 0 ? [] : device === undefined ? range(first.gpus) : [device];
  const width = wanted ?? Math.max(1, gpus.length);
  // Each would otherwise plan to use all that is free on its device.
  const maxMemory = first.bytes / Math.ceil(width / Math.max(1, gpus.length));
  const hardware = (i: number): Hardware => ({ backend: first.backend, device: gpus[i % gpus.length], maxMemory });
  if (width > 1) probe.close();
  const all = width > 1 ? range(width).map((i) => new Worker(hardware(i), threads)) : [probe];
  const idle = [...all];
  return {
    width,
    fallback: first.fallback,
    async run(task) {
      const worker = idle.pop() as Worker;
      return worker.run(task).finally(() => idle.push(worker));
    },
    async close() {
      for (const worker of all) worker.close();
    },
  };
}
