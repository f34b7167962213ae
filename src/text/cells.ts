// Tokenizes many texts that share their words. Most tokenizers never join across a space, so each word is done once.

import type { Tokenizer } from "./tokenizer.js";

/** These cut the text at spaces, or before them. */
const CUTTING = ["BertPreTokenizer", "Whitespace", "WhitespaceSplit", "ByteLevel"];

/** These treat each word by itself, wherever it stands. */
const LOCAL = [
  ...CUTTING,
  "Sequence",
  "Digits",
  "Punctuation",
  "Metaspace",
  "BertNormalizer",
  "Lowercase",
  "StripAccents",
  "NFC",
  "NFD",
  "NFKC",
  "NFKD",
  "Precompiled",
];

interface Stage {
  readonly type: string;
  readonly use_regex?: boolean;
  readonly prepend_scheme?: string;
  readonly normalizers?: Stage[];
  readonly pretokenizers?: Stage[];
}

const stagesOf = (stage: Stage | null | undefined): Stage[] =>
  stage ? [stage, ...(stage.normalizers ?? stage.pretokenizers ?? []).flatMap(stagesOf)] : [];

/** Whether a text's tokens are those of its cells, each a word with the spaces before it. */
export function isCellwise({ definition }: Tokenizer): boolean {
  const stages = [definition.normalizer, definition.pre_tokenizer].flatMap((stage) => stagesOf(stage as Stage));
  const added = (definition.added_tokens ?? []) as { content: string; rstrip?: boolean }[];
  return (
    stages.some(({ type }) => CUTTING.includes(type)) &&
    stages.every(
      ({ type, use_regex, prepend_scheme }) =>
        LOCAL.includes(type) && use_regex !== false && prepend_scheme !== "first",
    ) &&
    !added.some(({ content, rstrip }) => rstrip || /\S\s/.test(content)) &&
    !(definition.model as { fuse_unk?: boolean }).fuse_unk
  );
}

/** In a script without spaces every variant is a new cell. */
const MOST_CELLS = 2 ** 16;

/** The same as `tokenizer.bare`, for the variants of one text. */
export function quickTokens(tokenizer: Tokenizer): (text: string) => number[] {
  if (!isCellwise(tokenizer)) return (text) => tokenizer.bare(text);
  const known = new Map<string, number[]>();
  return (text) => {
    const ids: number[] = [];
    if (known.size > MOST_CELLS) known.clear();
    for (const cell of text.split(/(?<=\S)(?= )/)) {
      if (!known.has(cell)) known.set(cell, tokenizer.bare(cell));
      ids.push(...(known.get(cell) as number[]));
    }
    return ids;
  };
}
