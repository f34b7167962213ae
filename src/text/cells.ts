// Whether a word's tokens are its own, whatever the rest of the text holds. Most tokenizers never join across a space.

import type { Tokenizer } from "./tokenizer.js";
import { stagesOf } from "./tokenizer-config.js";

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

/** Whether a text's tokens are those of its cells, each a word with the spaces before it. */
export function isCellwise({ definition }: Tokenizer): boolean {
  const stages = [definition.normalizer, definition.pre_tokenizer].flatMap(stagesOf);
  const cutter = stages.find(({ type }) => type === "Metaspace" || CUTTING.includes(type));
  return (
    CUTTING.includes(cutter?.type ?? "") &&
    stages.every(
      ({ type, use_regex, prepend_scheme }) =>
        LOCAL.includes(type) && use_regex !== false && prepend_scheme !== "first",
    ) &&
    !definition.added_tokens?.some(({ content, rstrip }) => rstrip || /\S\s/.test(content))
  );
}

/** A normalizer may drop a control character or a lone mark, or turn either into a space, and so move a cell's edge. */
export const isPlainCell = (cell: string): boolean => /^(?: *[\p{L}\p{N}\p{P}\p{S}]\p{M}*)+$/u.test(cell);
