// Long work on the host, written once and run either straight through or with pauses for the event loop.

import { setImmediate } from "node:timers/promises";

/** It yields wherever it may pause. */
export type Task<T> = Generator<void, T, void>;

const SLICE_MILLISECONDS = 20;

export function finish<T>(task: Task<T>): T {
  for (;;) {
    const step = task.next();
    if (step.done) return step.value;
  }
}

export async function finishWithPauses<T>(task: Task<T>, signal?: AbortSignal): Promise<T> {
  for (;;) {
    signal?.throwIfAborted();
    for (const end = performance.now() + SLICE_MILLISECONDS; performance.now() < end; ) {
      const step = task.next();
      if (step.done) return step.value;
    }
    await setImmediate();
  }
}

/** For loops whose steps are too short to pause after each. */
export const isPausePoint = (step: number): boolean => step % 256 === 0;
