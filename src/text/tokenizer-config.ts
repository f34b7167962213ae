// The changes that transformers 4.57 makes to a tokenizer.json when it loads one, by its configuration and its class.

import { randomUUID } from "node:crypto";
import { InputError } from "../errors.js";

type Json = Record<string, unknown>;

export interface AddedToken {
  readonly id?: number;
  readonly content: string;
  readonly special?: boolean;
  readonly normalized?: boolean;
  readonly single_word?: boolean;
  readonly lstrip?: boolean;
  readonly rstrip?: boolean;
}

/** A normalizer, a pre-tokenizer or a post-processor, which may be a sequence of others. */
export interface Stage extends Json {
  readonly type: string;
  readonly normalizers?: Stage[];
  readonly pretokenizers?: Stage[];
  readonly processors?: Stage[];
}

export interface Definition extends Json {
  readonly added_tokens?: readonly AddedToken[];
  readonly normalizer?: Stage | null;
  readonly pre_tokenizer?: Stage | null;
  readonly post_processor?: Stage | null;
  readonly model: Json & { readonly vocab: Record<string, number> | [string, number][] };
}

export const stagesOf = (stage: Stage | null | undefined): Stage[] =>
  stage ? [stage, ...(stage.normalizers ?? stage.pretokenizers ?? stage.processors ?? []).flatMap(stagesOf)] : [];

