// Reads a robustness property: which input, which positions, which balls.

import { range } from "../../kernels/shape.js";
import type { Balls } from "../domains/region.js";
import { InputError } from "../errors.js";
import { valuesOf } from "../graph/host.js";
import type { Feed } from "../graph/lower.js";
import { mainPort, padIdOf, type Sequence, sequenceOfIds, sequenceOfTensor } from "../model/feed.js";
import { completeFeed } from "../model/mask.js";
import type { Model } from "../model/model.js";
import { toHost } from "../model/tensor.js";
import type { Host } from "../onnx/model.js";
import type { RobustnessProperty } from "./types.js";
import { expectFields, expectOneOf, expectThat } from "./validate.js";

export interface Subject extends Balls {
  readonly feed: Feed;
  readonly tokens?: readonly string[];
}

interface Reading extends Pick<Subject, "tokens" | "positions"> {
  readonly sequence: Sequence;
  /** How many positions the caller can name. `positions` lists those that move by default. */
  readonly length: number;
}

export function checkRobustness(property: RobustnessProperty): void {
  expectFields(property, "the property", [
    "kind",
    "text",
    "tokenIds",
    "input",
    "positions",
    "words",
    "norm",
    "eps",
    "maxRadius",
    "label",
    "feed",
  ]);
  const { text, tokenIds, input, positions, words, norm = 2, eps, maxRadius = false } = property;
  const given = (...values: unknown[]): number => values.filter((value) => value !== undefined).length;
  if (given(text, tokenIds, input) !== 1)
    throw new InputError("give exactly one of a text, token ids and an input tensor");
  if (text !== undefined) expectThat(typeof text === "string", "text", "a string", text);
  if (given(positions, words) > 1) throw new InputError("give positions or words, not both");
  if (words !== undefined && text === undefined) throw new InputError("words can be named only in a text");
  const isList = (list: unknown, test: (item: unknown) => boolean): boolean =>
    Array.isArray(list) && list.length > 0 && list.every(test);
  if (positions !== undefined)
    expectThat(isList(positions, Number.isInteger), "positions", "a list of one or more whole numbers", positions);
  if (words !== undefined)
    expectThat(
      isList(words, (word) => typeof word === "string"),
      "words",
      "a list of one or more strings",
      words,
    );
  if (norm !== Number.POSITIVE_INFINITY) expectOneOf([1, 2, "inf"], "norm", norm);
  expectThat(typeof (property.feed ?? {}) === "object", "feed", "an object of inputs by name", property.feed);
  expectOneOf([true, false], "maxRadius", maxRadius);
  if (maxRadius === (eps !== undefined))
    throw new InputError("give either a radius (eps) or ask for the largest one (max radius)");
  if (eps !== undefined)
    expectThat(Number.isFinite(eps) && eps >= 0, "the radius (eps)", "a finite number that is not negative", eps);
}

/** Without `ordinary`, the ids are the caller's own, and runs of the padding id at either end are padding. */
function fromIds(model: Model, ids: readonly number[], ordinary?: number[]): Reading {
  if (ids.length === 0) throw new InputError("the list of token ids is empty");
  const bad = ids.find((id) => !(Number.isInteger(id) && id >= 0));
  expectThat(bad === undefined, "a token id", "a whole number that is not negative", bad);
  const { tokenizer } = model;
  const pad = ordinary ? undefined : padIdOf(model);
  const [first, last] = [ids.findIndex((id) => id !== pad), ids.findLastIndex((id) => id !== pad)];
  const hidden = ids.map((_, at) => at < first || at > last);
  return {
    sequence: sequenceOfIds(model, ids, hidden),
    length: ids.length,
    tokens: tokenizer && ids.map((id) => tokenizer.token(id)),
    positions: ordinary ?? range(ids.length).filter((at) => !hidden[at] && !tokenizer?.isSpecial(ids[at])),
  };
}

function fromText(model: Model, text: string, words?: readonly string[]): Reading {
  const { tokenizer, files } = model;
  if (!tokenizer) {
    const place =
      files.folders.length > 0
        ? `there is no tokenizer.json in ${files.folders[0]}`
        : "a model given as bytes has no tokenizer";
    throw new InputError(`${place}; name a tokenizer, or give token ids or a tensor in place of text`);
  }
  const encoded = tokenizer.encode(text);
  const reading = fromIds(model, encoded.ids, encoded.ordinary);
  return words
    ? { ...reading, positions: words.flatMap((word) => tokenizer.positionsOf(word, text, encoded)) }
    : reading;
}

async function readInput(model: Model, { text, tokenIds, input = [], words }: RobustnessProperty): Promise<Reading> {
  if (text !== undefined) return fromText(model, text, words);
  if (tokenIds !== undefined) return fromIds(model, Array.from(tokenIds as ArrayLike<number>, Number));
  const tensor = await toHost(input);
  const { name, takesIds } = mainPort(model);
  if (takesIds) {
    const isSequence = tensor.shape.filter((extent) => extent > 1).length <= 1;
    if (!isSequence)
      throw new InputError(
        `the model's "${name}" takes one sequence of token ids, but the input has shape [${tensor.shape}]`,
      );
    return fromIds(model, [...valuesOf(tensor)]);
  }
  const sequence = sequenceOfTensor(model, tensor);
  return { sequence, length: sequence.hidden.length, positions: range(sequence.hidden.length) };
}

export async function subjectOf(model: Model, property: RobustnessProperty): Promise<Subject> {
  const { sequence, tokens, length, positions: ordinary } = await readInput(model, property);
  const positions = [...new Set(property.positions ?? ordinary)].sort((a, b) => a - b);
  const outside = positions.find((position) => position < 0 || position >= length);
  if (outside !== undefined)
    throw new InputError(`position ${outside} is out of range: the input has positions 0 to ${length - 1}`);
  if (positions.length === 0) throw new InputError("the input has special tokens only; give positions");
  const { norm = 2 } = property;
  const given = new Map<string, Host>();
  for (const [name, value] of Object.entries(property.feed ?? {})) given.set(name, await toHost(value));
  const feed = await completeFeed(model, sequence, given);
  return { feed, tokens, positions, norm: norm === 1 || norm === 2 ? norm : "inf" };
}
