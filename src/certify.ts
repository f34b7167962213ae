// A property in, a verdict out.

import { OutOfMemoryError } from "../kernels/device.js";
import type { DomainName } from "./domains/index.js";
import { InputError, NotFiniteError } from "./errors.js";
import { fetchModel, isRemote } from "./model/hub.js";
import { type LoadOptions, loadModel, Model, type ModelSource } from "./model/model.js";
import { RUN_OPTIONS, type RunOptions, resolveOptions } from "./options.js";
import { findBounds } from "./properties/bounds.js";
import { checkBounds, checkRobustness } from "./properties/check.js";
import { decideRobustness } from "./properties/robustness.js";
import { checkSafety } from "./properties/safety/check.js";
import { decideSafety } from "./properties/safety/index.js";
import type { SafetyProperty } from "./properties/safety/types.js";
import type { BaseResult, Property, ResultOf } from "./properties/types.js";
import { expectFields, expectOneOf } from "./properties/validate.js";
import { Job } from "./search/job.js";

export interface CertifyOptions<P extends Property = Property> extends RunOptions, LoadOptions {
  readonly model: Model | ModelSource;
  readonly property: P;
}

/** Gives what has been established so far, whenever it is called. */
type Findings = () => Pick<BaseResult, "verdict" | "reason" | "detail">;

interface Kind<P> {
  readonly check: (property: P) => void;
  /** It calls `begin` before any long work. */
  readonly decide: (
    model: Model,
    property: P,
    domain: DomainName | "auto",
    job: Job,
    begin: (findings: Findings) => void,
  ) => Promise<void>;
}

const KINDS: { readonly [K in Property["kind"]]: Kind<Extract<Property, { kind: K }>> } = {
  robustness: { check: checkRobustness, decide: decideRobustness },
  bounds: { check: checkBounds, decide: findBounds },
  safety: { check: checkSafety, decide: decideSafety },
};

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
  const kind = KINDS[
    expectOneOf(Object.keys(KINDS), "the property's kind", property?.kind) as P["kind"]
  ] as Kind<Property>;
  kind.check(property);
  const { device, domain, timeout, maxMemory, seed } = resolveOptions(options);
  signal?.throwIfAborted();
  if (source instanceof Model && source.isDisposed) throw new InputError("the model has been disposed");
  if (source instanceof Model && options.tokenizer)
    throw new InputError("a loaded model has its tokenizer; pass another to loadModel()");

  // A download happens once, so it does not count against the timeout.
  const local = isRemote(source) ? await fetchModel(source, options) : source;
  for (const scorer of Object.values((property as SafetyProperty).scorers ?? {})) {
    const own = (scorer as { model?: unknown }).model ?? scorer;
    if (isRemote(own)) await fetchModel(own, options);
  }
  signal?.throwIfAborted();
  const stop = new AbortController();
  const abort = (): void => stop.abort();
  const timer = setTimeout(abort, Math.min(timeout * 1000, LONGEST_TIMER));
  const deadline = performance.now() + timeout * 1000;
  signal?.addEventListener("abort", abort);
  let model: Model | undefined;
  let findings: Findings | undefined;
  let ending: Partial<ReturnType<Findings>> = {};
  try {
    model = local instanceof Model ? local : await loadModel(local, options);
    const job = new Job({ device, cache: model.cache, signal: stop.signal, deadline, maxMemory, seed, onProgress });
    await kind.decide(model, property, domain, job, (own) => {
      findings = own;
    });
  } catch (error) {
    signal?.throwIfAborted();
    if (!findings) throw error;
    if (stop.signal.aborted && error === stop.signal.reason)
      ending = { reason: "timeout", detail: `the time limit of ${timeout} s ran out` };
    else if (error instanceof OutOfMemoryError)
      ending = { reason: "memory", detail: `the model does not fit in memory: ${error.message}` };
    else if (error instanceof NotFiniteError) ending = { verdict: "unknown", reason: "numeric", detail: error.message };
    else throw error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
    if (model !== source) model?.dispose();
  }
  const result = {
    ...findings?.(),
    ...ending,
    backend: device.name,
    device: device.description,
    seconds: (performance.now() - start) / 1000,
  };
  // The round trip drops absent fields, so the result is exactly what --json prints.
  return JSON.parse(JSON.stringify(result));
}
