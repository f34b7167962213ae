// Shares a suite's instances among machines, through BullMQ on Redis.

import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import type { Redis } from "ioredis";
import { InputError, messageOf } from "../errors.js";
import { checkOptions } from "../options.js";
import { expectFields, isString, optional } from "../properties/validate.js";
import { checkPool, type Executor, type Outcome, type PoolOptions, startPool, type Task } from "./pool.js";

export interface WorkerOptions extends PoolOptions {
  /** A redis:// or rediss:// URL. */
  readonly queue: string;
  /** What a suite's relative paths start from on this machine. The default is the suite file's folder. */
  readonly folder?: string;
  /** It runs until this is aborted. */
  readonly signal?: AbortSignal;
}

/** The number is that of the tasks' format. */
const NAME = "zonocert-1";

/** How many of a suite's instances wait in Redis at once. */
const WINDOW = 512;

/** Milliseconds between looks at an instance: at first, and at most. */
const [FIRST_LOOK, LAST_LOOK] = [50, 1000];

/** A worker that is silent for this many milliseconds loses its instance to another, so many times. */
const [LOCK, MOST_LOSSES] = [8000, 5];

/** The URL may hold a password, so no message has more of it than its host. */
async function connect(url: unknown): Promise<Redis> {
  if (typeof url !== "string" || !/^rediss?:\/\//.test(url) || !URL.canParse(url))
    throw new InputError("the queue must be a URL such as redis://HOST:6379");
  const { Redis } = await import("ioredis");
  let redis: Redis | undefined;
  try {
    redis = new Redis(url, { maxRetriesPerRequest: null });
    await once(redis, "ready");
    // It reconnects by itself from here on.
    return redis.on("error", () => {});
  } catch (error) {
    redis?.disconnect();
    throw new InputError(`cannot use the queue at ${new URL(url).host}: ${messageOf(error)}`);
  }
}

/** An instance is put back whenever Redis does not have it, so a restart with no persistence loses nothing. */
export async function openQueue(url: string): Promise<Executor> {
  const [connection, { Queue }, closed] = [await connect(url), await import("bullmq"), new AbortController()];
  const queue = new Queue<Task, Outcome>(NAME, { connection }).on("error", () => {});
  const look = async (task: Task): Promise<Outcome | undefined> => {
    const job = await queue.getJob(task.key);
    if (!job) await queue.add("instance", task, { jobId: task.key });
    if (!job?.finishedOn) return undefined;
    await job.remove();
    return job.returnvalue ?? { error: `no worker finished it: ${job.failedReason}` };
  };
  return {
    width: WINDOW,
    async run(task) {
      for (let wait = FIRST_LOOK; !closed.signal.aborted; wait = Math.min(LAST_LOOK, wait * 1.5)) {
        const outcome = await look(task).catch((error) => {
          // Redis answers with an error while it loads its data. Any other answer will not change.
          if (error.name === "ReplyError" && !/^LOADING/.test(error.message))
            throw new InputError(`the queue refuses: ${error.message}`);
        });
        if (outcome) return outcome;
        await setTimeout(wait);
      }
      return new Promise(() => {});
    },
    async close() {
      closed.abort();
      connection.disconnect();
    },
  };
}

/** Answers the instances on a queue. Those that it has when it stops go to other workers. */
export async function runWorker(options: WorkerOptions): Promise<void> {
  expectFields(options, "the argument of runWorker()", ["queue", "folder", "workers", "backend", "device", "signal"]);
  const { queue, folder, signal = new AbortController().signal } = options;
  optional("folder", folder, "a path", isString);
  checkOptions(options);
  checkPool(options);
  const [connection, { Worker }] = [await connect(queue), await import("bullmq")];
  try {
    const pool = await startPool(options);
    const worker = new Worker<Task, Outcome>(NAME, ({ data }) => pool.run({ ...data, folder: folder ?? data.folder }), {
      connection,
      concurrency: pool.width,
      lockDuration: LOCK,
      stalledInterval: LOCK / 2,
      maxStalledCount: MOST_LOSSES,
    }).on("error", () => {});
    if (!signal.aborted) await once(signal, "abort");
    await pool.close();
    await worker.close(true);
  } finally {
    connection.disconnect();
  }
}
