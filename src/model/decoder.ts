// Generation from one prompt, as a Markov chain over prefixes.

import { range } from "../../kernels/shape.js";
import { InputError } from "../errors.js";
import { isCausal } from "../graph/causal.js";
import type { Node } from "../graph/ir.js";
import type { Feed } from "../graph/lower.js";
import { mainValues } from "../graph/lower.js";
import { type Batcher, together } from "../search/batcher.js";
import type { Job } from "../search/job.js";
import { Recent } from "../search/recent.js";
import { type Decoding, Distribution } from "../text/distribution.js";
import { type Language, Prefix } from "../text/prefix.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { type Request, runAll } from "./batch.js";
import { startsAs } from "./lengths.js";
import { endIds, type Model, portFor, tokenizerOf } from "./model.js";
import { embed, expectNextTokens, type Network, networkOf } from "./network.js";
import { type Seating, Stepper, seatingOf, type Variants } from "./stepper.js";

/** The model's inputs for the prompt and some tokens after it, and the row of the prompt's last token. */
export interface Prompt {
  last(): number;
  followedBy(ids: readonly number[]): Promise<{ readonly feed: Feed }>;
}

export interface DecoderOptions {
  readonly decoding: Decoding;
  readonly horizon: number;
  readonly job: Job;
  readonly batcher: Batcher;
  readonly variants?: Variants;
  /** The most texts of each version that will advance side by side, if that is known. */
  readonly width?: number;
  /** The model is then checked once, and not for each length of prompt. */
  readonly provesNothing?: boolean;
}

/** Distributions are kept for reuse up to this many values, and this many of them. */
const [KEPT_VALUES, MOST_KEPT] = [2 ** 23, 2 ** 15];

/** For a graph that has no stepper. */
const PLAIN_BATCH = 128;

/** Some tokenizers drop the space before a text's first word, so what continues a prompt is decoded after its end. */
function decodeAfter(tokenizer: Tokenizer, context: readonly number[]): Language["decode"] {
  const before = context.length > 0 ? tokenizer.decode(context) : "";
  return (ids) => {
    const whole = tokenizer.decode([...context, ...ids]);
    return whole.startsWith(before) ? whole.slice(before.length) : tokenizer.decode(ids);
  };
}

/** For each graph, whether it agrees with those of shorter texts, by length. For work that proves nothing, for each model. */
const agreements = new WeakMap<Node | Model, Map<number, boolean>>();

/**
 * Steps all come from one graph. It is compared with those of the shortest and the longest text, and is taken to agree with
 * all between. One token alone has no position to speak of, so two are tried too.
 */
async function servesEveryStep(
  model: Model,
  prompt: Prompt,
  ids: readonly number[],
  network: Network,
  { job, horizon, provesNothing = false }: DecoderOptions,
): Promise<boolean> {
  const { root, reading } = network;
  if (reading !== undefined || !isCausal(root)) return false;
  const known = agreements.get(provesNothing ? model : root) ?? new Map<number, boolean>();
  agreements.set(provesNothing ? model : root, known);
  if (provesNothing && known.size > 0) return [...known.values()].every(Boolean);
  const [shortest, longest] = [ids.length, ids.length + horizon - 1];
  for (const length of new Set([
    shortest,
    Math.min(Math.max(shortest, 2), longest),
    provesNothing ? shortest : longest,
  ])) {
    const agreed = [...known].flatMap(([own, agrees]) => (agrees && own > 1 ? own : []));
    const isBetween = length >= Math.min(...agreed) && length <= Math.max(...agreed);
    if (!known.has(length) && !isBetween && length < root.rows) {
      const { feed, view } = await requestFor(model, prompt, range(length - shortest).fill(ids[shortest - 1]));
      const short = await networkOf(model, feed, view, job.options.signal);
      const text = range(root.rows).map((at) => ids[at % shortest]);
      known.set(length, await startsAs(network, short, embed(network, text), job));
    }
    if (known.get(length) === false) return false;
  }
  return true;
}

