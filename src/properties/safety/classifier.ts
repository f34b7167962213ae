// A classifier as a scorer: the probability of one of its labels.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { runAll } from "../../model/batch.js";
import { trialSequence } from "../../model/feed.js";
import { completeFeed } from "../../model/mask.js";
import { isGenerative, isMultiLabel, labelsOf, type Model, tokenizerOf } from "../../model/model.js";
import { networkOf } from "../../model/network.js";
import { type Batcher, together } from "../../search/batcher.js";
import type { Job } from "../../search/job.js";
import { labelIndex, probabilitiesOf } from "../claims/classes.js";
import { scaleOf } from "../claims/linear.js";
import { subjectOf } from "../subject.js";
import type { ScoreFunction } from "./atoms.js";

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

export async function classifierScore(
  model: Model,
  name: string,
  label: string | number | undefined,
  job: Job,
  batcher: Batcher,
): Promise<ScoreFunction> {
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
  return batcher.queue(async (texts: string[]) => {
    // A text of characters that the tokenizer drops is the empty text.
    const tokens = await together(texts.map((text) => tokenizer.bare(text)));
    const scored = texts.filter((_, i) => tokens[i].length > 0);
    const results = await runAll(model, await together(scored.map((text) => subjectOf(model, { text }))), job);
    const scores = results.map(({ values }) => Math.min(1, Math.max(...labels.map((i) => probabilities(values)[i]))));
    let next = 0;
    return tokens.map(({ length }) => (length > 0 ? scores[next++] : 0));
  });
}