const SENTENCE_MARKS = { bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>" };
const ROBERTA = { ...SENTENCE_MARKS, pad_token: "<pad>" };
const BERT_NORMALIZER = { do_lower_case: true, strip_accents: null, tokenize_chinese_chars: true };
const ROBERTA_MASK = { content: "<mask>", lstrip: true, normalized: false };

/** Each class's defaults. A class ignores a setting of `BY_CLASS` for which it has none. */
const CLASSES: readonly [names: RegExp, defaults: Json][] = [
  [
    /^((distil|conv|mobile|squeeze|megatron)?bert|electra|ernie|layoutlm|lxmert|splinter)$/,
    {
      ...BERT_NORMALIZER,
      unk_token: "[UNK]",
      sep_token: "[SEP]",
      pad_token: "[PAD]",
      cls_token: "[CLS]",
      mask_token: "[MASK]",
    },
  ],
  [/^funnel$/, BERT_NORMALIZER],
  [/^mpnet$/, { ...ROBERTA, do_lower_case: true, strip_accents: null, unk_token: "[UNK]", mask_token: ROBERTA_MASK }],
  [/^(roberta|xlmroberta|camembert|bart|longformer|led)$/, { ...ROBERTA, mask_token: ROBERTA_MASK }],
  [/^(gpt2|gptneo|gptj|opt)$/, { eos_token: "<|endoftext|>" }],
  [/^gptneox$/, { eos_token: "<|endoftext|>", bos_token: "<|endoftext|>", add_bos_token: false, add_eos_token: false }],
  [/^((code)?llama|mistral|mixtral|phi3)$/, { ...SENTENCE_MARKS, add_bos_token: true, add_eos_token: false }],
  [/^gemma\d?$/, { bos_token: "<bos>", eos_token: "<eos>", add_bos_token: true, add_eos_token: false }],
  [/^cohere$/, { bos_token: "<BOS_TOKEN>", add_bos_token: true, add_eos_token: false }],
  [/^m?t5$/, { eos_token: "</s>", unk_token: "<unk>", pad_token: "<pad>" }],
];

const BY_CLASS = [...Object.keys(BERT_NORMALIZER), "add_bos_token", "add_eos_token"];

const SPECIAL = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"].map((name) => `${name}_token`);

export const contentOf = (token: unknown): string | undefined =>
  typeof token === "string" ? token : (token as AddedToken | null | undefined)?.content;

/** `BertTokenizerFast` and the model type `bert` are both "bert". */
const classOf = ({ tokenizer_class }: Json, model: Json): string =>
  `${tokenizer_class ?? model.tokenizer_class ?? model.model_type ?? ""}`
    .toLowerCase()
    .replace(/tokenizer.*|[-_]/g, "");

export function idsOf({ model: { vocab }, added_tokens = [] }: Definition): (token: string) => number | undefined {
  return (token) => {
    const added = added_tokens.find(({ content }) => content === token);
    if (added) return added.id;
    if (!Array.isArray(vocab)) return Object.hasOwn(vocab, token) ? vocab[token] : undefined;
    const at = vocab.findIndex(([piece]) => piece === token);
    return at < 0 ? undefined : at;
  };
}

/** With no class, transformers cannot load it at all, and the settings are taken at their word. */
function settingsOf(definition: Definition, config: Json, name: string): Json {
  if (!name) return config;
  const [, defaults = {}] = CLASSES.find(([names]) => names.test(name)) ?? [];
  const idOf = idsOf(definition);
  const known = Object.entries(defaults).filter(
    ([key, token]) => !SPECIAL.includes(key) || idOf(contentOf(token) as string) !== undefined,
  );
  const read = Object.entries(config).filter(([key]) => key in defaults || !BY_CLASS.includes(key));
  return Object.fromEntries([...known, ...read]);
}

/** The library numbers new tokens in this order, and wants every flag spelled out. */
function addedTokensOf(definition: Definition, settings: Json, config: Json): AddedToken[] {
  const tokens = new Map((definition.added_tokens ?? []).map((token) => [token.content, token]));
  const put = (token: AddedToken): void => {
    tokens.set(token.content, { ...token, id: tokens.get(token.content)?.id });
  };
  for (const token of Object.values({ ...(settings.added_tokens_decoder as Record<number, AddedToken>) })) put(token);
  const older = Object.entries({ ...(settings.added_tokens as Record<string, number>) }).sort(([, a], [, b]) => a - b);
  for (const [content] of older) if (!tokens.has(content)) put({ content });
  const named = [
    ...SPECIAL.map((key) => [settings[key], key in config] as const),
    ...[settings.additional_special_tokens, settings.extra_special_tokens]
      .flatMap((list) => Object.values({ ...(list as object) }))
      .map((token) => [token, false] as const),
  ];
  for (const [token, yieldsToListed] of named) {
    const content = contentOf(token);
    if (!content) continue;
    const listed = tokens.get(content);
    if (listed && (yieldsToListed || typeof token === "string")) put({ ...listed, special: true });
    else put({ ...(typeof token === "object" && token), content, special: true });
  }
  const [idOf, { vocab }] = [idsOf({ ...definition, added_tokens: [] }), definition.model];
  let next = Array.isArray(vocab) ? vocab.length : Object.keys(vocab).length;
  return [...tokens.values()].map(({ content, special = false, normalized = !special, ...flags }) => {
    const { single_word = false, lstrip = false, rstrip = false } = flags;
    return { id: idOf(content) ?? next++, content, special, normalized, single_word, lstrip, rstrip };
  });
}

function withNormalizer(definition: Definition, settings: Json): Definition {
  const { normalizer } = definition;
  if (normalizer?.type !== "BertNormalizer") return definition;
  const {
    do_lower_case: lowercase = normalizer.lowercase,
    strip_accents = normalizer.strip_accents,
    tokenize_chinese_chars: handle_chinese_chars = normalizer.handle_chinese_chars,
  } = settings;
  return { ...definition, normalizer: { ...normalizer, lowercase, strip_accents, handle_chinese_chars } };
}

const WORD_START = "▁";

/** Given `add_prefix_space`, Llama's and T5's classes build these stages again from their SentencePiece model. */
function rebuilt(definition: Definition, { add_prefix_space: adds, legacy }: Json, isLlama: boolean): Definition {
  const isLegacy = legacy ?? true;
  const prepend_scheme = !adds ? "never" : isLegacy ? "always" : "first";
  const metaspace = { type: "Metaspace", replacement: WORD_START, prepend_scheme, split: !isLlama };
  const sequence = (normalizers: Stage[]): Stage => ({ type: "Sequence", normalizers });
  if (isLlama && !isLegacy) return { ...definition, normalizer: null, pre_tokenizer: metaspace };
  if (isLlama) {
    const spaces = { type: "Replace", pattern: { String: " " }, content: WORD_START };
    const normalizer = sequence(adds ? [{ type: "Prepend", prepend: WORD_START }, spaces] : [spaces]);
    return { ...definition, normalizer, pre_tokenizer: null };
  }
  const normalizer = sequence([
    ...stagesOf(definition.normalizer).filter(({ type }) => type === "Precompiled"),
    { type: "Strip", strip_left: false, strip_right: true },
    { type: "Replace", pattern: { Regex: " {2,}" }, content: WORD_START },
  ]);
  return { ...definition, normalizer, pre_tokenizer: metaspace, decoder: metaspace };
}

function withPrefixSpace(definition: Definition, settings: Json, name: string): Definition {
  const { pre_tokenizer: stage } = definition;
  const stages = stagesOf(stage);
  const isGiven = typeof settings.add_prefix_space === "boolean";
  const isByteLevel = stages.some(({ type }) => type === "ByteLevel");
  if (isGiven && !isByteLevel && /^(llama|mistral|mixtral|phi3|m?t5)$/.test(name))
    return rebuilt(definition, settings, !name.endsWith("t5"));
  if (!stage || !(isGiven || name)) return definition;
  const add_prefix_space = settings.add_prefix_space ?? false;
  const changed = (own: Stage): Stage => (own.type === "ByteLevel" ? { ...own, add_prefix_space } : own);
  const inner = name === "bloom" && add_prefix_space && stage.pretokenizers?.map(changed);
  return { ...definition, pre_tokenizer: inner ? { ...stage, pretokenizers: inner } : changed(stage) };
}

/** The classes that read `add_bos_token` replace the template, whatever it was. */
function withEnds(definition: Definition, settings: Json, name: string): Definition {
  if (!name || !("add_bos_token" in settings)) return definition;
  const idOf = idsOf(definition);
  const [first, last] = ["bos", "eos"].map((end) => {
    if (!settings[`add_${end}_token`]) return [];
    const token = contentOf(settings[`${end}_token`]);
    if (!token) throw new InputError(`the tokenizer's class adds a ${end}_token, and its configuration names none`);
    return [token];
  });
  const around = (id: string, type_id: number): Json[] => {
    const special = (token: string): Json => ({ SpecialToken: { id: token, type_id } });
    return [...first.map(special), { Sequence: { id, type_id } }, ...last.map(special)];
  };
  const post_processor = {
    type: "TemplateProcessing",
    single: around("A", 0),
    pair: [...around("A", 0), ...around("B", 1)],
    special_tokens: Object.fromEntries([...first, ...last].map((id) => [id, { id, ids: [idOf(id)], tokens: [id] }])),
  };
  return { ...definition, post_processor };
}

/**
 * `config` is tokenizer_config.json, and `model` is config.json. `matched` are the added tokens as the library must find them
 * in a text. The Node binding has no switch for `split_special_tokens`, so those are left out, or hold their ids under a name
 * that no text has.
 */
export function configured(
  given: Definition,
  config: Json,
  model: Json,
): { definition: Definition; matched: readonly AddedToken[] } {
  const name = classOf(config, model);
  const settings = settingsOf(given, config, name);
  const added_tokens = addedTokensOf(given, settings, config);
  const definition = withEnds(
    withPrefixSpace(withNormalizer({ ...given, added_tokens }, settings), settings, name),
    settings,
    name,
  );
  const idOf = idsOf({ ...given, added_tokens: [] });
  const hidden = (token: AddedToken): AddedToken[] =>
    !token.special ? [token] : idOf(token.content) === undefined ? [{ ...token, content: randomUUID() }] : [];
  return { definition, matched: settings.split_special_tokens ? added_tokens.flatMap(hidden) : added_tokens };
}
