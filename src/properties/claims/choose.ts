// Picks what to keep: what the property asks for, or else what fits the model.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { expectLanguageModel, expectOnePass } from "../../model/language.js";
import { endIds, isGenerative, isMultiLabel, labelsOf, type Model, portFor } from "../../model/model.js";
import type { View } from "../../model/network.js";
import type { Job } from "../../search/job.js";
import { Instance, NOT_FINITE } from "../instance.js";
import type { Subject } from "../subject.js";
import type { Keeping } from "../types.js";
import type { Claim } from "./claim.js";
import { classClaim, highest, labelIndex } from "./classes.js";
import { constraintClaim, labelsClaim, rangeClaim } from "./linear.js";

type Asked = Keeping & { readonly output?: string };

export interface Question {
  readonly instance: Instance;
  /** What the instance computes, and the generated tokens that were put after the input for that. */
  readonly view: View;
  readonly appended: readonly number[];
  /** The network's values at the centre. */
  readonly nominal: Float64Array;
  /** Absent if those are not finite. */
  readonly claim?: Claim;
}

/** What a result says of the unperturbed input. */
export const nominalFindings = ({ claim, nominal }: Question): object =>
  claim
    ? { ...claim.statement, scores: claim.outcome(nominal).scores, margin: { nominal: claim.least(claim.at(nominal)) } }
    : NOT_FINITE;

async function questionOf(asked: Omit<Question, "nominal">, make: (nominal: Float64Array) => Claim): Promise<Question> {
  const nominal = await asked.instance.values(asked.instance.around.centre);
  return { ...asked, nominal, claim: nominal.every(Number.isFinite) ? make(nominal) : undefined };
}

/** Decodes greedily, then claims that with those tokens appended, each of them still has the highest logit. */
async function continuationQuestion(
  model: Model,
  subject: Subject,
  { continuation = 1, label, output }: Asked,
  job: Job,
): Promise<Question> {
  const { tokenizer } = model;
  const nameOf = (id: number): string | undefined => tokenizer?.decode([id]);
  const ends = endIds(model);
  const ids: number[] = [];
  for (;;) {
    const rows = range(ids.length + 1).map((step) => subject.last() + step);
    const longer = await subject.followedBy(ids);
    const view = { tensor: output, rows, isOrdinal: true };
    const instance = await Instance.of(model, longer, view, job);
    const { root, table } = instance.network;
    if (ids.length === 0 && table && output === undefined && !portFor(model, "decoder ids"))
      await expectLanguageModel(model, subject, instance.network, job);
    const question = await questionOf({ instance, view, appended: [...ids] }, (nominal) => {
      const { width } = root;
      ids.push(
        label === undefined
          ? highest(nominal.subarray(-width))
          : labelIndex(label, (id) => tokenizer?.token(id), width),
      );
      return classClaim(instance.network, [...ids], nameOf, {
        kind: "tokens",
        ids: [...ids],
        text: tokenizer?.decode(ids),
      });
    });
    if (question.claim && ids.length < continuation && !ends.includes(ids[ids.length - 1])) continue;
    await expectOnePass(model, subject, question.appended, output, job);
    return question;
  }
}

export async function chooseQuestion(model: Model, subject: Subject, property: Asked, job: Job): Promise<Question> {
  const { label, constraints, range: ends, output: tensor } = property;
  const isLinear = constraints !== undefined || ends !== undefined || property.threshold !== undefined;
  if (property.continuation !== undefined || (!isLinear && isGenerative(model)))
    return continuationQuestion(model, subject, property, job);

  const view = {
    tensor,
    rows: isGenerative(model) ? [subject.last()] : undefined,
    isOrdinal: !(isLinear || isMultiLabel(model)),
  };
  const instance = await Instance.of(model, subject, view, job);
  const { network } = instance;
  const { rows, width } = network.root;
  const described = `"${network.name}" has shape [${network.outputShape}]`;
  if (rows !== 1)
    throw new InputError(`${described}, but robustness needs one row of scores; the bounds command takes any tensor`);
  const names = tensor === undefined ? labelsOf(model.files) : {};
  const nameOf = (i: number): string | undefined => names[i];
  const chosen = label === undefined ? undefined : labelIndex(label, nameOf, width);
  return questionOf({ instance, view, appended: [] }, (nominal) => {
    if (constraints) return constraintClaim(network, constraints);
    if (ends && chosen === undefined && width > 1)
      throw new InputError(`${described}; name with label the score that the range is for`);
    if (ends) return rangeClaim(network, chosen ?? 0, ends);
    if (!view.isOrdinal && chosen !== undefined)
      throw new InputError("a multi-label model has no one class to keep; give label a range, or leave it out");
    if (!view.isOrdinal) return labelsClaim(network, nominal, property.threshold ?? 0.5, isMultiLabel(model), nameOf);
    if (width === 1)
      throw new InputError(
        `${described}: one score, now ${nominal[0]}; give a range for it, or a threshold if it is a logit`,
      );
    return classClaim(network, [chosen ?? highest(nominal)], nameOf, { kind: "class" });
  });
}
