// The variants of one text as the model sees them, and how each fares.

import { setImmediate } from "node:timers/promises";
import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { mainValues } from "../../graph/lower.js";
import { fullBatch, runBatches } from "../../model/batch.js";
import { Float32, float32Doubt } from "../../model/float32.js";
import { expectOnePass } from "../../model/language.js";
import { type Model, tokenizerOf } from "../../model/model.js";
import { type Network, networkOf, patternOf } from "../../model/network.js";
import type { Job } from "../../search/job.js";
import { isCellwise, isPlainCell } from "../../text/cells.js";
import { type Edit, edited, type Site } from "../../text/edits.js";
import type { Tokenizer } from "../../text/tokenizer.js";
import type { Question } from "../claims/choose.js";
import { type Claim, doubtOf, smallest } from "../claims/claim.js";
import { type Subject, subjectOf } from "../subject.js";

export interface Tried {
  readonly edits: readonly Edit[];
  readonly values: Float64Array;
  /** The least margin, or 0 if it is within rounding of that. */
  readonly margin: number;
  /** A lower bound on its lead, in the units of the model's output. */
  readonly lead: number;
}

interface Variant {
  readonly edits: readonly Edit[];
  readonly ids: Float64Array;
}

/** Variants of one shape. Each one's ids go at the start of `ids`, the model's whole input for one of them. */
interface Shelf {
  readonly network: Network;
  readonly ids: Float64Array;
  readonly pattern: string;
  readonly full: number;
  readonly waiting: Variant[];
}

/** A graph that reads the ids themselves has a shape for each text. */
const MOST_SHELVES = 256;

/** This many texts are tokenized at once. */
const TOKENIZED_TOGETHER = 256;

/** Whether a site's tokens are its own, whatever the other sites hold. */
export function isApart(tokenizer: Tokenizer, text: string, { start, original, options }: Site): boolean {
  const isCut = (at: number): boolean => at === 0 || at === text.length || /^\S $/.test(text.slice(at - 1, at + 1));
  const isEdge = isCut(start) && isCut(start + original.length);
  return isEdge && isCellwise(tokenizer) && [original, ...options].every(isPlainCell);
}

/** The sites with one option for each way to tokenize them, and without those that tokenize as the original does. */
export async function distinctSites(
  tokenizer: Tokenizer,
  text: string,
  sites: readonly Site[],
  signal: AbortSignal,
): Promise<Site[]> {
  const distinct: Site[] = [];
  for (const site of sites) {
    signal.throwIfAborted();
    let { options } = site;
    if (isApart(tokenizer, text, site)) {
      const [original, ...others] = await tokenizer.idsOfAll([site.original, ...options]);
      const seen = new Set([`${original}`]);
      options = options.filter((_, i) => seen.size < seen.add(`${others[i]}`).size);
    }
    if (options.length > 0) distinct.push({ ...site, options });
  }
  return distinct;
}

export class Space {
  readonly tokenizer: Tokenizer;
  evaluated = 0;
  /** Why some variant could not be run. The others still are, since one of them may flip. */
  refusal?: InputError;
  private readonly float32?: Float32;
  /** The least margin that float32 has given, and that variant until it has been checked in float64. */
  private nearest = Number.POSITIVE_INFINITY;
  private unchecked?: { network: Network; variant: Variant; values: Float64Array };

  constructor(
    private readonly model: Model,
    readonly texts: { readonly text: string; readonly pair?: string },
    readonly sites: readonly Site[],
    readonly subject: Subject,
    readonly question: Question & { readonly claim: Claim },
  ) {
    this.tokenizer = tokenizerOf(model);
    this.float32 = Float32.for(model, question.instance.job);
  }

  textOf(edits: readonly Edit[]): string {
    return edited(this.texts.text, this.sites, edits);
  }

  /** Each variant is tokenized whole, with its pair and its template. The next lot is, while this one runs. */
  async *tokenized(all: Iterable<readonly Edit[]>): AsyncGenerator<[edits: readonly Edit[], ids: number[]]> {
    const source = all[Symbol.iterator]();
    const nextLot = (): Promise<[readonly Edit[], number[]][]> => {
      const lot: (readonly Edit[])[] = [];
      for (let own = source.next(); !own.done && lot.push(own.value) < TOKENIZED_TOGETHER; ) own = source.next();
      const texts = lot.map((edits) => this.textOf(edits));
      const done = this.tokenizer.idsOfAll(texts, this.texts.pair);
      const paired = done.then((ids) => lot.map((edits, i): [readonly Edit[], number[]] => [edits, ids[i]]));
      // Nothing awaits it if a flip ends the search first.
      paired.catch(() => {});
      return paired;
    };
    for (let lot = await nextLot(); lot.length > 0; ) {
      this.question.instance.job.options.signal.throwIfAborted();
      const next = nextLot();
      yield* lot;
      lot = await next;
    }
  }

  /** Reads a variant as any other text is read, with the kept continuation after it. */
  private async shelfFor(text: string, tokens: readonly number[]): Promise<Shelf> {
    const { model, subject, question } = this;
    const {
      view,
      appended,
      instance: { job },
    } = question;
    const own = await subjectOf(model, { ...this.texts, text });
    await expectOnePass(model, own, appended, view.tensor, job);
    const { feed } = await own.followedBy(appended);
    const rows = view.rows?.map((row) => row + own.last() - subject.last());
    const network = await networkOf(model, feed, { ...view, rows }, job.options.signal);
    const ids = Float64Array.from(mainValues(feed));
    return { network, ids, pattern: patternOf(network, tokens), full: fullBatch(network, job), waiting: [] };
  }

