// Text to token ids, by a Hugging Face tokenizer.json.

import { Tokenizer as Engine } from "@huggingface/tokenizers";
import { range, sameShape } from "../../kernels/shape.js";
import { InputError, messageOf } from "../errors.js";

/** Far past any model's length. Longer text is refused before it is tokenized. */
const LONGEST_TEXT = 1_000_000;

type Json = Record<string, unknown>;

export interface Encoded {
  readonly ids: number[];
  /** The positions that come from the text, and not from the template around it. */
  readonly ordinary: number[];
}

export class Tokenizer {
  private readonly engine: Engine;

  constructor(
    private readonly definition: Json,
    private readonly config: Json,
  ) {
    try {
      this.engine = new Engine(definition, config);
    } catch (cause) {
      throw new InputError(`tokenizer.json is not a tokenizer that can be used: ${messageOf(cause)}`, { cause });
    }
  }

  private special(name: string): number | undefined {
    const token = this.config[name] as string | { content?: string } | null | undefined;
    const content = typeof token === "string" ? token : token?.content;
    return content ? this.engine.token_to_id(content) : undefined;
  }

  get padId(): number | undefined {
    return this.special("pad_token") ?? (this.definition.padding as { pad_id?: number } | null)?.pad_id;
  }

  token(id: number): string {
    return this.engine.id_to_token(id) ?? `#${id}`;
  }

  /** The unknown token stands for a word of the text, so it is ordinary. */
  isSpecial(id: number): boolean {
    const unknown = this.special("unk_token") ?? this.engine.model?.unk_token_id;
    return id !== unknown && (this.engine.get_added_tokens_decoder().get(id)?.special ?? false);
  }

  private bare(text: string): number[] {
    return this.engine.encode(text, { add_special_tokens: false }).ids;
  }

  encode(text: string): Encoded {
    if (text.length > LONGEST_TEXT)
      throw new InputError(`the text has ${text.length} characters; the limit is ${LONGEST_TEXT}`);
    const bare = text.trim() ? this.bare(text) : [];
    if (bare.length === 0) throw new InputError("the text is empty");
    const { ids } = this.engine.encode(text);
    if (!ids.every(Number.isInteger))
      throw new InputError("the text has a token that is not in the tokenizer's vocabulary");
    const first =
      range(ids.length - bare.length + 1).findLast((at) => sameShape(ids.slice(at, at + bare.length), bare)) ?? 0;
    return { ids, ordinary: range(bare.length).map((i) => first + i) };
  }

  /** The positions of every occurrence of `word`, in any letter case. The text is cut around each and tokenized again. */
  positionsOf(word: string, text: string, { ids, ordinary }: Encoded): number[] {
    const literal = word.trim().replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
    // Scripts without spaces have no word boundary to look for.
    const letter = "[\\p{sc=Latin}\\p{sc=Greek}\\p{sc=Cyrillic}\\p{N}\\p{M}]";
    const boundary = `(?:(?<!${letter})|(?!${letter}))`;
    const matches = literal ? [...text.matchAll(new RegExp(boundary + literal + boundary, "giu"))] : [];
    if (matches.length === 0) throw new InputError(`the word ${JSON.stringify(word)} is not in the text`);
    return matches.flatMap(({ index, 0: match }) => {
      const [before, through] = [text.slice(0, index).trimEnd(), text.slice(0, index + match.length)].map((part) =>
        part ? this.bare(part) : [],
      );
      const isAligned = [before, through].every((part) => part.every((id, i) => id === ids[ordinary[i]]));
      if (!isAligned || through.length <= before.length) {
        const tokens = JSON.stringify(ids.map((id) => this.token(id)));
        throw new InputError(
          `the word ${JSON.stringify(word)} has no tokens of its own in ${tokens}; give positions instead`,
        );
      }
      return ordinary.slice(before.length, through.length);
    });
  }
}
