// A property in, a verdict out.

import { OutOfMemoryError } from "../kernels/device.js";
import { InputError } from "./errors.js";
import { fetchModel, isRemote } from "./model/hub.js";
import { type LoadOptions, loadModel, Model, type ModelSource } from "./model/model.js";
import { RUN_OPTIONS, type RunOptions, resolveOptions } from "./options.js";
import { findBounds } from "./properties/bounds.js";
import { checkBounds, checkRobustness } from "./properties/check.js";
import { decideRobustness } from "./properties/robustness.js";
import type { BaseResult, Draft, Property, ResultOf } from "./properties/types.js";
import { expectFields, expectOneOf } from "./properties/validate.js";
import { Job } from "./search/job.js";

export interface CertifyOptions<P extends Property = Property> extends RunOptions, LoadOptions {
  readonly model: Model | ModelSource;
  readonly property: P;
}

/** A timer with a longer delay fires at once. */
const LONGEST_TIMER = 2 ** 31 - 1;

/**
 * Decides whether the model has the property. Rejects with `InputError` on bad input, and with the signal's reason
 * on an abort. A timeout or a lack of memory resolves, with what had been established by then.
 */
export async function certify<P extends Property>(options: CertifyOptions<P>): Promise<ResultOf<P>> {
  const start = performance.now();
  expectFields(options, "the argument of certify()", ["model", "property", "tokenizer", ...RUN_OPTIONS]);
  const { model: source, property, signal, onProgress = () => {} } = options;
  expectOneOf(["robustness", "bounds"], "the property's kind", property?.kind);
  if (property.kind === "bounds") checkBounds(property);
  else checkRobustness(property);
  const { device, domain, timeout, maxMemory, seed } = resolveOptions(options);
  signal?.throwIfAborted();
  if (source instanceof Model && source.isDisposed) throw new InputError("the model has been disposed");
  if (source instanceof Model && options.tokenizer)
    throw new InputError("a loaded model has its tokenizer; pass another to loadModel()");

  // A download happens once, so it does not count against the timeout.
  const local = isRemote(source) ? await fetchModel(source, options) : source;
  signal?.throwIfAborted();
  const stop = new AbortController();
  const abort = (): void => stop.abort();
  const timer = setTimeout(abort, Math.min(timeout * 1000, LONGEST_TIMER));
  const deadline = performance.now() + timeout * 1000;
  signal?.addEventListener("abort", abort);
  let model: Model | undefined;
  let findings: Draft<BaseResult> | undefined;
  try {
    model = local instanceof Model ? local : await loadModel(local, options);
    const job = new Job({ device, cache: model.cache, signal: stop.signal, deadline, maxMemory, seed, onProgress });
    const begin = (first: Draft<BaseResult>): void => {
      findings = first;
    };
    if (property.kind === "bounds") await findBounds(model, property, domain, job, begin);
    else await decideRobustness(model, property, domain, job, begin);
  } catch (error) {
    signal?.throwIfAborted();
    const isTimeout = stop.signal.aborted && error === stop.signal.reason;
    if (!findings || !(isTimeout || error instanceof OutOfMemoryError)) throw error;
    findings.reason = isTimeout ? "timeout" : "memory";
    findings.detail = isTimeout
      ? `the time limit of ${timeout} s ran out`
      : `the model does not fit in memory: ${(error as Error).message}`;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
    if (model !== source) model?.dispose();
  }
  const result = {
    ...findings,
    backend: device.name,
    device: device.description,
    seconds: (performance.now() - start) / 1000,
  };
  // The round trip drops absent fields, so the result is exactly what --json prints.
  return JSON.parse(JSON.stringify(result));
}
