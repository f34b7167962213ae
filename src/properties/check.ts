// Checks the fields of a property, before any model is read.

import { InputError } from "../errors.js";
import { FORMATS } from "../text/read.js";
import type { FileOptions } from "../text/table.js";
import {
  expectFields,
  expectOneOf,
  expectThat,
  given,
  isString,
  listOf,
  optional,
  optionalCount,
} from "../validate.js";
import type { EditsProperty } from "./edits/types.js";
import type { BoundsProperty, Constraint, Keeping, Perturbation, RobustnessProperty } from "./types.js";

const PERTURBATION = [
  "kind",
  "text",
  "pair",
  "tokenIds",
  "image",
  "input",
  "feed",
  "positions",
  "words",
  "norm",
  "eps",
  "output",
];
const KEPT = ["label", "threshold", "range", "constraints", "continuation"];

/** Each token of a continuation costs an evaluation, and a pass over the vocabulary in every bound. */
const LONGEST_CONTINUATION = 256;

export function checkBalls({ positions, words, norm, eps }: Perturbation): void {
  if (given(positions, words) > 1) throw new InputError("give positions or words, not both");
  optional("positions", positions, "a list of one or more whole numbers", listOf(Number.isInteger));
  optional("words", words, "a list of one or more strings", listOf(isString));
  optional(
    "the radius (eps)",
    eps,
    "a finite number that is not negative",
    (value) => Number.isFinite(value) && value >= 0,
  );
  if (norm !== undefined && norm !== Number.POSITIVE_INFINITY) expectOneOf([1, 2, "inf"], "norm", norm);
}

/** `isFile` says whether there is a file for them to be about, and `what` names the kind. */
export function checkFileOptions(options: FileOptions, isFile: boolean, what: string): void {
  const { format, textColumn, pairColumn, labelColumn, ignoreColumns } = options;
  if (!isFile && given(format, textColumn, pairColumn, labelColumn, ignoreColumns) > 0)
    throw new InputError(`a format and columns go with ${what}`);
  if (format !== undefined) expectOneOf(FORMATS, "format", format);
  const isColumn = (column: unknown): boolean => isString(column) || (Number.isInteger(column) && Number(column) >= 1);
  for (const [name, column] of Object.entries({ textColumn, pairColumn, labelColumn }))
    optional(name, column, "a column's name, or its number from 1", isColumn);
  optional("ignoreColumns", ignoreColumns, "a list of columns' names, or of their numbers from 1", listOf(isColumn));
}

function checkPerturbation(property: Perturbation): void {
  const { text, pair, tokenIds, image, input, feed, positions, words, output } = property;
  if (given(text, tokenIds, image, input) !== 1)
    throw new InputError("give exactly one of a text, token ids, an image and an input tensor");
  if (given(image, positions) > 1) throw new InputError("an image has one ball around all of it, and no positions");
  optional("image", image, "a path or bytes", (value) => isString(value) || value instanceof Uint8Array);
  if (given(words, pair) > 0 && text === undefined) throw new InputError("words and a pair go with a text");
  for (const [name, value] of Object.entries({ text, pair, output })) optional(name, value, "a string", isString);
  optional("feed", feed, "an object of inputs by name", (value) => typeof value === "object");
  checkBalls(property);
}

function isConstraint(constraint: Constraint): boolean {
  expectFields(constraint, "a constraint", ["weights", "above", "below"]);
  const limits = [constraint.above, constraint.below].filter((limit) => limit !== undefined);
  return [constraint.weights, limits].every(listOf(Number.isFinite));
}

function checkKept({ label, threshold, range, constraints, continuation }: Keeping): void {
  if (given(range ?? label, threshold, constraints, continuation) > 1) {
    throw new InputError("give at most one of a label or its range, a threshold, constraints and a continuation");
  }
  optional(
    "threshold",
    threshold,
    "a probability between 0 and 1",
    (value) => typeof value === "number" && value > 0 && value < 1,
  );
  const isRange = (ends: readonly number[]): boolean =>
    listOf((end) => typeof end === "number")(ends) &&
    ends.length === 2 &&
    ends[0] < ends[1] &&
    ends.some(Number.isFinite);
  optional("range", range, "a lower and a higher number, of which one may be infinite", isRange);
  optional(
    "constraints",
    constraints,
    "a list of { weights, above, below } with finite numbers and at least one limit",
    listOf(isConstraint),
  );
  optionalCount("continuation", continuation, LONGEST_CONTINUATION);
}

export function checkRobustness(property: RobustnessProperty): void {
  expectFields(property, "the property", [...PERTURBATION, "maxRadius", ...KEPT]);
  checkPerturbation(property);
  const { eps, maxRadius = false } = property;
  expectOneOf([true, false], "maxRadius", maxRadius);
  if (maxRadius === (eps !== undefined))
    throw new InputError("give either a radius (eps) or ask for the largest one (max radius)");
  checkKept(property);
}

const MOST_NEIGHBOURS = 1000;

export function checkEdits(property: EditsProperty): void {
  const [tables, switches] = [
    ["synonyms", "variants"],
    ["typos", "case", "punctuation"],
  ] as const;
  expectFields(property, "the property", [
    "kind",
    "text",
    "pair",
    "output",
    "maxEdits",
    "neighbours",
    ...tables,
    ...switches,
    ...KEPT,
  ]);
  const { text, pair, output, maxEdits, neighbours } = property;
  if (text === undefined) throw new InputError("give a text, or data");
  checkPerturbation({ text, pair, output });
  expectThat(
    Number.isSafeInteger(maxEdits) && maxEdits >= 0,
    "the most edits (maxEdits)",
    "a whole number, 0 or more",
    maxEdits,
  );
  optionalCount("neighbours", neighbours, MOST_NEIGHBOURS);
  const isTable = (table: unknown): boolean =>
    isString(table) || typeof table === "function" || [Object.prototype, null].includes(Object.getPrototypeOf(table));
  for (const name of tables) optional(name, property[name], "a path, a plain object of lists, or a function", isTable);
  for (const name of switches) expectOneOf([true, false], name, property[name] ?? false);
  if (![...tables, ...switches, "neighbours" as const].some((name) => property[name]))
    throw new InputError("name at least one set of edits: synonyms, variants, neighbours, typos, case or punctuation");
  checkKept(property);
}

export function checkBounds(property: BoundsProperty): void {
  expectFields(property, "the property", PERTURBATION);
  checkPerturbation(property);
  if (property.eps === undefined) throw new InputError("give a radius (eps)");
}