export class Decoder {
  readonly language: Language;
  /** The empty text after each version of the prompt, and after the first. */
  readonly roots: readonly Prefix[];
  readonly root: Prefix;
  private readonly stepper?: Stepper;
  private readonly recent: Recent<Prefix, Promise<Distribution>>;
  private readonly enqueue: (prefix: Prefix) => Promise<Distribution>;

  private constructor(
    private readonly model: Model,
    private readonly prompt: Prompt,
    /** The ids before the first step: the prompt's, or a decoder's start token. */
    private readonly ids: readonly number[],
    readonly network: Network,
    /** None if the graph cannot be stepped through. */
    seating: Seating | undefined,
    readonly options: DecoderOptions,
  ) {
    const { horizon, batcher } = options;
    const decode = decodeAfter(tokenizerOf(model), portFor(model, "decoder ids") ? [] : ids.slice(-1));
    this.language = { decode, ends: endIds(model), horizon };
    this.roots = range(seating?.groups ?? 1).map((version) => new Prefix(this.language, undefined, -1, 0, version));
    this.root = this.roots[0];
    if (seating) this.stepper = new Stepper(network, { ...options, prompt: ids, seating, later: horizon - 1 });
    this.recent = new Recent(Math.min(MOST_KEPT, KEPT_VALUES / network.root.width));
    this.enqueue = batcher.queue((prefixes: Prefix[]) => this.compute(prefixes));
  }

  static async open(model: Model, prompt: Prompt, options: DecoderOptions): Promise<Decoder> {
    const [{ feed }, { job, variants, horizon }] = [await requestFor(model, prompt, []), options];
    const ids = [...mainValues(feed).subarray(0, prompt.last() + 1)];
    const lowered = async (isPadded: boolean): Promise<Decoder> => {
      const seating = seatingOf(ids.length, variants, isPadded);
      const length = seating.common + seating.each + horizon - Number(!isPadded);
      const longest = await requestFor(model, prompt, range(length - ids.length).fill(ids[ids.length - 1]));
      const network = await networkOf(
        model,
        longest.feed,
        { rows: range(length), isOrdinal: true },
        job.options.signal,
      );
      expectNextTokens(model, network);
      const isStepped = await servesEveryStep(model, prompt, ids, network, options);
      return new Decoder(model, prompt, ids, network, isStepped ? seating : undefined, options);
    };
    // Padding may be more than the model has room for, or reach a length at which its graph changes.
    const padded = await lowered(true).catch((error) =>
      error instanceof InputError ? undefined : Promise.reject(error),
    );
    const decoder = padded?.isCausal ? padded : await lowered(false);
    if (variants && !decoder.isCausal)
      throw new InputError("versions of a prompt need a model whose graph is causal, and the same at every length");
    return decoder;
  }

  get isCausal(): boolean {
    return this.stepper !== undefined;
  }

  /** How many texts it is best to advance side by side. */
  get batch(): number {
    return this.stepper?.batch ?? PLAIN_BATCH;
  }

  /** A graph that is not recognisably causal is run afresh on each whole text. */
  private async logits(prefixes: readonly Prefix[]): Promise<Float64Array[]> {
    if (this.stepper) return this.stepper.logits(prefixes);
    const requests = await together(prefixes.map(({ ids }) => requestFor(this.model, this.prompt, ids)));
    return (await runAll(this.model, requests, this.options.job)).map(({ values }) => values);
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
    const distribution = await this.next(prefix);
    const token = distribution.sample(random());
    return prefix.child(token, distribution.probabilities[token]);
  }

  dispose(): void {
    this.stepper?.dispose();
  }
}

/** The tokens that vary are the generated ones, so an encoder's become constants. */
async function requestFor(model: Model, prompt: Prompt, ids: readonly number[]): Promise<Request> {
  const { feed } = await prompt.followedBy(ids);
  const main = portFor(model, "decoder ids")?.name ?? feed.main;
  return { feed: { ...feed, main }, view: { rows: [prompt.last() + ids.length], isOrdinal: true } };
}
