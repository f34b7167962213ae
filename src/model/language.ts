// Whether a model is a language model: whether each row of its output scores the token after it, from those before.

import { range } from "../../kernels/shape.js";
import { finishWithPauses } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { InputError } from "../errors.js";
import { attendsAhead, causalityOf } from "../graph/causal.js";
import { evaluate } from "../graph/evaluate.js";
import { mainValues } from "../graph/lower.js";
import { lastRowRead } from "../graph/slice.js";
import type { Job } from "../search/job.js";
import { agree, feedAfter, Lengths, type Prompt, probeAround } from "./lengths.js";
import { isGenerative, type Model, portFor } from "./model.js";
import { embed, type Network, networkOf } from "./network.js";

/** An encoder's features, or a tagger's labels, must not be read as the logits of the first few tokens. */
function expectVocabulary(model: Model, { name, root, outputShape, table }: Network): void {
  const [vocabulary, { architectures, causal }] = [table?.shape[0] ?? 0, model.files.config];
  // The table is an encoder's, and its decoder may know fewer tokens.
  const least = portFor(model, "decoder ids") ? 0 : vocabulary / 2;
  if (root.width > vocabulary || root.width <= least || name.includes("hidden_state"))
    throw new InputError(
      `"${name}" has shape [${outputShape}], which is not a score for each token; export a model for text generation`,
    );
  if (/ForMaskedLM|ForPreTraining|WithLMHeadModel/.test(`${architectures}`) && !causal)
    throw new InputError("a masked language model scores the tokens that it is given, and not the next one");
}

/** Whether a change to the token at `last` changes the rows before it, which are all of `network`'s. */
async function readsAhead(network: Network, ids: ArrayLike<number>, last: number, job: Job): Promise<boolean> {
  const { key, root, input } = network;
  if (range(root.rows).every((row) => lastRowRead(root, row) < last)) return false;
  const plan = await job.plan(`${key} values`, function* () {
    return { values: yield* evaluate(root, Tensor.input("x", [input.rows, input.width])) };
  });
  const real = embed(network, ids);
  const [x, start] = [probeAround(real), last * input.width];
  const { values } = await job.run(plan, { x });
  x.set(real.subarray(start, start + input.width), start);
  return !agree(values, (await job.run(plan, { x }, { isLast: true })).values, job);
}

/**
 * `network` is the model's for the prompt. Attention to later tokens makes a model an encoder, whatever its configuration says.
 * One that mixes tokens in some other way is taken only if its configuration or its inputs say that it generates.
 */
export async function expectLanguageModel(model: Model, prompt: Prompt, network: Network, job: Job): Promise<void> {
  expectVocabulary(model, network);
  const { signal } = job.options;
  if (portFor(model, "decoder ids")) return;
  const isWhole = network.root.rows > 1 && network.root.rows === network.input.rows;
  if (isWhole && (await finishWithPauses(causalityOf(network.root), signal))) return;
  const last = Math.max(1, prompt.last());
  const feed = await feedAfter(model, prompt, range(last - prompt.last()).fill(0));
  const before = await networkOf(model, feed, { rows: [last - 1], isOrdinal: true }, signal);
  if (!(await readsAhead(before, mainValues(feed), last, job))) return;
  if (isGenerative(model) && !attendsAhead(before.root, last)) return;
  throw new InputError("it is not a language model: in its graph, a token's scores depend on the tokens after it");
}

/** One pass over a prompt and `ids` stands for every step only if no step sees the tokens after it, or changes with their number. */
export async function expectOnePass(
  model: Model,
  prompt: Prompt,
  ids: readonly number[],
  tensor: string | undefined,
  job: Job,
): Promise<void> {
  if (ids.length === 0) return;
  const firstRow = prompt.last();
  const lengths = await Lengths.of(model, prompt, ids, job, { firstRow, tensor });
  for (const count of ids.keys())
    if (lastRowRead(lengths.network.root, count) > firstRow + count || !(await lengths.servesFor(count)))
      throw new InputError(
        "a continuation of several tokens needs a model that is recognisably causal, and the same at every length",
      );
}
