// The variants of one text as the model sees them, and how each fares.

import { setImmediate } from "node:timers/promises";
import { InputError } from "../../errors.js";
import { mainValues } from "../../graph/lower.js";
import { fullBatch, runBatches } from "../../model/batch.js";
import { expectOnePass } from "../../model/language.js";
import { type Model, tokenizerOf } from "../../model/model.js";
import { type Network, networkOf, patternOf } from "../../model/network.js";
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

/** Variants of one shape. Each one's ids go at the start of `ids`, the model's whole input for one of them. */
interface Shelf {
  readonly network: Network;
  readonly ids: Float64Array;
  readonly pattern: string;
  readonly full: number;
  readonly waiting: { edits: readonly Edit[]; ids: Float64Array }[];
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

  constructor(
    private readonly model: Model,
    readonly texts: { readonly text: string; readonly pair?: string },
    readonly sites: readonly Site[],
    readonly subject: Subject,
    readonly question: Question & { readonly claim: Claim },
  ) {
    this.tokenizer = tokenizerOf(model);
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

  judged(edits: readonly Edit[], values: Float64Array): Tried {
    const { claim } = this.question;
    const [margins, doubt] = [claim.at(values), doubtOf(claim, values)];
    return {
      edits,
      values,
      margin: smallest(margins.map((own, i) => (Math.abs(own) > doubt(i) ? own : 0))),
      lead: claim.least(margins.map((own, i) => own - doubt(i))),
    };
  }

  private async run({ network, waiting }: Shelf): Promise<Tried[]> {
    const batch = waiting.splice(0);
    const results = await runBatches(
      network,
      batch.map(({ ids }) => ids),
      this.question.instance.job,
    );
    this.evaluated += batch.length;
    return results.map((values, i) => this.judged(batch[i].edits, values));
  }

  /** Batch by batch, in no fixed order. No more is held than one unfilled batch for each length. */
  async *evaluate(all: Iterable<readonly Edit[]>): AsyncGenerator<Tried[]> {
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
      if (shelf.waiting.push({ edits, ids }) >= shelf.full) yield await this.run(shelf);
      if (shelves.size < MOST_SHELVES) continue;
      for (const own of shelves.values()) if (own.waiting.length > 0) yield await this.run(own);
      shelves.clear();
    }
    for (const shelf of shelves.values()) if (shelf.waiting.length > 0) yield await this.run(shelf);
  }
}
