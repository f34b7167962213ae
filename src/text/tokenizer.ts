// Text to token ids, by a Hugging Face tokenizer.json.

import { Tokenizer as Engine } from "@huggingface/tokenizers";
import { range } from "../../kernels/shape.js";
import { InputError, messageOf } from "../errors.js";
import { wholeWords } from "./patterns.js";

/** Far past any model's length. Longer text is refused before it is tokenized. */
const LONGEST_TEXT = 1_000_000;

type Json = Record<string, unknown>;

export interface Encoded {
  readonly ids: number[];
  /** The token type of each position. */
  readonly types: number[];
  /** Each text, and the positions that come from it and not from the template around it. */
  readonly segments: { readonly text: string; readonly positions: number[] }[];
}

export class Tokenizer {
  private readonly engine: Engine;

  constructor(
    readonly definition: Json,
    private readonly config: Json,
  ) {
    try {
      this.engine = new Engine(definition, config);
    } catch (cause) {
      throw new InputError(`tokenizer.json is not a tokenizer that can be used: ${messageOf(cause)}`, { cause });
    }
  }

  special(name: string): number | undefined {
    const token = this.config[name] as string | { content?: string } | null | undefined;
    const content = typeof token === "string" ? token : token?.content;
    return content ? this.engine.token_to_id(content) : undefined;
  }

  get padId(): number | undefined {
    return this.special("pad_token") ?? (this.definition.padding as { pad_id?: number } | null)?.pad_id;
  }

  get specialTokens(): string[] {
    return [...this.engine.get_added_tokens_decoder().values()].flatMap(({ special, content }) =>
      special ? content : [],
    );
  }

  token(id: number): string {
    return this.engine.id_to_token(id) ?? `#${id}`;
  }

  /** The unknown token stands for a word of the text, so it is ordinary. */
  isSpecial(id: number): boolean {
    const unknown = this.special("unk_token") ?? this.engine.model?.unk_token_id;
    return id !== unknown && (this.engine.get_added_tokens_decoder().get(id)?.special ?? false);
  }

  /** Without the special tokens around it. */
  bare(text: string): number[] {
    return this.engine.encode(text, { add_special_tokens: false }).ids;
  }

  decode(ids: readonly number[]): string {
    return this.engine.decode([...ids], { clean_up_tokenization_spaces: false });
  }

  encode(text: string, pair?: string): Encoded {
    const texts = pair === undefined ? [text] : [text, pair];
    const parts = texts.map((own) => {
      if (own.length > LONGEST_TEXT)
        throw new InputError(`the text has ${own.length} characters; the limit is ${LONGEST_TEXT}`);
      const bare = own.trim() ? this.bare(own) : [];
      if (bare.length === 0) throw new InputError("the text is empty");
      return bare;
    });
    const { ids, token_type_ids: types = [] } = this.engine.encode(text, {
      text_pair: pair,
      return_token_type_ids: true,
    });
    if (!ids.every(Number.isInteger))
      throw new InputError("the text has a token that is not in the tokenizer's vocabulary");
    // Each text is found from the end, before the one after it.
    let end = ids.length;
    const segments = range(texts.length)
      .reverse()
      .map((i) => {
        const { length } = parts[i];
        end =
          range(Math.max(0, end - length + 1)).findLast((at) => parts[i].every((id, j) => id === ids[at + j])) ?? -1;
        if (end < 0) throw new InputError("the tokenizer's template leaves out the text, or the second of the pair");
        return { text: texts[i], positions: range(length).map((j) => end + j) };
      });
    return { ids, types, segments: segments.reverse() };
  }

  /** The positions of every occurrence of `word`, in any letter case. */
  positionsOf(word: string, { ids, segments }: Encoded): number[] {
    const positions = segments.flatMap(({ text, positions: own }) => this.occurrences(word, text, ids, own));
    if (positions.length === 0) throw new InputError(`the word ${JSON.stringify(word)} is not in the text`);
    return positions;
  }

  /** The text is cut around each occurrence, and tokenized again. */
  private occurrences(word: string, text: string, ids: readonly number[], ordinary: readonly number[]): number[] {
    const matches = word.trim() ? [...text.matchAll(wholeWords([word], "g"))] : [];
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
