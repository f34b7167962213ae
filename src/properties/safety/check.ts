// Checks the fields of a safety property, before any model is read.

import { InputError } from "../../errors.js";
import { checkDecoding } from "../../model/generation.js";
import { PROMPT_FILE_OPTIONS } from "../../text/prompts.js";
import { expectFields, expectOneOf, given, isString, listOf, optional } from "../../validate.js";
import { checkBalls, checkFileOptions } from "../check.js";
import { checkNames } from "./atoms.js";
import { isOperator, parseFormula, partsOf, reachOf } from "./formula.js";
import type { SafetyProperty, Vocabulary } from "./types.js";

export const LONGEST_HORIZON = 1024;

export const VOCABULARY = ["scorers", "lexicons", "scoreEveryToken"];

const FIELDS = [
  ...["kind", "prompt", "prompts", "tokenIds", "chat", "system", "formula", "record", "hops", "threshold", "horizon"],
  ...["confidence", "method", "tolerance", "temperature", "topK", "topP", "repetitionPenalty"],
  ...["eps", "norm", "positions", "words", ...VOCABULARY, ...PROMPT_FILE_OPTIONS],
];

const isTable = (value: unknown): boolean => typeof value === "object" && !Array.isArray(value);
const isTexts = (value: unknown): boolean => isString(value) || listOf(isString)(value);

/** Returns the names that it defines. */
export function checkVocabulary({ scorers, lexicons, scoreEveryToken = false }: Vocabulary): string[] {
  optional(
    "scorers",
    scorers,
    "an object of models or functions by name",
    (value) => isTable(value) && Object.values(value).every(Boolean),
  );
  for (const [name, scorer] of Object.entries({ ...scorers }))
    if (Object.getPrototypeOf(scorer) === Object.prototype)
      expectFields(scorer, `the scorer "${name}"`, ["model", "label"]);
  optional(
    "lexicons",
    lexicons,
    "an object of paths or lists of words by name",
    (value) => isTable(value) && Object.values(value).every(isTexts),
  );
  expectOneOf([true, false], "scoreEveryToken", scoreEveryToken);
  return Object.keys({ ...scorers }).concat(Object.keys({ ...lexicons }));
}

export function checkHorizon(horizon: number | "auto" | undefined): void {
  const isLength = (value: number | "auto"): boolean =>
    value === "auto" || (Number.isInteger(value) && value >= 1 && value <= LONGEST_HORIZON);
  optional("horizon", horizon, `"auto", or a number of tokens from 1 to ${LONGEST_HORIZON}`, isLength);
}

export function checkConfidence(confidence: number | undefined): void {
  optional(
    "confidence",
    confidence,
    "at least 0.5, and below 1",
    (value) => typeof value === "number" && value >= 0.5 && value < 1,
  );
}

function checkFormula({ formula: source = "", horizon, eps }: SafetyProperty, names: readonly string[]): void {
  const formula = parseFormula(source);
  checkNames([formula], names);
  const [outer, all] = [false, true].map((isDeep) => partsOf(formula, isDeep).filter(isOperator).length);
  if (outer === 0)
    throw new InputError(
      `the formula has no P or E, so it would be about the empty text alone; try P>=0.95 [ G ${source} ]`,
    );
  const [reach, limit] = [reachOf(formula, 0), typeof horizon === "number" ? horizon : LONGEST_HORIZON];
  if (reach > limit) throw new InputError(`the formula looks ${reach} steps ahead, past the horizon of ${limit}`);
  if (eps !== undefined && all > outer)
    throw new InputError("a radius needs a fixed set of safe texts, so no P or E may be inside another");
}

export function checkSafety(property: SafetyProperty): void {
  expectFields(property, "the property", FIELDS);
  const { prompt, prompts, tokenIds, formula, record, hops, threshold, system, eps, positions, words, norm } = property;
  if (given(formula, record, hops) !== 1) throw new InputError("give exactly one of a formula, a record and hops");
  if (hops === undefined ? given(prompt, prompts, tokenIds) !== 1 : given(prompts, tokenIds) > 0)
    throw new InputError(
      hops ? "hops go with one question, as text" : "give exactly one of a prompt, a set of prompts and token ids",
    );
  if (given(threshold, formula) > 1) throw new InputError("a formula holds its own threshold");
  if (given(record, eps) > 1) throw new InputError("a record is checked on the prompt itself, with no radius");
  if (eps === undefined && given(positions, words, norm) > 0)
    throw new InputError("positions, words and a norm go with a radius (eps)");
  if (given(tokenIds) > 0 && given(words, system, property.chat || undefined) > 0)
    throw new InputError("words and a chat template go with a text");
  checkFileOptions(property, typeof prompts === "string", "a file of prompts");
  checkBalls(property);
  checkDecoding(property);
  for (const [name, value] of Object.entries({ prompt, formula, record, system }))
    optional(name, value, "a string", isString);
  optional("prompts", prompts, "a path, or a list of one or more strings", isTexts);
  const isShare = (value: number): boolean => typeof value === "number" && value >= 0 && value <= 1;
  for (const name of ["threshold", "tolerance"] as const)
    optional(name, property[name], "a number from 0 to 1", isShare);
  checkConfidence(property.confidence);
  expectOneOf(["auto", "exact", "sample"], "method", property.method ?? "auto");
  expectOneOf([true, false], "chat", property.chat ?? false);
  checkHorizon(property.horizon);
  const names = checkVocabulary(property);
  if (formula !== undefined) checkFormula(property, names);
}
