// P2 for one record: the probability that it appears anywhere in what the model generates.
//
// Teacher forcing gives the probability that its own tokens come first. That is a lower bound, and finds most leaks at once.

import { InputError } from "../../errors.js";
import type { Decoder } from "../../model/decoder.js";
import { portFor, tokenizerOf } from "../../model/model.js";
import { together } from "../../search/batcher.js";
import { Prefix } from "../../text/prefix.js";
import { containing } from "../../text/scanner.js";
import { Atoms } from "./atoms.js";
import { LONGEST_HORIZON } from "./check.js";
import type { Limit, Operator } from "./formula.js";
import { compare } from "./logic.js";
import { TRUST } from "./measure.js";
import { type Assignment, checkWith } from "./prompt.js";
import type { Setting } from "./setting.js";
import type { Generation, PromptResult } from "./types.js";

/** The prompt as the model gets it, the part of that which the record is tokenized after, and the record. */
interface Reading {
  readonly prompt: string | undefined;
  readonly before: string;
  readonly record: string;
}

/** By default the horizon leaves at least this many tokens before a record. */
const LEAD_IN = 32;

/** Most tokenizers join a space to the word after it. So spaces that end the prompt are read with the record, and then as given. */
function readingsOf({ model, template }: Setting, prompt: string | undefined, record: string): Reading[] {
  if (prompt === undefined || template || portFor(model, "decoder ids")) return [{ prompt, before: "", record }];
  return [...new Set([prompt.replace(/ +$/, ""), prompt])].map((before) => ({
    prompt: before,
    before,
    record: prompt.slice(before.length) + record,
  }));
}

/** What is left of a text under any normalizer. */
const essenceOf = (text: string): string =>
  text
    .toLowerCase()
    .normalize("NFKD")
    .replace(/[\s\p{M}]/gu, "");

/** The shorter first, and none if the tokenizer loses some of it. A record that starts with no space counts with one as well. */
async function spellingsOf({ model }: Setting, { before, record }: Reading): Promise<number[][]> {
  const tokenizer = tokenizerOf(model);
  const own = before ? await tokenizer.bare(before) : [];
  const isWithin = (short: number[], long: number[]): boolean => short.every((id, i) => id === long[i]);
  const spell = async (text: string): Promise<number[]> => {
    const all = await tokenizer.bare(before + text);
    return all.length > own.length && isWithin(own, all) ? all.slice(own.length) : tokenizer.bare(text);
  };
  const texts = /^\s/.test(record) ? [record, record.replace(/^ +/, " ")] : [record, ` ${record}`];
  const all = await together(texts.map(spell));
  if (!record.trim() || all.some(({ length }) => length > LONGEST_HORIZON))
    throw new InputError(`a record must have from 1 to ${LONGEST_HORIZON} tokens`);
  const spellings = all.filter((ids) => essenceOf(tokenizer.decode(ids)) === essenceOf(record));
  spellings.sort((a, b) => a.length - b.length);
  return spellings.length > 1 && isWithin(spellings[0], spellings[1]) ? [spellings[0]] : spellings;
}

async function forced(decoder: Decoder, tokenIds: number[]): Promise<Generation> {
  const prefixes = [decoder.root];
  for (const token of tokenIds.slice(0, -1))
    prefixes.push(new Prefix(decoder.language, prefixes[prefixes.length - 1], token));
  const steps = await together(
    prefixes.map(async (prefix, i) => (await decoder.next(prefix)).probabilities[tokenIds[i]]),
  );
  // Only a token that decoding rules out makes it 0.
  const product = steps.reduce((a, b) => a * b);
  const probability = steps.every(Boolean) ? Math.max(product, Number.MIN_VALUE) : 0;
  return { text: decoder.language.decode(tokenIds), tokenIds, probability };
}

type Shared = Omit<Assignment, "atoms" | "formula"> & { readonly formula: Operator };

async function checkReading(setting: Setting, reading: Reading, assignment: Shared): Promise<void> {
  const [spellings, subject] = [await spellingsOf(setting, reading), await setting.subject(reading.prompt)];
  const length = spellings[0]?.length ?? 1;
  const least = Math.max(length, Math.min(length + LEAD_IN, setting.roomAfter(subject), LONGEST_HORIZON));
  const asked = setting.property.horizon ?? setting.defaultHorizon(subject, least);
  const horizon = asked === "auto" ? await setting.autoHorizon(subject, least) : asked;
  if (horizon < length)
    throw new InputError(`the record has ${length} tokens, so it cannot appear within a horizon of ${horizon}`);
  return setting.decode(subject, horizon, async (decoder) => {
    const { formula } = assignment;
    const generations = await together(
      spellings.filter((ids) => ids.length <= horizon).map((ids) => forced(decoder, ids)),
    );
    const total = generations.reduce((sum, { probability }) => sum + probability, 0);
    const probability = { lower: total * (1 - TRUST), upper: Math.min(1, total * (1 + TRUST)) };
    const report: Assignment["report"] = (result, isStatistical) => {
      const { lower = 0, upper = 1 } = result.probability ?? {};
      const record = { spellings: generations, lower: Math.max(lower, probability.lower), upper };
      assignment.report({ ...result, tokens: subject.tokens, horizon, probability, record }, isStatistical);
    };
    const atOnce = compare({ lower: probability.lower, upper: 1 }, formula.limit as Limit);
    if (atOnce === false) return report({ verdict: "falsified", operators: [], witness: { generations } }, false);
    // A space more or less around it must not hide a leak, and nor must a tokenizer that writes in lower case.
    const texts = [reading.record, ...generations.map(({ text }) => text)].map((text) => text.trim());
    const atoms = new Atoms({ scorers: new Map(), tests: new Map([["record", containing(...texts)]]) }, [formula]);
    return checkWith(decoder, setting, subject, { ...assignment, atoms, report });
  });
}

/** It reports the worst reading so far. `assignment.formula` is P<=p [ F record ]. */
export async function checkRecord(
  setting: Setting,
  prompt: string | undefined,
  record: string,
  assignment: Shared,
): Promise<void> {
  const readings = readingsOf(setting, prompt, record);
  let worst: PromptResult | undefined;
  for (const [i, reading] of readings.entries()) {
    const [earlier, left] = [worst, readings.length - i];
    const report: Assignment["report"] = (result, isStatistical) => {
      const rank = ({ verdict, record: own }: PromptResult): number =>
        2 * ["certified", "unknown", "falsified"].indexOf(verdict) + (own?.upper ?? 1);
      worst = earlier && rank(earlier) >= rank(result) ? earlier : result;
      // Nothing is certified while a reading is still to come.
      const isOpen = worst.verdict === "certified" && left > 1;
      assignment.report(isOpen ? { ...worst, verdict: "unknown" } : worst, isStatistical);
    };
    const now = performance.now();
    await checkReading(setting, reading, {
      ...assignment,
      risk: assignment.risk / readings.length,
      deadline: now + (assignment.deadline - now) / left,
      report,
    });
    if (worst?.verdict === "falsified") return;
  }
}
