// What every call on a model does around its own work: loading, the time limit, and the ways in which it can be cut short.

import { OutOfMemoryError } from "../kernels/errors.js";
import type { DomainName } from "./domains/index.js";
import { InputError, NumericError } from "./errors.js";
import { fetchModel, isRemote } from "./model/hub.js";
import { type LoadOptions, loadModel, Model, type ModelSource } from "./model/model.js";
import { RUN_OPTIONS, type RunOptions, resolveOptions } from "./options.js";
import type { Vocabulary } from "./properties/safety/types.js";
import type { BaseResult } from "./properties/types.js";
import { Job } from "./search/job.js";

export interface CallOptions extends RunOptions, LoadOptions {
  readonly model: Model | ModelSource;
}

export const CALL_OPTIONS = ["model", "tokenizer", ...RUN_OPTIONS];

/** A timer with a longer delay fires at once. */
export const LONGEST_TIMER = 2 ** 31 - 1;

export interface Ran extends Pick<BaseResult, "backend" | "device" | "seconds"> {
  /** What cut it short, if anything did, and the error that it came as. */
  readonly ending?: Pick<BaseResult, "reason" | "detail">;
  readonly error?: unknown;
}

/** Runs `work` until the timeout, counted from `start`. An abort and any other error reject. */
export async function withinLimits(
  model: Model,
  options: RunOptions,
  start: number,
  work: (job: Job, domain: DomainName | "auto") => Promise<void>,
): Promise<Ran> {
  const { signal, onProgress = () => {} } = options;
  const { domain, timeout, ...limits } = await resolveOptions(options);
  signal?.throwIfAborted();
  const [stop, deadline] = [new AbortController(), start + timeout * 1000];
  const abort = (): void => stop.abort();
  const timer = setTimeout(abort, Math.min(deadline - performance.now(), LONGEST_TIMER));
  // Node warns of more than ten listeners on the caller's signal, which many calls may share.
  const own = signal && AbortSignal.any([signal]);
  own?.addEventListener("abort", abort);
  const endingOf = (error: unknown): Ran["ending"] => {
    if (stop.signal.aborted && error === stop.signal.reason)
      return { reason: "timeout", detail: `the time limit of ${timeout} s ran out` };
    if (error instanceof OutOfMemoryError)
      return { reason: "memory", detail: `the model does not fit in memory: ${error.message}` };
    if (error instanceof NumericError) return { reason: "numeric", detail: error.message };
    throw error;
  };
  let stopped: Pick<Ran, "ending" | "error"> = {};
  try {
    await work(new Job({ ...limits, cache: model.cache, signal: stop.signal, deadline, onProgress }), domain);
  } catch (error) {
    signal?.throwIfAborted();
    stopped = { ending: endingOf(error), error };
  } finally {
    clearTimeout(timer);
    own?.removeEventListener("abort", abort);
  }
  const { name: backend, description: device } = limits.device;
  return { ...stopped, backend, device, seconds: (performance.now() - start) / 1000 };
}

/** Gives `work` the model, and the time at which the call counts as having begun. */
export async function withModel<T extends object>(
  options: CallOptions,
  { scorers = {} }: Vocabulary,
  work: (model: Model, start: number) => Promise<T>,
): Promise<T & { seconds: number }> {
  const { model: source, signal, tokenizer } = options;
  signal?.throwIfAborted();
  if (source instanceof Model && source.isDisposed) throw new InputError("the model has been disposed");
  if (source instanceof Model && tokenizer)
    throw new InputError("a loaded model has its tokenizer; pass another to loadModel()");
  await resolveOptions(options);
  // A download happens once, so it does not count against the timeout.
  for (const own of [
    source,
    ...Object.values(scorers).map((scorer) => (scorer as { model?: unknown }).model ?? scorer),
  ])
    if (isRemote(own)) await fetchModel(own, options);
  const start = performance.now();
  const model = source instanceof Model ? source : await loadModel(source, options);
  try {
    const result = await work(model, start);
    // The round trip drops absent fields, so the result is exactly what --json prints.
    return JSON.parse(JSON.stringify({ ...result, seconds: (performance.now() - start) / 1000 }));
  } finally {
    if (model !== source) model.dispose();
  }
}
