// A property in, a verdict out.

import { OutOfMemoryError } from "../kernels/errors.js";
import { type Data, type DataProperty, type DataResult, decideData, singleOf } from "./dataset.js";
import type { DomainName } from "./domains/index.js";
import { InputError, NumericError } from "./errors.js";
import { fetchModel, isRemote } from "./model/hub.js";
import { type LoadOptions, loadModel, Model, type ModelSource } from "./model/model.js";
import { RUN_OPTIONS, type RunOptions, resolveOptions } from "./options.js";
import { findBounds } from "./properties/bounds.js";
import { checkBounds, checkEdits, checkRobustness } from "./properties/check.js";
import { decideEdits } from "./properties/edits/index.js";
import { decideRobustness } from "./properties/robustness.js";
import { checkSafety } from "./properties/safety/check.js";
import { decideSafety } from "./properties/safety/index.js";
import type { SafetyProperty } from "./properties/safety/types.js";
import type { BaseResult, Property, SingleResultOf } from "./properties/types.js";
import { expectFields, expectOneOf } from "./properties/validate.js";
import { checkVnnlib, decideVnnlib } from "./properties/vnnlib/index.js";
import { Job } from "./search/job.js";

export type ResultOf<P extends Property> = P extends Data ? DataResult : SingleResultOf<P>;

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
  edits: { check: checkEdits, decide: decideEdits },
  safety: { check: checkSafety, decide: decideSafety },
  vnnlib: { check: checkVnnlib, decide: decideVnnlib },
};

/** A timer with a longer delay fires at once. */
const LONGEST_TIMER = 2 ** 31 - 1;

/** One property on a loaded model, within the timeout. */
async function decide(model: Model, property: Property, options: RunOptions, start: number): Promise<BaseResult> {
  const { signal, onProgress = () => {} } = options;
  const { domain, timeout, ...limits } = await resolveOptions(options);
  signal?.throwIfAborted();
  const [stop, deadline] = [new AbortController(), start + timeout * 1000];
  const abort = (): void => stop.abort();
  const timer = setTimeout(abort, Math.min(deadline - performance.now(), LONGEST_TIMER));
  signal?.addEventListener("abort", abort);
  let findings: Findings | undefined;
  let ending: Partial<ReturnType<Findings>> = {};
  try {
    const job = new Job({ ...limits, cache: model.cache, signal: stop.signal, deadline, onProgress });
    await (KINDS[property.kind] as Kind<Property>).decide(model, property, domain, job, (own) => {
      findings = own;
    });
  } catch (error) {
    signal?.throwIfAborted();
    if (!findings) throw error;
    if (stop.signal.aborted && error === stop.signal.reason)
      ending = { reason: "timeout", detail: `the time limit of ${timeout} s ran out` };
    else if (error instanceof OutOfMemoryError)
      ending = { reason: "memory", detail: `the model does not fit in memory: ${error.message}` };
    else if (error instanceof NumericError) ending = { verdict: "unknown", reason: "numeric", detail: error.message };
    else throw error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  const found = findings?.();
  const { device } = limits;
  const ran = { backend: device.name, device: device.description, seconds: (performance.now() - start) / 1000 };
  // A witness stands, whatever cut short the search for a better one.
  return { ...found, ...(found?.verdict !== "falsified" && ending), ...ran } as BaseResult;
}

export function checkProperty(property: Property): void {
  const kind = expectOneOf(Object.keys(KINDS), "the property's kind", property?.kind) as Property["kind"];
  (KINDS[kind] as Kind<Property>).check(hasData(property) ? singleOf(property) : property);
}

async function check(options: CertifyOptions): Promise<void> {
  expectFields(options, "the argument of certify()", ["model", "property", "tokenizer", ...RUN_OPTIONS]);
  const { model, property, signal, tokenizer } = options;
  checkProperty(property);
  await resolveOptions(options);
  signal?.throwIfAborted();
  if (model instanceof Model && model.isDisposed) throw new InputError("the model has been disposed");
  if (model instanceof Model && tokenizer)
    throw new InputError("a loaded model has its tokenizer; pass another to loadModel()");
}

const hasData = (property: Property): property is DataProperty =>
  (property.kind === "robustness" || property.kind === "edits") && (property as Partial<Data>).data !== undefined;

/**
 * Decides whether the model has the property. Rejects with `InputError` on bad input, and with the signal's reason
 * on an abort. A timeout or a lack of memory resolves, with what had been established by then.
 */
export async function certify<P extends Property | DataProperty>(options: CertifyOptions<P>): Promise<ResultOf<P>> {
  await check(options);
  const { model: source, property, onProgress = () => {} } = options;
  // A download happens once, so it does not count against the timeout.
  const scorers = Object.values((property as SafetyProperty).scorers ?? {});
  for (const own of [source, ...scorers.map((scorer) => (scorer as { model?: unknown }).model ?? scorer)])
    if (isRemote(own)) await fetchModel(own, options);
  const start = performance.now();
  const model = source instanceof Model ? source : await loadModel(source, options);
  try {
    const decideRow: Parameters<typeof decideData>[2] = (row, report) =>
      decide(model, row, { ...options, onProgress: report }, performance.now()) as never;
    const result = await (hasData(property)
      ? decideData(model, property, decideRow, onProgress)
      : decide(model, property, options, start));
    // The round trip drops absent fields, so the result is exactly what --json prints.
    return JSON.parse(JSON.stringify({ ...result, seconds: (performance.now() - start) / 1000 }));
  } finally {
    if (model !== source) model.dispose();
  }
}
