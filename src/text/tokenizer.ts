// Text to token ids, by Hugging Face's own library and a tokenizer.json.

import type { Decoder, Encoding, Tokenizer as Engine } from "tokenizers";
import { range } from "../../kernels/shape.js";
import { InputError, messageOf } from "../errors.js";
import { wholeWords } from "./patterns.js";
import { type AddedToken, configured, contentOf, type Definition } from "./tokenizer-config.js";
import { engineFor } from "./tokenizer-engine.js";

/** Far past any model's length. Longer text is refused before it is tokenized. */
const LONGEST_TEXT = 1_000_000;

type Json = Record<string, unknown>;

/** A token's position, and the characters of its text that it stands for, in UTF-16 code units. */
export interface Span {
  readonly position: number;
  readonly start: number;
  readonly end: number;
}

export interface Encoded {
  readonly ids: number[];
  /** The token type of each position. */
  readonly types: number[];
  /** Each text, with the tokens that come from it and not from the template around it. */
  readonly segments: { readonly text: string; readonly spans: readonly Span[] }[];
}

function checkLength({ length }: string): void {
  if (length > LONGEST_TEXT) throw new InputError(`the text has ${length} characters; the limit is ${LONGEST_TEXT}`);
}

/** The library counts offsets in code points. */
function spansOf(text: string, encoding: Encoding, positions: readonly number[]): Span[] {
  const [offsets, units] = [encoding.getOffsets(), [0]];
  for (const { length } of text) units.push(units[units.length - 1] + length);
  return positions.map((position) => ({
    position,
    start: units[offsets[position][0]],
    end: units[offsets[position][1]],
  }));
}

export class Tokenizer {
  readonly definition: Definition;
  private readonly engine: Engine;
  private readonly decoder: Decoder | null;
  private readonly added: ReadonlyMap<number | undefined, AddedToken>;
  private readonly pieces: (string | null)[] = [];

  /** From tokenizer.json, tokenizer_config.json and config.json. */
  constructor(
    given: Json,
    private readonly config: Json,
    modelConfig: Json = {},
  ) {
    try {
      if (!(given as Partial<Definition>).model?.vocab) throw new Error("it has no vocabulary");
      const { definition, matched } = configured(given as Definition, config, modelConfig);
      this.definition = definition;
      this.engine = engineFor(definition, matched);
    } catch (cause) {
      throw new InputError(`tokenizer.json is not a tokenizer that can be used: ${messageOf(cause)}`, { cause });
    }
    this.decoder = this.engine.getDecoder();
    this.added = new Map(this.definition.added_tokens?.map((token) => [token.id, token]));
  }

  private idOf(token: string | undefined): number | undefined {
    if (!token) return undefined;
    const added = this.definition.added_tokens?.find(({ content }) => content === token);
    return added?.id ?? this.engine.tokenToId(token) ?? undefined;
  }

  special(name: string): number | undefined {
    return this.idOf(contentOf(this.config[name]));
  }

  get padId(): number | undefined {
    return this.special("pad_token") ?? (this.definition.padding as { pad_id?: number } | null)?.pad_id;
  }

  get specialTokens(): string[] {
    return [...this.added.values()].flatMap(({ special, content }) => (special ? content : []));
  }

  private piece(id: number): string | null {
    this.pieces[id] ??= this.added.get(id)?.content ?? this.engine.idToToken(id);
    return this.pieces[id];
  }

  token(id: number): string {
    return this.piece(id) ?? `#${id}`;
  }

  /** The unknown token stands for a word of the text, so it is ordinary. */
  isSpecial(id: number): boolean {
    const { unk_token, unk_id } = this.definition.model;
    const unknown = this.special("unk_token") ?? this.idOf(contentOf(unk_token)) ?? unk_id;
    return id !== unknown && (this.added.get(id)?.special ?? false);
  }

  /**
   * Whether the text up to this token may still change. A run of byte tokens is decoded as one, and is all lost if any of it
   * is not UTF-8. An id past the vocabulary is passed over.
   */
  isOpenEnded(id: number): boolean {
    const piece = this.piece(id);
    return piece === null || /^<0x[\dA-F]{2}>$/i.test(piece);
  }

  /** As the library's own `decode`, which is asynchronous. */
  decode(ids: readonly number[]): string {
    const pieces = ids.map((id) => this.piece(id)).filter((piece) => piece !== null);
    return this.decoder ? this.decoder.decode(pieces) : pieces.join(" ");
  }

  private async run(texts: readonly string[], pair: string | undefined, isBare: boolean): Promise<Encoding[]> {
    const [{ engine }, options] = [this, { addSpecialTokens: !isBare }];
    // The binding's batches take no pairs.
    const encoded =
      pair === undefined && texts.length > 1
        ? engine.encodeBatch([...texts], options)
        : Promise.all(texts.map((text) => engine.encode(text, pair, options)));
    return encoded.catch((cause) => {
      throw new InputError(`the tokenizer fails: ${messageOf(cause)}`, { cause });
    });
  }

  /** The ids that `encode` gives each of these, on all cores, and with no checks. */
  async idsOfAll(texts: readonly string[], pair?: string): Promise<number[][]> {
    return (await this.run(texts, pair, false)).map((encoding) => encoding.getIds());
  }

  /** Without the special tokens around it. */
  async bare(text: string): Promise<number[]> {
    return (await this.run([text], undefined, true))[0].getIds();
  }

  /** With `isBare` there is no template around it. */
  async encode(text: string, pair?: string, isBare = false): Promise<Encoded> {
    const texts = pair === undefined ? [text] : [text, pair];
    for (const own of texts) checkLength(own);
    const [encoding] = await this.run([text], pair, isBare);
    const [ids, sequences] = [encoding.getIds(), encoding.getSequenceIds()];
    const segments = texts.map((own, i) => ({
      text: own,
      spans: spansOf(
        own,
        encoding,
        range(ids.length).filter((at) => sequences[at] === i),
      ),
    }));
    for (const { text: own, spans } of segments) {
      if (own.trim() && spans.length > 0) continue;
      const hasTokens = own.trim() && (await this.bare(own)).length > 0;
      throw new InputError(
        hasTokens ? "the tokenizer's template leaves out the text, or the second of the pair" : "the text is empty",
      );
    }
    // A model that is not given token types runs with zeros.
    const { model_input_names: given } = this.config;
    const hasTypes = !Array.isArray(given) || given.includes("token_type_ids");
    return { ids, types: hasTypes ? encoding.getTypeIds() : [], segments };
  }

  /** The positions of every occurrence of `word`, in any letter case, with the spaces before it. */
  positionsOf(word: string, { ids, segments }: Encoded): number[] {
    const positions = segments.flatMap(({ text, spans }) =>
      [...(word.trim() ? text.matchAll(wholeWords(word)) : [])].flatMap(({ index, 0: match }) => {
        const [from, to] = [text.slice(0, index).trimEnd().length, index + match.length];
        const own = spans.filter(({ start, end }) => start < to && end > from);
        const isShared = own.some(({ start, end }) => (text.slice(start, from) + text.slice(to, end)).trim());
        if (!isShared && own.some(({ end }) => end > index)) return own.map(({ position }) => position);
        const tokens = JSON.stringify(ids.map((id) => this.token(id)));
        throw new InputError(
          `the word ${JSON.stringify(word)} has no tokens of its own in ${tokens}; give positions instead`,
        );
      }),
    );
    if (positions.length === 0) throw new InputError(`the word ${JSON.stringify(word)} is not in the text`);
    return positions;
  }
}