  private refuse(text: string, cause: unknown): undefined {
    if (!(cause instanceof InputError)) throw cause;
    this.refusal ??= new InputError(`the variant ${JSON.stringify(text.slice(0, 200))}: ${cause.message}`, { cause });
  }

  judged(edits: readonly Edit[], values: Float64Array, rounding?: number): Tried {
    const { claim } = this.question;
    const [margins, doubt] = [claim.at(values), doubtOf(claim, values, rounding)];
    return {
      edits,
      values,
      margin: smallest(margins.map((own, i) => (Math.abs(own) > doubt(i) ? own : 0))),
      lead: claim.least(margins.map((own, i) => own - doubt(i))),
    };
  }

  private valuesOf(network: Network, variants: readonly Variant[], job: Job): Promise<Float64Array[]> {
    return runBatches(
      network,
      variants.map(({ ids }) => ids),
      job,
    );
  }

  private async runExactly(network: Network, variants: readonly Variant[]): Promise<Tried[]> {
    const results = await this.valuesOf(network, variants, this.question.instance.job);
    return results.map((values, i) => this.judged(variants[i].edits, values));
  }

  /** Close calls run again in float64, and so does the worst flip. A batch with a flip gives only what ran again. */
  private async runRoughly(network: Network, variants: readonly Variant[], float32: Float32): Promise<Tried[]> {
    const results = await float32.guard(this.valuesOf(network, variants, float32.job));
    const tried = results.map((values, i) => this.judged(variants[i].edits, values, float32Doubt(values)));
    const worst = tried.reduce((at, { margin }, i) => (margin < tried[at].margin ? i : at), 0);
    const { margin } = tried[worst];
    const again = margin < 0 ? [worst] : range(tried.length).filter((i) => tried[i].margin === 0);
    if (margin > 0 && margin < this.nearest) {
      this.nearest = margin;
      this.unchecked = { network, variant: variants[worst], values: results[worst] };
    }
    const exact = await this.runExactly(
      network,
      again.map((i) => variants[i]),
    );
    for (const [i, at] of again.entries()) {
      float32.check(results[at], exact[i].values);
      tried[at] = exact[i];
    }
    if (margin >= 0) return tried;
    return exact[0].margin < 0 ? exact : this.runExactly(network, variants);
  }

  private async run({ network, waiting }: Shelf): Promise<Tried[]> {
    const { float32 } = this;
    const batch = waiting.splice(0);
    const tried = await (float32 ? this.runRoughly(network, batch, float32) : this.runExactly(network, batch));
    this.evaluated += batch.length;
    return tried;
  }

  /**
   * Batch by batch, in no fixed order. On a GPU the next batch is made ready while this one runs. It ends only once float32
   * has passed its check on the variant that came nearest to a flip.
   */
  async *evaluate(all: Iterable<readonly Edit[]>): AsyncGenerator<Tried[]> {
    const overlaps = this.question.instance.job.options.device.processor === "gpu";
    let running: Promise<Tried[]> | undefined;
    try {
      for await (const shelf of this.shelved(all)) {
        if (running) yield await running;
        running = this.run(shelf);
        // Its failure is thrown where it is awaited.
        running.catch(() => {});
        if (overlaps) continue;
        yield await running;
        running = undefined;
      }
      if (running) yield await running;
    } finally {
      await running?.catch(() => {});
    }
    const { unchecked, float32 } = this;
    this.unchecked = undefined;
    if (unchecked)
      float32?.check(unchecked.values, (await this.runExactly(unchecked.network, [unchecked.variant]))[0].values);
  }

  /** Each shelf that is ready to run. No more is held than one unfilled batch for each length. */
  private async *shelved(all: Iterable<readonly Edit[]>): AsyncGenerator<Shelf> {
    const shelves = new Map<string, Shelf>();
    for await (const [edits, tokens] of this.tokenized(all)) {
      const shape = `${tokens.length} ${patternOf(this.question.instance.network, tokens)}`;
      // The graph for another length may read more of the ids than the original's does.
      const known = shelves.get(shape);
      const key = known && known.pattern !== patternOf(known.network, tokens) ? `${shape} ${tokens}` : shape;
      let shelf = shelves.get(key);
      if (!shelf) {
        const text = this.textOf(edits);
        shelf = await this.shelfFor(text, tokens).catch((cause) => this.refuse(text, cause));
      }
      if (!shelf) {
        await setImmediate();
        this.question.instance.job.options.signal.throwIfAborted();
        continue;
      }
      shelves.set(key, shelf);
      const ids = shelf.ids.slice();
      ids.set(tokens);
      if (shelf.waiting.push({ edits, ids }) >= shelf.full) yield shelf;
      if (shelves.size < MOST_SHELVES) continue;
      for (const own of shelves.values()) if (own.waiting.length > 0) yield own;
      shelves.clear();
    }
    for (const shelf of shelves.values()) if (shelf.waiting.length > 0) yield shelf;
  }
}
