// Tokens, types and places. The expected tokens are those of transformers 4.57 on the same three files.

import { join } from "node:path";
import { expect, it } from "vitest";
import { certify } from "../../src/index.js";
import { readTokenizerConfig } from "../../src/model/files.js";
import { encodeChat } from "../../src/text/chat.js";
import { Tokenizer } from "../../src/text/tokenizer.js";
import { saved } from "../support/families.js";
import { INT64, Writer } from "../support/onnx.js";
import { scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const vocabularyOf = (pieces) => Object.fromEntries(pieces.split(" ").map((piece, id) => [piece, id]));
const FLAGS = { special: true, single_word: false, lstrip: false, rstrip: false, normalized: false };
const specials = (pieces) => pieces.split(" ").map((content, id) => ({ id, content, ...FLAGS }));

const BERT = {
  added_tokens: specials("[UNK] [CLS] [SEP] [PAD] [MASK]"),
  normalizer: {
    type: "BertNormalizer",
    clean_text: true,
    handle_chinese_chars: true,
    strip_accents: null,
    lowercase: true,
  },
  pre_tokenizer: { type: "BertPreTokenizer" },
  post_processor: { type: "BertProcessing", cls: ["[CLS]", 1], sep: ["[SEP]", 2] },
  decoder: { type: "WordPiece", prefix: "##", cleanup: true },
  model: {
    type: "WordPiece",
    unk_token: "[UNK]",
    continuing_subword_prefix: "##",
    max_input_chars_per_word: 100,
    vocab: vocabularyOf("[UNK] [CLS] [SEP] [PAD] [MASK] good bad Good cafe café οσ ος 好 ##好 [ ] sep ##s"),
  },
};
const BYTES = { type: "ByteLevel", add_prefix_space: false, trim_offsets: true, use_regex: true };
const ROBERTA = {
  added_tokens: specials("<s> <pad> </s> <unk> <mask>"),
  normalizer: null,
  pre_tokenizer: BYTES,
  post_processor: {
    type: "RobertaProcessing",
    cls: ["<s>", 0],
    sep: ["</s>", 2],
    trim_offsets: true,
    add_prefix_space: false,
  },
  decoder: BYTES,
  model: {
    type: "BPE",
    vocab: vocabularyOf("<s> <pad> </s> <unk> <mask> a b Ġ Ġa ab . ð Ł ĺ Ģ"),
    merges: ["Ġ a", "a b"],
  },
};
const [bert, roberta] = [{ model_type: "bert" }, { model_type: "roberta" }];
const CASED = { ...BERT, normalizer: { ...BERT.normalizer, lowercase: false } };
const GENERIC = { tokenizer_class: "PreTrainedTokenizerFast" };

const CASES = {
  "a Chinese character past the basic plane": [BERT, {}, bert, ["bad𠀀"], "[CLS] bad [UNK] [SEP]"],
  "a final sigma": [BERT, {}, bert, ["ΟΣ"], "[CLS] οσ [SEP]"],
  "a decomposed accent, and U+0085": [BERT, {}, bert, ["cafe\u0301 good\u0085s"], "[CLS] cafe good ##s [SEP]"],
  "do_lower_case off": [BERT, { do_lower_case: false }, bert, ["Good café"], "[CLS] Good café [SEP]"],
  "do_lower_case by the class's default": [CASED, {}, bert, ["Good"], "[CLS] good [SEP]"],
  "do_lower_case in a class that ignores it": [
    CASED,
    { ...GENERIC, do_lower_case: true },
    bert,
    ["Good"],
    "[CLS] Good [SEP]",
  ],
  strip_accents: [BERT, { strip_accents: false }, bert, ["Café"], "[CLS] café [SEP]"],
  tokenize_chinese_chars: [BERT, { tokenize_chinese_chars: false }, bert, ["好好"], "[CLS] 好 ##好 [SEP]"],
  split_special_tokens: [BERT, { split_special_tokens: true }, bert, ["[SEP]"], "[CLS] [ sep ] [SEP]"],
  "a token that only the configuration adds": [
    BERT,
    { additional_special_tokens: ["<x>"] },
    bert,
    ["good<x>"],
    "[CLS] good <x> [SEP]",
  ],
  "BERT's pair": [BERT, {}, bert, ["good", "bad"], "[CLS] good [SEP] bad [SEP]", "00011"],
  "RoBERTa's pair": [ROBERTA, {}, roberta, ["a", "b"], "<s> a </s> </s> b </s>"],
  add_prefix_space: [ROBERTA, { add_prefix_space: true }, roberta, ["a"], "<s> Ġa </s>"],
  "RoBERTa's mask, which takes its space": [ROBERTA, {}, roberta, ["a <mask>"], "<s> a <mask> </s>"],
  "Llama's ends": [
    ROBERTA,
    { tokenizer_class: "LlamaTokenizer", add_bos_token: false, add_eos_token: true },
    {},
    ["a"],
    "a </s>",
  ],
  "truncation and padding, which are off": [
    { ...BERT, truncation: { direction: "Right", max_length: 3, strategy: "LongestFirst", stride: 0 } },
    {},
    bert,
    ["good bad"],
    "[CLS] good bad [SEP]",
  ],
};

it.each(Object.entries(CASES))(
  "gives transformers' tokens: %s",
  async (_, [definition, config, model, texts, tokens, types]) => {
    const tokenizer = new Tokenizer(definition, config, model);
    const encoded = await tokenizer.encode(...texts);
    expect(encoded.ids.map((id) => tokenizer.token(id)).join(" ")).toBe(tokens);
    expect(encoded.types.join("")).toBe(types ?? "0".repeat(encoded.ids.length));
  },
);

it("reads the added and the special tokens of an older folder", async () => {
  const files = {
    "added_tokens.json": { goodbad: 18 },
    "special_tokens_map.json": { additional_special_tokens: ["<x>"] },
  };
  const tokenizer = new Tokenizer(BERT, await readTokenizerConfig([saved(join(folder, "older"), files)]), bert);
  expect(await tokenizer.bare("GoodBad <x>")).toEqual([18, 19]);
});

it("finds a word's tokens by their offsets, past a character of two code units", async () => {
  const tokenizer = new Tokenizer(ROBERTA, {});
  const encoded = await tokenizer.encode("😀 a b.", "a");
  expect(["a", "B"].map((word) => tokenizer.positionsOf(word, encoded))).toEqual([
    [5, 11],
    [6, 7],
  ]);
});

it("finds the user's message in a chat that repeats its words", async () => {
  const template = "a.{{ messages[0].content | trim }}.a";
  const { segments } = await encodeChat(new Tokenizer(ROBERTA, {}), template, {}, " a.a ");
  expect(segments[0].spans.map(({ position }) => position)).toEqual([2, 3, 4]);
});

it("edits the text, and not a special token that a variant spells", async () => {
  const w = new Writer();
  const table = Object.keys(BERT.model.vocab).flatMap((piece) => (piece === "bad" ? [0, 2] : [1, 0]));
  const second = w.op(
    "Gather",
    [w.op("Gather", [w.tensor(table, [18, 2]), w.input("ids", [1, "n"], INT64)]), w.ints([1], [])],
    { axis: 1 },
  );
  const model = saved(join(folder, "second"), { "model.onnx": w.finish(second), "tokenizer.json": BERT });
  const property = { kind: "edits", text: "good", maxEdits: 1, variants: { good: ["[SEP]", "bad"] } };
  expect(await certify({ model, property })).toMatchObject({ verdict: "falsified", witness: { text: "bad" } });
});

it.each([
  [{ model: { ...ROBERTA.model, dropout: 0.1 } }, /tokens are random/],
  [{ normalizer: { type: "Precompiled", precompiled_charsmap: null } }, /has no table/],
  [
    { post_processor: { type: "TemplateProcessing", single: [{ SpecialToken: { id: "?" } }], pair: [] } },
    /not in its vocabulary/,
  ],
  [{ model: undefined }, /no vocabulary/],
])("refuses %j", (change, message) => {
  expect(() => new Tokenizer({ ...ROBERTA, ...change }, {})).toThrow(message);
});
