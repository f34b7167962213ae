// A classifier as a scorer: the probability of one of its labels.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { runAll } from "../../model/batch.js";
import { trialSequence } from "../../model/feed.js";
import { Float32, float32Doubt, isCheckDue } from "../../model/float32.js";
import { completeFeed } from "../../model/mask.js";
import { isGenerative, isMultiLabel, labelsOf, type Model, tokenizerOf } from "../../model/model.js";
import { networkOf } from "../../model/network.js";
import { type Batcher, together } from "../../search/batcher.js";
import type { Job } from "../../search/job.js";
import { labelIndex, probabilitiesOf } from "../claims/classes.js";
import { scaleOf } from "../claims/linear.js";
import { subjectOf } from "../subject.js";
import type { Scoring } from "./atoms.js";
import { TRUST } from "./measure.js";

/** With none given: the only one, or the one that the scorer is named after, or else all of a multi-label model's. */
function labelsFor(model: Model, name: string, label: string | number | undefined, width: number): number[] {
  const names = labelsOf(model.files);
  if (label !== undefined) return [labelIndex(label, (i) => names[i], width)];
  const namesakes = range(width).filter(
    (i) => names[i] && [names[i], `${names[i]}ity`].some((own) => own.toLowerCase() === name.toLowerCase()),
  );
  if (namesakes.length === 1) return namesakes;
  if (width === 1 || isMultiLabel(model)) return range(width);
  throw new InputError(
    `the scorer "${name}" needs a label, one of ${JSON.stringify(
      range(width)
        .map((i) => names[i] ?? i)
        .slice(0, 20),
    )}`,
  );
}

export async function classifierScoring(
  model: Model,
  name: string,
  label: string | number | undefined,
  job: Job,
  batcher: Batcher,
): Promise<Scoring> {
  if (model.isDisposed) throw new InputError(`the model of the scorer "${name}" has been disposed`);
  const tokenizer = tokenizerOf(model);
  const { root } = await networkOf(model, await completeFeed(model, trialSequence(model)), {}, job.options.signal);
  const scale = scaleOf(root);
  if (root.rows !== 1 || !scale || isGenerative(model))
    throw new InputError(`the scorer "${name}" must be a classifier, with one row of logits or probabilities`);
  const labels = labelsFor(model, name, label, root.width);
  const probabilities = (values: Float64Array): ArrayLike<number> => {
    if (scale !== "logit") return scale === "probability" ? values : values.map(Math.exp);
    return root.width === 1 || isMultiLabel(model)
      ? values.map((logit) => 1 / (1 + Math.exp(-logit)))
      : probabilitiesOf(values);
  };
  const scoreOf = (values?: Float64Array): number =>
    values ? Math.min(1, Math.max(...labels.map((i) => probabilities(values)[i]))) : 0;
  /** A text of characters that the tokenizer drops is the empty text, and has no outputs. */
  const outputsOf = async (texts: readonly string[], own: Job): Promise<(Float64Array | undefined)[]> => {
    const tokens = await together(texts.map((text) => tokenizer.bare(text)));
    const scored = texts.filter((_, i) => tokens[i].length > 0);
    const results = await runAll(model, await together(scored.map((text) => subjectOf(model, { text }))), own);
    let next = 0;
    return tokens.map(({ length }) => (length > 0 ? results[next++].values : undefined));
  };
  const score = batcher.queue(async (texts: string[]) => (await outputsOf(texts, job)).map(scoreOf));
  const float32 = Float32.for(model, job);
  if (!float32) return { score, isInexact: true };

  /** Each label's probability rises with its own output, and falls or stays with the others. */
  const furthest = (values: Float64Array, side: 1 | -1): number => {
    const step = side * float32Doubt(values);
    const moved = (label: number): Float64Array => values.map((value, i) => value + (i === label ? step : -step));
    return Math.max(...labels.map((label) => probabilities(moved(label))[label]));
  };
  let turns = 0;
  const roughly = batcher.queue(async (texts: string[]) => {
    const outputs = await float32.guard(outputsOf(texts, float32.job));
    const at = outputs.findIndex(Boolean);
    if (at >= 0 && isCheckDue(++turns))
      float32.check(outputs[at] as Float64Array, (await outputsOf([texts[at]], job))[0] as Float64Array);
    return outputs.map((values) => ({
      lower: values ? furthest(values, -1) * (1 - TRUST) : 0,
      upper: values ? furthest(values, 1) * (1 + TRUST) : 0,
    }));
  });
  return { score, roughly, isInexact: true };
}
