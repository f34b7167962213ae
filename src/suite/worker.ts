// One worker process as its parent sees it: started when it is needed, and stopped when it hangs or fails.

import { type ChildProcess, fork } from "node:child_process";
import type { BackendName } from "../../kernels/device.js";
import { LONGEST_TIMER } from "../call.js";
import { checkOptions, type RunOptions } from "../options.js";
import type { Outcome, Task } from "./pool.js";

export type Hardware = Pick<RunOptions, "backend" | "device" | "maxMemory">;

export interface Ready {
  readonly backend: BackendName;
  readonly fallback?: string;
  readonly gpus: number;
  readonly bytes: number;
}

/** To the process. `maxMemory` is for an instance that gives none. */
export interface Order extends Task, Pick<Hardware, "maxMemory"> {
  readonly id: number;
}

export interface Ending {
  readonly outcome: Outcome;
  /** Whether more time, more memory or a sound process might have given a better outcome. */
  readonly isHeldBack: boolean;
}

/** From the process, about one order. Its own start is number 0. */
export type Message = { readonly id: number } & (
  | ({ readonly kind: "ready" } & Ready)
  /** The timeout starts, for an instance or for a row of its data. */
  | { readonly kind: "begun" }
  | ({ readonly kind: "done" } & Ending)
);

type Last = Exclude<Message, { kind: "begun" }>;

/** Seconds for a process to start, or to fetch and load a model. */
const LOADING = 3600;

/** A process is taken to hang when it is past a timeout by this many seconds and this share. */
const [GRACE, GRACE_SHARE] = [5, 0.2];

/** How much of a dying process's last words is kept. */
const LAST_WORDS = 2000;

interface Wait {
  readonly timeout: number;
  readonly resolve: (message: Last) => void;
  timer?: NodeJS.Timeout;
}

export class Worker {
  private child?: ChildProcess;
  private started?: Promise<Last>;
  private readonly waits = new Map<number, Wait>();
  private orders = 0;
  private isClosed = false;

  constructor(
    private readonly hardware: Hardware,
    private readonly threads?: number,
  ) {}

  private allow(wait: Wait, seconds: number): void {
    clearTimeout(wait.timer);
    const hang = (): void => this.fail("the worker hung, and was stopped");
    wait.timer = setTimeout(hang, Math.min(seconds * 1000, LONGEST_TIMER));
  }

  /** The message that ends an order. A death or a hang is given as one. */
  private last(id: number, timeout = LOADING): Promise<Last> {
    return new Promise((resolve) => {
      const wait = { timeout, resolve };
      this.waits.set(id, wait);
      this.allow(wait, LOADING);
    });
  }

  private end(message: Last): void {
    const wait = this.waits.get(message.id);
    this.waits.delete(message.id);
    clearTimeout(wait?.timer);
    if (!this.isClosed) wait?.resolve(message);
  }

  /** Stops the process, which ends every order that it has. */
  private fail(error: string): void {
    this.child?.kill("SIGKILL");
    [this.child, this.started] = [undefined, undefined];
    for (const id of [...this.waits.keys()]) this.end({ id, kind: "done", outcome: { error }, isHeldBack: true });
  }

  private receive(message: Message): void {
    const wait = this.waits.get(message.id);
    if (message.kind !== "begun") this.end(message);
    else if (wait) this.allow(wait, wait.timeout * (1 + GRACE_SHARE) + GRACE);
    // A device that has failed stays so for the life of its process.
    if (message.kind === "done" && message.outcome.isFault) this.fail("the worker failed on another instance");
  }

  start(): Promise<Last> {
    const child = fork(new URL("./child.js", import.meta.url), [JSON.stringify(this.hardware)], {
      execArgv: [],
      stdio: ["ignore", "ignore", "pipe", "ipc"],
      env: {
        ...(this.threads && { ZONOCERT_THREADS: `${this.threads}`, OPENBLAS_NUM_THREADS: `${this.threads}` }),
        ...process.env,
      },
    });
    let words = "";
    child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      words = (words + text).slice(-LAST_WORDS);
    });
    // A process that has been stopped may still be heard from, and its successor's orders are not its own.
    const fail = (error: string): unknown => child === this.child && this.fail(error);
    child
      .on("message", (message: Message) => {
        if (message.kind === "done") words = "";
        if (child === this.child) this.receive(message);
      })
      .on("close", (status, signal) => fail(`the worker ended with ${signal ?? `status ${status}`}. ${words}`.trim()))
      .on("error", ({ message }) => fail(`the worker failed: ${message}`));
    [this.child, this.started] = [child, this.last(0)];
    return this.started;
  }

  /** It may be called again before it has settled. Once the worker is closed, it never settles. */
  async run(task: Task, maxMemory = this.hardware.maxMemory): Promise<Ending> {
    if (this.isClosed) return new Promise(() => {});
    if (this.child && !this.child.connected && this.waits.size === 0) this.fail("the worker ended");
    const started = this.started ?? this.start();
    const first = await started;
    if (first.kind === "done") return first;
    if (started !== this.started) return this.run(task, maxMemory);
    const order: Order = { ...task, id: ++this.orders, maxMemory };
    // If it cannot be sent, the process has died, and that is what is reported.
    this.child?.send(order, () => {});
    return (await this.last(order.id, checkOptions(task.entry).timeout)) as Ending;
  }

  close(): void {
    this.isClosed = true;
    this.fail("the worker was closed");
  }
}
