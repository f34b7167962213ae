// Generation from one prompt, as a Markov chain over prefixes.

import { BYTES_PER_VALUE } from "../../kernels/device.js";
import { range } from "../../kernels/shape.js";
import { finishWithPauses } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import { type Causality, causalityOf } from "../graph/causal.js";
import { mainValues } from "../graph/lower.js";
import { type Batcher, together } from "../search/batcher.js";
import type { Job } from "../search/job.js";
import { Recent } from "../search/recent.js";
import { type Decoding, Distribution } from "../text/distribution.js";
import { type Language, Prefix } from "../text/prefix.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { runAll } from "./batch.js";
import { Float32 } from "./float32.js";
import { expectLanguageModel } from "./language.js";
import { feedAfter, Lengths, type Prompt } from "./lengths.js";
import { endIds, type Model, portFor, tokenizerOf } from "./model.js";
import type { Network } from "./network.js";
import { Sampler, samplingDivergence } from "./sampler.js";
import { type Seating, Stepper, seatingOf, type Variants } from "./stepper.js";

export interface DecoderOptions {
  readonly decoding: Decoding;
  readonly horizon: number;
  readonly job: Job;
  readonly batcher: Batcher;
  readonly variants?: Variants;
  /** The most texts of each version that will advance side by side, if that is known. */
  readonly width?: number;
  /** The model is then checked once, and not at each length. */
  readonly provesNothing?: boolean;
}

/** Distributions are kept for reuse up to this many values, this many of them, and this share of the memory limit. */
const [KEPT_VALUES, MOST_KEPT, KEPT_SHARE] = [2 ** 23, 2 ** 15, 1 / 16];

/** For a graph that has no stepper. */
const PLAIN_BATCH = 128;

/** Some tokenizers drop the space before a text's first word, so what continues a prompt is decoded after its end. */
function decodeAfter(tokenizer: Tokenizer, prompt: readonly number[]): Language["decode"] {
  const context = prompt.slice(
    Math.max(
      0,
      prompt.findLastIndex((id) => !tokenizer.isOpenEnded(id)),
    ),
  );
  const before = context.length > 0 ? tokenizer.decode(context) : "";
  return (ids) => {
    const whole = tokenizer.decode([...context, ...ids]);
    return whole.startsWith(before) ? whole.slice(before.length) : tokenizer.decode(ids);
  };
}

/** The models whose graphs have been stepped through. Work that proves nothing takes their word for other prompts. */
const stepped = new WeakSet<Model>();

/** Nothing, unless one graph can serve the first steps. A prompt of one token has no position to speak of, so two are tried. */
async function steppingOf(
  model: Model,
  lengths: Lengths,
  first: number,
  { job, provesNothing }: DecoderOptions,
): Promise<Causality | undefined> {
  const { root, reading } = lengths.network;
  const limits = reading === undefined ? await finishWithPauses(causalityOf(root), job.options.signal) : undefined;
  if (!limits || !((provesNothing && stepped.has(model)) || (await lengths.servesFor(first)))) return undefined;
  stepped.add(model);
  return provesNothing ? new Map() : limits;
}

export class Decoder {
  readonly language: Language;
  /** The empty text after each version of the prompt, and after the first. */
  readonly roots: readonly Prefix[];
  readonly root: Prefix;
  readonly network: Network;
  /** How many texts it is best to advance side by side. */
  readonly batch: number;
  /** For rough prefixes, where float32 will do. */
  readonly sampler?: Sampler;
  private readonly stepper?: Stepper;
  private readonly enqueueCheck: (prefix: Prefix) => Promise<void>;
  private readonly recent: Recent<Prefix, Promise<Distribution>>;
  private readonly enqueue: (prefix: Prefix) => Promise<Distribution>;

  private constructor(
    private readonly model: Model,
    private readonly prompt: Prompt,
    /** The ids before the first step: the prompt's, or a decoder's start token. */
    private readonly ids: readonly number[],
    private readonly lengths: Lengths,
    /** None if the graph cannot be stepped through. */
    private readonly stepping: { seating: Seating; limits: Causality } | undefined,
    readonly options: DecoderOptions,
  ) {
    const [{ horizon, batcher, job }, { network }, tokenizer] = [options, lengths, tokenizerOf(model)];
    const decode = decodeAfter(tokenizer, portFor(model, "decoder ids") ? [] : ids);
    this.network = network;
    this.language = { decode, isOpenEnded: (id) => tokenizer.isOpenEnded(id), ends: endIds(model), horizon };
    this.roots = range(stepping?.seating.groups ?? 1).map(
      (version) => new Prefix(this.language, undefined, -1, 0, version),
    );
    this.root = this.roots[0];
    const stepperFor = (own: Job): Stepper | undefined =>
      stepping && new Stepper(network, { ...options, ...stepping, job: own, prompt: ids, later: horizon - 1 });
    this.stepper = stepperFor(job);
    const divergence = options.provesNothing ? undefined : samplingDivergence(options.decoding, horizon);
    const float32 = divergence === undefined ? undefined : Float32.for(model, job);
    const rough = float32 && stepperFor(float32.job);
    if (float32 && rough && divergence !== undefined) {
      const serves = ({ depth }: Prefix): Promise<boolean> => lengths.servesFor(depth);
      this.sampler = new Sampler(rough, float32, serves, options.decoding.temperature, divergence, batcher);
    }
    const values = Math.min(KEPT_VALUES, (job.options.maxMemory * KEPT_SHARE) / BYTES_PER_VALUE);
    const kept = Math.max(1, Math.min(MOST_KEPT, Math.floor(values / network.root.width)));
    this.batch = this.stepper?.batch ?? Math.min(PLAIN_BATCH, kept);
    this.recent = new Recent(kept);
    this.enqueue = batcher.queue((prefixes: Prefix[]) => this.compute(prefixes));
    this.enqueueCheck = batcher.queue(async (prefixes: Prefix[]) => {
      for (const prefix of prefixes) await this.sampler?.check(prefix, (await this.logits([prefix]))[0]);
      return prefixes.map(() => undefined);
    });
  }

