// Gathers single requests into batches. Callers are written for one text each, and run side by side.

import { setImmediate } from "node:timers/promises";
import { DriftError } from "../errors.js";

/** One batch runs at a time, once every caller is waiting, so the batches do not depend on how long any takes. */
export class Batcher {
  /** What runs each queue that has items, by its number. */
  private readonly due = new Map<number, () => Promise<void>>();
  private count = 0;
  private running?: Promise<void>;

  /** `run` answers its items in order. Queues that are added earlier are served first. */
  queue<Item, Answer>(run: (items: Item[]) => Promise<Answer[]>): (item: Item) => Promise<Answer> {
    const waiting: { item: Item; resolve: (answer: Answer) => void; reject: (error: unknown) => void }[] = [];
    const flush = async (): Promise<void> => {
      const batch = waiting.splice(0);
      try {
        for (const [i, answer] of (await run(batch.map(({ item }) => item))).entries()) batch[i].resolve(answer);
      } catch (error) {
        for (const { reject } of batch) reject(error);
      }
    };
    const number = this.count++;
    return (item) =>
      new Promise((resolve, reject) => {
        waiting.push({ item, resolve, reject });
        this.due.set(number, flush);
        this.running ??= this.drain();
      });
  }

  private async drain(): Promise<void> {
    for (;;) {
      await setImmediate();
      const first = Math.min(...this.due.keys());
      const flush = this.due.get(first);
      if (!flush) break;
      this.due.delete(first);
      await flush();
    }
    this.running = undefined;
  }
}

/** As `Promise.all`, but a failure waits for the others, so that nothing still runs once the caller has moved on. */
export async function together<T>(tasks: readonly Promise<T>[]): Promise<T[]> {
  // A drift discredits earlier results, so no timeout beside it may hide it.
  for (const own of await Promise.allSettled(tasks))
    if (own.status === "rejected" && own.reason instanceof DriftError) throw own.reason;
  return Promise.all(tasks);
}

/** Waits for work that is another call's, but no longer than this one may. */
export async function settledOrAborted(promise: Promise<unknown>, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const end = (): void => {
      signal?.removeEventListener("abort", end);
      resolve();
    };
    signal?.addEventListener("abort", end);
    promise.then(end, end);
  });
  signal?.throwIfAborted();
}
