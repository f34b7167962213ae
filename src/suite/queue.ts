// Shares a suite's instances among machines, through BullMQ on Redis.

import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import type { Redis } from "ioredis";
import { InputError, messageOf } from "../errors.js";
import { checkOptions } from "../options.js";
import { expectFields, isString, optional } from "../validate.js";
import {
  checkPool,
  type Executor,
  type Outcome,
  POOL_OPTIONS,
  type PoolOptions,
  startPool,
  type Task,
} from "./pool.js";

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

/** A worker at fault is not the last to be asked. What no suite collects is forgotten after a day. */
const KEEPING = { attempts: 3, backoff: 1000, removeOnComplete: { age: 86_400 }, removeOnFail: { age: 86_400 } };

/** Redis quotes the arguments of a command that it does not know, and they may be the password. */
const withoutArguments = (error: unknown): string => messageOf(error).replace(/, with args.*/s, "");

/** The URL may hold a password, so no message has more of it than its host. */
async function connect(url: unknown): Promise<Redis> {
  if (typeof url !== "string" || !/^rediss?:\/\//.test(url) || !URL.canParse(url) || /\/\/.*[/?#].*@/.test(url))
    throw new InputError("the queue must be a URL such as redis://HOST:6379, with any password percent-encoded");
  const { Redis } = await import("ioredis");
  let redis: Redis | undefined;
  try {
    redis = new Redis(url, { maxRetriesPerRequest: null });
    await once(redis, "ready");
    // It reconnects by itself from here on.
    return redis.on("error", () => {});
  } catch (error) {
    redis?.disconnect();
    throw new InputError(`cannot use the queue at ${new URL(url).host}: ${withoutArguments(error)}`);
  }
}

/** An instance is put back whenever Redis does not have it, so a restart with no persistence loses nothing. */
export async function openQueue(url: string): Promise<Executor> {
  const [connection, { Queue }, closed] = [await connect(url), await import("bullmq"), new AbortController()];
  const queue = new Queue<Task, Outcome>(NAME, { connection }).on("error", () => {});
  const pending = new Set<string>();
  const look = async (task: Task): Promise<Outcome | undefined> => {
    const job = await queue.getJob(task.key);
    if (!job) await queue.add("instance", task, { jobId: task.key, ...KEEPING });
    if (!job?.finishedOn) return undefined;
    await job.remove();
    return job.returnvalue ?? { error: `no worker finished it: ${job.failedReason}` };
  };
  return {
    width: WINDOW,
    async run(task) {
      pending.add(task.key);
      for (let wait = FIRST_LOOK; !closed.signal.aborted; wait = Math.min(LAST_LOOK, wait * 1.5)) {
        const outcome = await look(task).catch((error) => {
          // Redis answers with an error while it loads its data. Any other answer will not change.
          if (error.name === "ReplyError" && !/^LOADING/.test(error.message))
            throw new InputError(`the queue refuses: ${withoutArguments(error)}`);
          // A lost connection is made again. Any other failure would be waited on for ever.
          if (error instanceof TypeError || error instanceof RangeError || error instanceof SyntaxError) throw error;
        });
        if (outcome && pending.delete(task.key)) return outcome;
        await setTimeout(wait);
      }
      return new Promise(() => {});
    },
    async close() {
      closed.abort();
      const withdrawn = Promise.allSettled([...pending].map((key) => queue.remove(key)));
      await Promise.race([withdrawn, setTimeout(LAST_LOOK, undefined, { ref: false })]);
      connection.disconnect();
    },
  };
}

/** Answers the instances on a queue. Those that it has when it stops go to other workers. */
export async function runWorker(options: WorkerOptions): Promise<void> {
  expectFields(options, "the argument of runWorker()", [
    "queue",
    "folder",
    ...POOL_OPTIONS,
    "backend",
    "device",
    "signal",
  ]);
  const { queue, folder, signal = new AbortController().signal } = options;
  optional("folder", folder, "a path", isString);
  checkOptions(options);
  checkPool(options);
  const [connection, { Worker }] = [await connect(queue), await import("bullmq")];
  try {
    const pool = await startPool(options);
    const answer = async ({ data }: { data: Task }): Promise<Outcome> => {
      // What it takes and cannot start is kept from the other machines, and the next instance is likely to be like this one.
      worker.concurrency = pool.widthFor(data);
      const outcome = await pool.run({ ...data, folder: folder ?? data.folder });
      if (!outcome.isFault) return outcome;
      // Failing is quick, and would otherwise take the whole queue from the workers that do not.
      await setTimeout(LAST_LOOK);
      throw new Error(outcome.error);
    };
    const worker = new Worker<Task, Outcome>(NAME, answer, {
      connection,
      concurrency: pool.widthFor(),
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
