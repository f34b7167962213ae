// Plain bounds on any tensor of a model.

import type { DomainName } from "../domains/index.js";
import type { Model } from "../model/model.js";
import type { Job } from "../search/job.js";
import { type Margins, readLastLayer } from "./claims/claim.js";
import { allFinite, Instance, NOT_FINITE } from "./instance.js";
import { Ladder } from "./ladder.js";
import { openFindings, subjectOf } from "./subject.js";
import type { BoundsProperty, BoundsResult, Draft } from "./types.js";

/** Every method runs, and their boxes are intersected. The findings are updated in place, as for robustness. */
export async function findBounds(
  model: Model,
  property: BoundsProperty,
  domain: DomainName | "auto",
  job: Job,
  begin: (findings: () => Draft<BoundsResult>) => void,
): Promise<void> {
  const { eps, output } = property;
  const subject = await subjectOf(model, property);
  const findings: Draft<BoundsResult> = { kind: "bounds", ...openFindings(subject, domain), eps };
  begin(() => findings);

  const instance = await Instance.of(model, subject, { tensor: output }, job);
  const { name, outputShape, root, builder, input } = instance.network;
  const nominal = await instance.values(instance.around.centre);
  if (!allFinite([nominal])) {
    Object.assign(findings, NOT_FINITE);
    return;
  }
  Object.assign(findings, { output: name, shape: outputShape, nominal: [...nominal] });
  // A layer that widens its input, as to a vocabulary, would need a far larger ellipsoid than any before it.
  const margins = (): Margins => (root.width > input.width && readLastLayer(builder, root, (rows) => rows)) || { root };
  const ladder = new Ladder(instance, { key: "bounds", margins }, domain);
  for (const { method } of ladder.climb()) {
    const onProgress = (fraction: number): void => job.options.onProgress({ stage: "bound", fraction, eps });
    const box = await ladder.bound(method, eps, { onProgress, stopsAtNaN: true });
    if (!box) continue;
    findings.lower = Array.from(box.lower, (value, i) => Math.max(value, findings.lower?.[i] ?? value));
    findings.upper = Array.from(box.upper, (value, i) => Math.min(value, findings.upper?.[i] ?? value));
    Object.assign(findings, { verdict: "certified", domain: method.domain });
  }
  if (findings.verdict === "unknown" || ladder.shortage)
    Object.assign(findings, ladder.explain("no finite bounds were found at this radius"));
}
