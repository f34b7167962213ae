// A property in, a verdict out.

import { CALL_OPTIONS, type CallOptions, withinLimits, withModel } from "./call.js";
import { type Data, type DataProperty, type DataResult, type Decider, decideData, singleOf } from "./dataset.js";
import type { DomainName } from "./domains/index.js";
import { InputError } from "./errors.js";
import type { Model } from "./model/model.js";
import { type RunOptions, resolveOptions } from "./options.js";
import { findBounds } from "./properties/bounds.js";
import { checkBounds, checkEdits, checkRobustness } from "./properties/check.js";
import { decideEdits, hasNoVariants, NO_VARIANTS } from "./properties/edits/index.js";
import type { EditsResult } from "./properties/edits/types.js";
import { decideRobustness } from "./properties/robustness.js";
import { checkSafety } from "./properties/safety/check.js";
import { decideSafety } from "./properties/safety/index.js";
import type { SafetyProperty } from "./properties/safety/types.js";
import type { BaseResult, Property, SingleResultOf } from "./properties/types.js";
import { checkVnnlib, decideVnnlib } from "./properties/vnnlib/index.js";
import { MOST_COPIES } from "./search/company.js";
import type { Job } from "./search/job.js";
import { expectFields, expectOneOf, expectThat } from "./validate.js";

export type ResultOf<P extends Property> = P extends Data ? DataResult : SingleResultOf<P>;

export interface CertifyOptions<P extends Property = Property> extends CallOptions {
  readonly property: P;
  /** For a data set: receives the result on the rows that had finished, before the call rejects with the signal's reason. */
  readonly onAbort?: (result: DataResult) => void;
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

/** One property on a loaded model, within the timeout. */
async function decide(model: Model, property: Property, options: RunOptions, start: number): Promise<BaseResult> {
  let findings: Findings | undefined;
  const { ending, error, ...ran } = await withinLimits(model, options, start, (job, domain) =>
    (KINDS[property.kind] as Kind<Property>).decide(model, property, domain, job, (own) => {
      findings = own;
    }),
  );
  if (!findings) throw error;
  const found = findings();
  const stopped = ending?.reason === "numeric" ? { verdict: "unknown", ...ending } : ending;
  // A witness stands, whatever cut short the search for a better one.
  return { ...found, ...(found.verdict !== "falsified" && stopped), ...ran } as BaseResult;
}

export function checkProperty(property: Property): void {
  const kind = expectOneOf(Object.keys(KINDS), "the property's kind", property?.kind) as Property["kind"];
  (KINDS[kind] as Kind<Property>).check(hasData(property) ? singleOf(property) : property);
}

const hasData = (property: Property): property is DataProperty =>
  (property.kind === "robustness" || property.kind === "edits") && (property as Partial<Data>).data !== undefined;

/**
 * Decides whether the model has the property. Rejects with `InputError` on bad input, and with the signal's reason
 * on an abort. A timeout or a lack of memory resolves, with what had been established by then.
 */
export async function certify<P extends Property | DataProperty>(options: CertifyOptions<P>): Promise<ResultOf<P>> {
  expectFields(options, "the argument of certify()", ["property", "onAbort", ...CALL_OPTIONS]);
  const { property, signal, onProgress = () => {}, onAbort = () => {} } = options;
  expectThat(typeof onAbort === "function", "onAbort", "a function", onAbort);
  checkProperty(property);
  return withModel(options, property as SafetyProperty, async ({ model, start, scorers, finished }) => {
    if (!hasData(property)) {
      const result = await decide(model, { ...property, ...(scorers && { scorers }) }, options, start);
      if (property.kind === "edits" && hasNoVariants(result as EditsResult)) throw new InputError(NO_VARIANTS);
      return result;
    }
    const { device, timeout } = await resolveOptions(options);
    const decideRow: Decider["decide"] = (row, report, most = timeout) =>
      decide(
        model,
        row,
        { ...options, timeout: Math.min(timeout, most), onProgress: report },
        performance.now(),
      ) as never;
    const width = device.processor === "gpu" ? MOST_COPIES : 1;
    return decideData(model, property, {
      decide: decideRow,
      onProgress,
      signal,
      onAbort: (result) => onAbort(finished(result)),
      width,
    });
  }) as Promise<ResultOf<P>>;
}
