// The variants of one text as the model sees them, and how each fares.

import { setImmediate } from "node:timers/promises";
import { InputError } from "../../errors.js";
import { mainValues } from "../../graph/lower.js";
import { fullBatch, runBatches } from "../../model/batch.js";
import { type Model, tokenizerOf } from "../../model/model.js";
import { type Network, networkOf, patternOf } from "../../model/network.js";
import { isCellwise, quickTokens } from "../../text/cells.js";
import { type Edit, edited, type Site } from "../../text/edits.js";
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

/** Variants of one shape. They differ from `ids`, the model's whole input for one of them, from `start` on. */
interface Shelf {
  readonly network: Network;
  readonly ids: Float64Array;
  readonly start: number;
  readonly pattern: string;
  readonly full: number;
  readonly waiting: { edits: readonly Edit[]; ids: Float64Array }[];
}

/** A graph that reads the ids themselves has a shape for each text. */
const MOST_SHELVES = 256;

export class Space {
  /** With one option for each way to tokenize a site, and without those that tokenize as the original does. */
  readonly sites: readonly Site[];
  readonly tokensOf: (text: string) => number[];
  evaluated = 0;
  /** Why some variant could not be run. The others still are, since one of them may flip. */
  refusal?: InputError;

  constructor(
    private readonly model: Model,
    readonly texts: { readonly text: string; readonly pair?: string },
    sites: readonly Site[],
    readonly subject: Subject,
    readonly question: Question & { readonly claim: Claim },
  ) {
    this.tokensOf = quickTokens(tokenizerOf(model));
    this.sites = sites.map((site) => this.merged(site)).filter(({ options }) => options.length > 0);
  }

  /** Whether a site's tokens are its own, whatever the other sites hold. */
  isApart({ start, original }: Site): boolean {
    const { text } = this.texts;
    const end = start + original.length;
    const isCut = (at: number): boolean => at === 0 || at === text.length || /^\S $/.test(text.slice(at - 1, at + 1));
    return isCut(start) && isCut(end) && isCellwise(tokenizerOf(this.model));
  }

  private merged(site: Site): Site {
    if (!this.isApart(site)) return site;
    const seen = new Set([`${this.tokensOf(site.original)}`]);
    return { ...site, options: site.options.filter((option) => seen.size < seen.add(`${this.tokensOf(option)}`).size) };
  }

  textOf(edits: readonly Edit[]): string {
    return edited(this.texts.text, this.sites, edits);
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
    const { feed } = await own.followedBy(appended);
    const rows = view.rows?.map((row) => row + own.last() - subject.last());
    const network = await networkOf(model, feed, { ...view, rows }, job.options.signal);
    const [ids, [start]] = [Float64Array.from(mainValues(feed)), own.positions];
    if (tokens.some((id, i) => id !== ids[start + i]))
      throw new Error("a variant's words tokenize differently apart and together");
    return { network, ids, start, pattern: patternOf(network, tokens), full: fullBatch(network, job), waiting: [] };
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
    for (const edits of all) {
      const text = this.textOf(edits);
      const tokens = this.tokensOf(text);
      const shape = `${tokens.length} ${patternOf(this.question.instance.network, tokens)}`;
      // The graph for another length may read more of the ids than the original's does.
      const known = shelves.get(shape);
      const key = known && known.pattern !== patternOf(known.network, tokens) ? `${shape} ${tokens}` : shape;
      const shelf = shelves.get(key) ?? (await this.shelfFor(text, tokens).catch((cause) => this.refuse(text, cause)));
      if (!shelf) {
        await setImmediate();
        this.question.instance.job.options.signal.throwIfAborted();
        continue;
      }
      shelves.set(key, shelf);
      const ids = shelf.ids.slice();
      ids.set(tokens, shelf.start);
      if (shelf.waiting.push({ edits, ids }) >= shelf.full) yield await this.run(shelf);
      if (shelves.size < MOST_SHELVES) continue;
      for (const own of shelves.values()) if (own.waiting.length > 0) yield await this.run(own);
      shelves.clear();
    }
    for (const shelf of shelves.values()) if (shelf.waiting.length > 0) yield await this.run(shelf);
  }
}
