// Checks the fields of a property, before any model is read.

import { InputError } from "../errors.js";
import type { BoundsProperty, Constraint, Perturbation, RobustnessProperty } from "./types.js";
import { expectFields, expectOneOf, given, isString, listOf, optional } from "./validate.js";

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

export function checkRobustness(property: RobustnessProperty): void {
  expectFields(property, "the property", [...PERTURBATION, "maxRadius", ...KEPT]);
  checkPerturbation(property);
  const { eps, maxRadius = false, label, threshold, range, constraints, continuation } = property;
  expectOneOf([true, false], "maxRadius", maxRadius);
  if (maxRadius === (eps !== undefined))
    throw new InputError("give either a radius (eps) or ask for the largest one (max radius)");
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
  const isLength = (count: number): boolean => Number.isInteger(count) && count >= 1 && count <= LONGEST_CONTINUATION;
  optional("continuation", continuation, `a number of tokens from 1 to ${LONGEST_CONTINUATION}`, isLength);
}

export function checkBounds(property: BoundsProperty): void {
  expectFields(property, "the property", PERTURBATION);
  checkPerturbation(property);
  if (property.eps === undefined) throw new InputError("give a radius (eps)");
}