  static async open(model: Model, prompt: Prompt, options: DecoderOptions): Promise<Decoder> {
    const { job, variants, horizon } = options;
    const ids = [...mainValues(await feedAfter(model, prompt, [])).subarray(0, prompt.last() + 1)];
    const lowered = async (isPadded: boolean): Promise<Decoder> => {
      const seating = seatingOf(ids.length, variants, isPadded);
      const later = seating.common + seating.each + horizon - Number(!isPadded) - ids.length;
      const filler = range(later).map((at) => ids[at % ids.length]);
      const lengths = await Lengths.of(model, prompt, filler, job);
      await expectLanguageModel(model, prompt, lengths.network, job);
      const limits = await steppingOf(model, lengths, Math.min(later, Number(ids.length === 1)), options);
      return new Decoder(model, prompt, ids, lengths, limits && { seating, limits }, options);
    };
    // Padding may be more than the model has room for, or reach a length at which its graph changes.
    const padded = await lowered(true).catch((error) =>
      error instanceof InputError ? undefined : Promise.reject(error),
    );
    const decoder = padded?.stepper ? padded : await lowered(false);
    if (variants && !decoder.stepper)
      throw new InputError("versions of a prompt need a model whose graph is causal, and the same at every length");
    return decoder;
  }

  /** Whether `network` gives the model's own result after this many tokens, at any embeddings. */
  async isExactAt(depth: number): Promise<boolean> {
    return this.stepping?.limits.size === 0 && this.lengths.servesFor(depth);
  }

  /** Where the graph is not recognisably causal, or differs at that length, each whole text is run afresh. */
  private async logits(prefixes: readonly Prefix[]): Promise<Float64Array[]> {
    const { model, prompt, stepper, lengths, options } = this;
    const results = new Map<Prefix, Float64Array>();
    if (stepper && !stepper.hasLeaked) {
      const served: Prefix[] = [];
      for (const prefix of prefixes)
        if (options.provesNothing || (await lengths.servesFor(prefix.depth))) served.push(prefix);
      const logits = served.length > 0 ? await stepper.logits(served) : [];
      if (!stepper.hasLeaked) for (const [i, prefix] of served.entries()) results.set(prefix, logits[i]);
    }
    const rest = prefixes.filter((prefix) => !results.has(prefix));
    const requests = rest.map(async ({ ids }) => ({
      feed: await feedAfter(model, prompt, ids),
      view: { rows: [prompt.last() + ids.length], isOrdinal: true },
    }));
    for (const [i, { values }] of (await runAll(model, await together(requests), options.job)).entries())
      results.set(rest[i], values);
    return prefixes.map((prefix) => results.get(prefix) as Float64Array);
  }

  private async compute(prefixes: readonly Prefix[]): Promise<Distribution[]> {
    const { decoding } = this.options;
    const results: Distribution[] = [];
    for (let start = 0; start < prefixes.length; start += this.batch) {
      const own = prefixes.slice(start, start + this.batch);
      for (const [i, logits] of (await this.logits(own)).entries())
        results.push(
          Distribution.of(logits, decoding.repetitionPenalty === 1 ? [] : [...this.ids, ...own[i].ids], decoding),
        );
    }
    return results;
  }

  /** Calls that are made side by side run as one batch. */
  next(prefix: Prefix): Promise<Distribution> {
    return this.recent.get(prefix, () => this.enqueue(prefix));
  }

  /** The prefix one sampled token later. */
  async advance(prefix: Prefix, random: () => number): Promise<Prefix> {
    const uniform = random();
    const drawn = prefix.isRough ? await this.sampler?.draw({ prefix, uniform }) : undefined;
    if (drawn) return prefix.child(drawn.token, drawn.probability);
    const distribution = await this.next(prefix);
    const token = distribution.sample(uniform);
    return prefix.child(token, distribution.probabilities[token]);
  }

  /** Throws `DriftError` if float32 is too coarse for the step after `prefix`. */
  checkSampler(prefix: Prefix): Promise<void> {
    return this.enqueueCheck(prefix);
  }

  /** The same text, with its probabilities in float64. */
  async exactly(prefix: Prefix): Promise<Prefix> {
    const { lineage } = prefix;
    const step = async ({ parent, token }: Prefix): Promise<number> =>
      (await this.next(parent as Prefix)).probabilities[token];
    const steps: number[] = [];
    while (steps.length < lineage.length)
      steps.push(...(await together(lineage.slice(steps.length, steps.length + this.batch).map(step))));
    return lineage.reduce((before, { token }, i) => before.child(token, steps[i]), this.roots[prefix.version]);
  }

  dispose(): void {
    this.stepper?.dispose();
    this.sampler?.dispose();
  }
}
