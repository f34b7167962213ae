// What every call on a model does around its own work: loading, the time limit, and the ways in which it can be cut short.

import { OutOfMemoryError } from "../kernels/errors.js";
import type { DomainName } from "./domains/index.js";
import { DriftError, InputError, NumericError } from "./errors.js";
import { fetchModel, isRemote, pinnedCommit } from "./model/hub.js";
import { type LoadOptions, loadModel, Model, type ModelSource } from "./model/model.js";
import { RUN_OPTIONS, type RunOptions, resolveOptions } from "./options.js";
import { modelAndLabel } from "./properties/safety/meanings.js";
import type { Scorer, Vocabulary } from "./properties/safety/types.js";
import type { BaseResult } from "./properties/types.js";
import { Job } from "./search/job.js";

export interface CallOptions extends RunOptions, LoadOptions {
  readonly model: Model | ModelSource;
}

export const CALL_OPTIONS = ["model", "tokenizer", ...RUN_OPTIONS];

/** A timer with a longer delay fires at once. */
export const LONGEST_TIMER = 2 ** 31 - 1;

export interface Ran extends Pick<BaseResult, "backend" | "device" | "fallback" | "seconds"> {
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
  const { domain, timeout, fallback, ...limits } = await resolveOptions(options);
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
  const attempt = (isAllFloat64 = limits.isAllFloat64): Promise<void> =>
    work(new Job({ ...limits, isAllFloat64, cache: model.cache, signal: stop.signal, deadline, onProgress }), domain);
  let stopped: Pick<Ran, "ending" | "error"> = {};
  try {
    await attempt().catch((error) => (error instanceof DriftError ? attempt(true) : Promise.reject(error)));
  } catch (error) {
    signal?.throwIfAborted();
    stopped = { ending: endingOf(error), error };
  } finally {
    clearTimeout(timer);
    own?.removeEventListener("abort", abort);
  }
  const { name: backend, description: device } = limits.device;
  return { ...stopped, backend, device, fallback, seconds: (performance.now() - start) / 1000 };
}

export interface Loaded {
  readonly model: Model;
  /** When the call counts as having begun. */
  readonly start: number;
  /** The caller's, with those on the Hub downloaded. */
  readonly scorers: Vocabulary["scorers"];
  /** A result as the caller gets it. */
  readonly finished: <T extends object>(result: T) => T & { seconds: number };
}

/** Gives `work` the model, and frees it afterwards unless it was given loaded. */
export async function withModel<T extends object>(
  options: CallOptions,
  { scorers: given }: Vocabulary,
  work: (loaded: Loaded) => Promise<T>,
): Promise<T & { seconds: number }> {
  const { model: source, signal, tokenizer, onProgress } = options;
  signal?.throwIfAborted();
  if (source instanceof Model && source.isDisposed) throw new InputError("the model has been disposed");
  if (source instanceof Model && tokenizer)
    throw new InputError("a loaded model has its tokenizer; pass another to loadModel()");
  await resolveOptions(options);
  // A download happens once, so it does not count against the timeout.
  const local = async (own: Model | ModelSource): Promise<Model | ModelSource> =>
    isRemote(own) ? (await fetchModel(own, options)).pinned : own;
  const commitOf = (own: unknown): string | undefined => (own instanceof Model ? own.files.commit : pinnedCommit(own));
  const scorers: Record<string, Scorer> = {};
  const commits: Record<string, string> = {};
  for (const [name, scorer] of Object.entries({ ...given })) {
    if (typeof scorer === "function") scorers[name] = scorer;
    else {
      const { model, label } = modelAndLabel(scorer);
      const pinned = await local(model);
      scorers[name] = { model: pinned, label };
      if (commitOf(pinned)) commits[name] = commitOf(pinned) as string;
    }
  }
  const [own, start] = [await local(source), performance.now()];
  const model = own instanceof Model ? own : await loadModel(own, { tokenizer, signal, onProgress });
  const origins = { commit: model.files.commit, scorerCommits: Object.keys(commits).length > 0 ? commits : undefined };
  // The round trip drops absent fields, so the result is exactly what --json prints.
  const finished: Loaded["finished"] = (result) =>
    JSON.parse(JSON.stringify({ ...result, ...origins, seconds: (performance.now() - start) / 1000 }));
  try {
    return finished(await work({ model, start, scorers: given && scorers, finished }));
  } finally {
    if (model !== source) model.dispose();
  }
}
