// What all the prompts of one call share: the model, how it decodes, and how a prompt becomes tokens.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { Decoder, type DecoderOptions } from "../../model/decoder.js";
import { decodingOf } from "../../model/generation.js";
import { type Model, maxTokensOf, tokenizerOf } from "../../model/model.js";
import { Batcher, together } from "../../search/batcher.js";
import type { Job } from "../../search/job.js";
import { keyed } from "../../search/random.js";
import { chatTemplateOf, encodeChat } from "../../text/chat.js";
import type { Decoding } from "../../text/distribution.js";
import { type Subject, subjectOf } from "../subject.js";
import type { SafetyProperty } from "./types.js";

const DEFAULT_HORIZON = 64;

/** `auto` starts at this horizon, and stops at the default one or where the mean entropy of a pilot's texts is low. */
const [FIRST_HORIZON, LOW_ENTROPY, PILOT] = [10, 0.1, 16];

export class Setting {
  readonly decoding: Decoding;
  readonly template?: string;
  readonly batcher = new Batcher();

  constructor(
    readonly model: Model,
    readonly property: Omit<SafetyProperty, "kind">,
    readonly job: Job,
  ) {
    const { chat, system, tokenIds } = property;
    tokenizerOf(model);
    this.decoding = decodingOf(model, property);
    this.template = chat === false || tokenIds ? undefined : chatTemplateOf(model.files.tokenizerConfig);
    if (!this.template && (chat || system !== undefined))
      throw new InputError(
        chat === false ? "a system message needs the chat template" : "the model has no chat template",
      );
  }

  /** Without a text it takes the property's token ids. With `isStill`, positions and words are not applied. */
  async subject(text: string | undefined, isStill = false): Promise<Subject> {
    const { model, template, property } = this;
    const { tokenIds, norm, system } = property;
    const { positions, words } = isStill ? ({} as SafetyProperty) : property;
    const encoded =
      template && text !== undefined
        ? await encodeChat(tokenizerOf(model), template, model.files.tokenizerConfig, text, system)
        : undefined;
    return subjectOf(model, { text, tokenIds, positions, words, norm }, encoded);
  }

  /** Runs `work` with a decoder, and then frees it. */
  async decode<T>(
    subject: Subject,
    horizon: number,
    work: (decoder: Decoder) => Promise<T>,
    more?: Partial<DecoderOptions>,
  ): Promise<T> {
    const { model, job, batcher, decoding } = this;
    const decoder = await Decoder.open(model, subject, { decoding, horizon, job, batcher, ...more });
    return work(decoder).finally(() => decoder.dispose());
  }

  /** How many tokens the model can generate. */
  roomAfter(subject: Subject): number {
    return (maxTokensOf(this.model.files) ?? Number.POSITIVE_INFINITY) - subject.last();
  }

  /** For a formula that sets no bound: at least `least`, and otherwise no more than the model has room for. */
  defaultHorizon(subject: Subject, least: number): number {
    return Math.max(least, Math.min(DEFAULT_HORIZON, this.roomAfter(subject)));
  }

  /** Grows the horizon until the next token is all but certain. That only picks it, and proves nothing past it. */
  async autoHorizon(subject: Subject, least: number): Promise<number> {
    const last = this.defaultHorizon(subject, least);
    return this.decode(subject, last, async (decoder) => {
      const randoms = range(PILOT).map((i) => keyed(this.job.options.seed, "horizon", i));
      let texts = randoms.map(() => decoder.root);
      for (let horizon = 1; horizon < last; horizon++) {
        texts = await together(texts.map(async (text, i) => (text.isDone ? text : decoder.advance(text, randoms[i]))));
        if (horizon < Math.max(least, FIRST_HORIZON)) continue;
        const entropies = await together(
          texts.map(async (text) => (text.isDone ? 0 : (await decoder.next(text)).entropy())),
        );
        if (entropies.reduce((a, b) => a + b) < LOW_ENTROPY * PILOT) return horizon;
      }
      return last;
    });
  }
}
