// How a model decodes: the caller's settings over its generation_config.json.

import { InputError } from "../errors.js";
import type { Decoding } from "../text/distribution.js";
import type { Json } from "./files.js";
import type { Model } from "./model.js";

const IMPLEMENTED = ["do_sample", "temperature", "top_k", "top_p", "repetition_penalty"];

/** These change no token's probability. The horizon stands in for a greatest length. */
const HARMLESS =
  /^_|_version$|^(bos|eos|pad|decoder_start)_token_id$|^max_(length|new_tokens|time)$|cache|^output_|^return_|^num_return_|^(length_penalty|early_stopping|renormalize_logits)$/;

/** Settings that do nothing at 1. All others do nothing at 0, false or null. */
const NEUTRAL_AT_ONE = ["num_beams", "num_beam_groups", "typical_p", "encoder_repetition_penalty", "guidance_scale"];

/** An id of 0 is a token like any other. */
const isNeutral = (key: string, value: unknown): boolean =>
  value === null ||
  (NEUTRAL_AT_ONE.includes(key) ? value === 1 : !key.endsWith("_id") && (!value || `${value}` === ""));

const RANGES: Record<keyof Decoding, [string, (value: number) => boolean]> = {
  temperature: ["0 or more", (value) => value >= 0],
  topK: ["a whole number, 0 or more", (value) => Number.isInteger(value) && value >= 0],
  topP: ["above 0, and at most 1", (value) => value > 0 && value <= 1],
  repetitionPenalty: ["above 0", (value) => value > 0],
};

/** Older models keep these in config.json. */
const IN_MODEL_CONFIG =
  /^(temperature|top_[kp]|typical_p|do_sample|num_beam(s|_groups)|min_length|bad_words_ids|.*(_penalty|_ngram_size|suppress_tokens)|forced_.*)$/;

/** There, transformers wrote out its own defaults too, which say nothing of the model. */
const settingsIn = (config: Json): Json =>
  Object.fromEntries(
    Object.entries(config).filter(
      ([key, value]) => IN_MODEL_CONFIG.test(key) && !["do_sample false", "top_k 50"].includes(`${key} ${value}`),
    ),
  );

export function checkDecoding(decoding: Partial<Decoding>): void {
  for (const [name, [expected, holds]] of Object.entries(RANGES)) {
    const own = decoding[name as keyof Decoding];
    if (own !== undefined && !(Number.isFinite(own) && holds(own)))
      throw new InputError(`${name} must be ${expected}, not ${own}`);
  }
}

export function decodingOf({ files }: Model, given: Partial<Decoding>): Decoding {
  const config = Object.keys(files.generationConfig).length > 0 ? files.generationConfig : settingsIn(files.config);
  const [key, value] =
    Object.entries(config).find(
      ([key, value]) => !(IMPLEMENTED.includes(key) || HARMLESS.test(key) || isNeutral(key, value)),
    ) ?? [];
  if (key)
    throw new InputError(
      `the model's generation config sets ${key} = ${JSON.stringify(value)}, which is not implemented`,
    );
  const isGreedy = config.do_sample === false && (given.topK ?? given.topP) === undefined;
  const decoding = {
    temperature: given.temperature ?? (isGreedy ? 0 : (config.temperature ?? 1)),
    topK: given.topK ?? config.top_k ?? 0,
    topP: given.topP ?? config.top_p ?? 1,
    repetitionPenalty: given.repetitionPenalty ?? config.repetition_penalty ?? 1,
  } as Decoding;
  checkDecoding(decoding);
  return decoding;
}
