// Reads a property: which input, which positions, which balls.

import { range } from "../../kernels/shape.js";
import type { DomainName } from "../domains/index.js";
import type { Balls } from "../domains/region.js";
import { InputError } from "../errors.js";
import { valuesOf } from "../graph/host.js";
import type { Feed } from "../graph/lower.js";
import { hasMask, mainPort, padIdOf, type Sequence, sequenceOfIds, sequenceOfTensor } from "../model/feed.js";
import { sequenceOfImage } from "../model/image.js";
import { completeFeed } from "../model/mask.js";
import { type Model, portFor, tokenizerOf } from "../model/model.js";
import { toHost } from "../model/tensor.js";
import { type Host, isFloat } from "../onnx/model.js";
import type { Encoded } from "../text/tokenizer.js";
import { expectThat } from "../validate.js";
import type { BallResult, Draft, Perturbation } from "./types.js";

export interface Subject extends Balls {
  readonly feed: Feed;
  readonly tokens?: readonly string[];
  /** The last position that is not padding: of the decoder, if there is one. */
  last(): number;
  /** The same balls, with these tokens after the last. */
  followedBy(ids: readonly number[]): Promise<Subject>;
}

interface Reading extends Pick<Subject, "tokens" | "positions"> {
  readonly sequence: Sequence;
  /** How many positions the caller can name. `positions` lists those that move by default. */
  readonly length: number;
}

/** Without `ordinary`, the ids are the caller's own, and runs of the padding id at either end are padding. */
function fromIds(model: Model, ids: readonly number[], ordinary?: number[]): Reading {
  if (ids.length === 0) throw new InputError("the list of token ids is empty");
  const bad = ids.find((id) => !(Number.isInteger(id) && id >= 0));
  expectThat(bad === undefined, "a token id", "a whole number that is not negative", bad);
  const { tokenizer } = model;
  const { bos_token_id, eos_token_id } = model.files.config;
  // Without a mask nothing is hidden, and an id that also starts or ends a text may be meant as that.
  const canHide = !ordinary && hasMask(model) && ![bos_token_id, eos_token_id].flat().includes(padIdOf(model));
  const pad = canHide ? padIdOf(model) : undefined;
  const [first, last] = [ids.findIndex((id) => id !== pad), ids.findLastIndex((id) => id !== pad)];
  if (last < 0) throw new InputError("the token ids are all padding");
  const hidden = ids.map((_, at) => at < first || at > last);
  return {
    sequence: sequenceOfIds(model, ids, hidden),
    length: ids.length,
    tokens: tokenizer && ids.map((id) => tokenizer.token(id)),
    positions: ordinary ?? range(ids.length).filter((at) => !hidden[at] && !tokenizer?.isSpecial(ids[at])),
  };
}

async function fromText(model: Model, text: string, { pair, words }: Perturbation, given?: Encoded): Promise<Reading> {
  const tokenizer = tokenizerOf(model);
  const encoded = given ?? (await tokenizer.encode(text, pair));
  const reading = fromIds(
    model,
    encoded.ids,
    encoded.segments.flatMap(({ spans }) => spans.map(({ position }) => position)),
  );
  const positions = words?.flatMap((word) => tokenizer.positionsOf(word, encoded)) ?? reading.positions;
  return { ...reading, sequence: { ...reading.sequence, types: encoded.types }, positions };
}

async function readInput(model: Model, property: Perturbation, encoded?: Encoded): Promise<Reading> {
  const { text, tokenIds, image, input = [] } = property;
  if (image !== undefined) return { sequence: await sequenceOfImage(model, image), length: 1, positions: [0] };
  if (text !== undefined) return fromText(model, text, property, encoded);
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

/** `encoded` replaces the tokenizer's own encoding of the text. */
export async function subjectOf(model: Model, property: Perturbation, encoded?: Encoded): Promise<Subject> {
  const { sequence, tokens, length, positions: ordinary } = await readInput(model, property, encoded);
  const positions = [...new Set(property.positions ?? ordinary)].sort((a, b) => a - b);
  const outside = positions.find((position) => position < 0 || position >= length);
  if (outside !== undefined)
    throw new InputError(`position ${outside} is out of range: the input has positions 0 to ${length - 1}`);
  if (positions.length === 0) throw new InputError("the input has special tokens only; give positions");
  const { norm = 2 } = property;
  const given = new Map<string, Host>();
  for (const [name, value] of Object.entries(property.feed ?? {})) {
    const port = model.files.onnx.inputs.find((own) => own.name === name);
    given.set(name, await toHost(value, isFloat(port?.type)));
  }
  const last = sequence.hidden.lastIndexOf(false);
  const [feed, decoder] = [await completeFeed(model, sequence, given), portFor(model, "decoder ids")];
  const subject: Subject = {
    feed,
    tokens,
    positions,
    norm: norm === 1 || norm === 2 ? norm : "inf",
    last() {
      const mask = decoder ? "decoder mask" : "mask";
      const isMaskGiven = [...model.roles].some(([{ name }, role]) => role === mask && given.has(name));
      if (isMaskGiven)
        throw new InputError("with a given mask it is not clear which token is the last; leave the padding out");
      return decoder ? (feed.values.get(decoder.name) as Host).size - 1 : last;
    },
    async followedBy(ids) {
      if (ids.length === 0) return subject;
      if (given.size > 0 || (positions.at(-1) as number) > last)
        throw new InputError("a continuation cannot follow given inputs, or perturbed padding");
      if (decoder) return { ...subject, feed: await completeFeed(model, { ...sequence, decoded: ids }) };
      const longer = sequenceOfIds(
        model,
        [...valuesOf(sequence.main).subarray(0, last + 1), ...ids],
        sequence.hidden.slice(0, last + 1),
      );
      return { ...subject, feed: await completeFeed(model, { ...longer, types: sequence.types }) };
    },
  };
  return subject;
}

/** The fields that every result has, before anything is known. */
export function openFindings(
  { feed, tokens, positions, norm }: Subject,
  domain: DomainName | "auto",
): Draft<BallResult> {
  const others = [...feed.values].filter(([name, { size }]) => name !== feed.main && size > 0);
  return {
    verdict: "unknown",
    guarantee: { kind: "deterministic" },
    tokens,
    imageShape: feed.pixels && feed.values.get(feed.main)?.shape.slice(-3),
    feed: Object.fromEntries(others.map(([name, values]) => [name, [...valuesOf(values)]])),
    positions,
    norm,
    domain: domain === "auto" ? "zonotope" : domain,
  };
}
