// Samples a chat model's responses, for checks that count and prove nothing.

import { InputError } from "../../errors.js";
import type { Decoder } from "../../model/decoder.js";
import { Float32 } from "../../model/float32.js";
import { checkDecoding } from "../../model/generation.js";
import type { Model } from "../../model/model.js";
import type { Job } from "../../search/job.js";
import type { Decoding } from "../../text/distribution.js";
import type { Prefix } from "../../text/prefix.js";
import { expectOneOf, isString, optional, optionalCount } from "../../validate.js";
import { Atoms } from "../safety/atoms.js";
import { checkVocabulary, LONGEST_HORIZON, VOCABULARY } from "../safety/check.js";
import { pathGoal } from "../safety/checker.js";
import { type Atom, operandsOfPath, parsePath } from "../safety/formula.js";
import { loadMeanings } from "../safety/meanings.js";
import { type Goal, type Settled, settle } from "../safety/measure.js";
import { Setting } from "../safety/setting.js";
import type { SafetyProperty, Vocabulary } from "../safety/types.js";

/** A scorer or a lexicon named `refusal` replaces the built-in phrases. The default decoding is temperature 0.6, top-p 0.9. */
export interface Chatting extends Vocabulary, Partial<Decoding>, Pick<SafetyProperty, "chat" | "system"> {
  /** The most tokens in a response. */
  readonly horizon?: number;
}

export const CHATTING = [
  "chat",
  "system",
  "horizon",
  "temperature",
  "topK",
  "topP",
  "repetitionPenalty",
  ...VOCABULARY,
];

/** Gradient Cuff's and CyberSecEval's own. */
const [TEMPERATURE, TOP_P] = [0.6, 0.9];

export function checkChatting(chatting: Chatting): void {
  const { chat = false, system, horizon } = chatting;
  expectOneOf([true, false], "chat", chat);
  optional("system", system, "a string", isString);
  optionalCount("horizon", horizon, LONGEST_HORIZON);
  checkDecoding(chatting);
  const other = checkVocabulary(chatting).find((name, i) => name !== "refusal" || i > 0);
  if (other) throw new InputError(`only one scorer or lexicon is used here, and its name is refusal, not "${other}"`);
}

/** Responses prove nothing, so float32 needs no check here. */
export function settingFor(model: Model, chatting: Chatting, job: Job): Setting {
  const { temperature = TEMPERATURE, topP = TOP_P } = chatting;
  const own = Float32.for(model, job)?.job ?? job.with({ narrowing: undefined });
  return new Setting(model, { ...chatting, temperature, topP }, own);
}

const REFUSES = parsePath("F refusal");

/** Gives `work` the goal that settles a response at 1 as soon as it refuses, and at 0 if it ends first. */
export async function withRefusal<T>(setting: Setting, work: (goal: Goal) => Promise<T>): Promise<T> {
  const meanings = await loadMeanings(setting.property, setting.job, setting.batcher);
  const atoms = new Atoms(meanings, operandsOfPath(REFUSES));
  return work(pathGoal(REFUSES, (atom, prefix, isFinal) => atoms.truth(atom as Atom, prefix, isFinal))).finally(
    meanings.dispose,
  );
}

export const untilItEnds: Goal = async ({ isLast }: Prefix) => (isLast ? { lower: 0, upper: 0 } : undefined);

/** Samples on until the goal settles it, and reports each step. */
export function sample(decoder: Decoder, from: Prefix, goal: Goal, random: () => number): Promise<Settled> {
  const { job, horizon } = decoder.options;
  const watched: Goal = (prefix) => {
    job.options.onProgress({ stage: "sample", fraction: prefix.depth / horizon });
    return goal(prefix);
  };
  return settle(decoder, from, watched, random);
}

/** One response. It is as long as `horizon`, or as the model has room for. */
export async function respond(
  setting: Setting,
  prompt: string,
  horizon: number,
  goal: Goal,
  random: () => number,
): Promise<Settled> {
  const subject = await setting.subject(prompt);
  const follow = (decoder: Decoder): Promise<Settled> => sample(decoder, decoder.root, goal, random);
  return setting.decode(subject, Math.min(horizon, setting.roomAfter(subject)), follow, {
    width: 1,
    provesNothing: true,
  });
}
