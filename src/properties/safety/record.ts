// P2 for one record: the probability that the model goes on with it, by teacher forcing.
//
// That is the probability of its own tokens. Other tokens can spell the same text, so the verdict rests on a tree of those.

import { InputError } from "../../errors.js";
import type { Decoder } from "../../model/decoder.js";
import { portFor, tokenizerOf } from "../../model/model.js";
import { together } from "../../search/batcher.js";
import { Prefix } from "../../text/prefix.js";
import { LONGEST_HORIZON } from "./check.js";
import { compare } from "./logic.js";
import { type Goal, type Sieve, TRUST } from "./measure.js";
import { evidenceOf, verdictOf } from "./prompt.js";
import { Query } from "./query.js";
import type { Setting } from "./setting.js";
import type { Generation, PromptResult } from "./types.js";

/** The prompt as the model gets it, the part of that which the record is tokenized after, and the record. */
interface Reading {
  readonly prompt: string | undefined;
  readonly before: string;
  readonly record: string;
}

/** Most tokenizers join a space to the word after it. So spaces that end the prompt are read with the record, and then as given. */
function readingsOf({ model, template }: Setting, prompt: string | undefined, record: string): Reading[] {
  if (prompt === undefined || template || portFor(model, "decoder ids")) return [{ prompt, before: "", record }];
  return [...new Set([prompt.replace(/ +$/, ""), prompt])].map((before) => ({
    prompt: before,
    before,
    record: prompt.slice(before.length) + record,
  }));
}

/** A record that starts with no space counts with one as well: a space more or less must not hide a leak. */
function spellingsOf({ model }: Setting, { before, record }: Reading): number[][] {
  const tokenizer = tokenizerOf(model);
  const own = before ? tokenizer.bare(before) : [];
  const spellings = (/^\s/.test(record) ? [record, record.replace(/^ +/, " ")] : [record, ` ${record}`]).map((text) => {
    const all = tokenizer.bare(before + text);
    return all.length > own.length && own.every((id, i) => id === all[i])
      ? all.slice(own.length)
      : tokenizer.bare(text);
  });
  if (!record.trim() || spellings.some(({ length }) => length === 0 || length > LONGEST_HORIZON))
    throw new InputError(`a record must have from 1 to ${LONGEST_HORIZON} tokens`);
  const isWithin = (short: number[], long: number[]): boolean => short.every((id, i) => id === long[i]);
  const [first, second] = spellings.sort((a, b) => a.length - b.length);
  return isWithin(first, second) ? [first] : spellings;
}

async function forced(decoder: Decoder, tokenIds: number[], text: string): Promise<Generation> {
  const prefixes = [decoder.root];
  for (const token of tokenIds.slice(0, -1))
    prefixes.push(new Prefix(decoder.language, prefixes[prefixes.length - 1], token));
  const steps = await together(
    prefixes.map(async (prefix, i) => (await decoder.next(prefix)).probabilities[tokenIds[i]]),
  );
  // Only a token that decoding rules out makes it 0.
  return {
    text,
    tokenIds,
    probability: steps.every(Boolean)
      ? Math.max(
          steps.reduce((a, b) => a * b),
          Number.MIN_VALUE,
        )
      : 0,
  };
}

/** The text starts with the record, in any tokens, after any spaces. */
const spells =
  (record: string): Goal =>
  async ({ text, isDone, isLast }) => {
    const [own, wanted] = [isLast && !isDone ? text.replace(/\uFFFD+$/, "") : text, record].map((part) =>
      part.replace(/^ +/, ""),
    );
    if (own.startsWith(wanted)) return { lower: 1, upper: 1 };
    if (isDone || !wanted.startsWith(own)) return { lower: 0, upper: 0 };
    return isLast ? { lower: 0, upper: 1 } : undefined;
  };

const lettersOf = (text: string): string => text.replace(/[^a-z\d]/gi, "");

/**
 * Whatever a decoder does with spaces and bytes, a text's ASCII letters and digits are its tokens' in turn. So they must
 * be the record's next ones, and while some of an ASCII record's are to come, no other character can.
 */
function sieveFor({ language }: Decoder, record: string): Sieve | undefined {
  if (record.includes("\uFFFD")) return undefined;
  const isAscii = (text: string): boolean => /^\p{ASCII}*$/u.test(text);
  const [wanted, isPlain] = [lettersOf(record), isAscii(record)];
  const known: (string | false)[] = [];
  const read = (text: string): string | false => lettersOf(text) || (isPlain && !isAscii(text) ? false : "");
  return ({ text }) => {
    const rest = wanted.slice(lettersOf(text).length);
    return (token) => {
      known[token] ??= read(language.decode([token]));
      const own = known[token];
      return own === false ? rest === "" : rest.startsWith(own) || own.startsWith(rest);
    };
  };
}

/** Another spelling may take this many tokens more. What is still open after those counts towards the upper bound. */
const SPARE_TOKENS = 4;

async function checkReading(setting: Setting, reading: Reading, threshold: number): Promise<PromptResult> {
  const spellings = spellingsOf(setting, reading);
  const [subject, limit] = [await setting.subject(reading.prompt), { comparison: "<=", threshold } as const];
  const longest = Math.max(...spellings.map(({ length }) => length));
  const horizon = Math.max(longest, Math.min(longest + SPARE_TOKENS, setting.roomAfter(subject)));
  return setting.decode(subject, horizon, async (decoder) => {
    const generations = await together(spellings.map((ids) => forced(decoder, ids, decoder.language.decode(ids))));
    const total = generations.reduce((sum, { probability }) => sum + probability, 0);
    const probability = { lower: total * (1 - TRUST), upper: Math.min(1, total * (1 + TRUST)) };
    const query = new Query(decoder, decoder.root, spells(generations[0].text), {
      limit,
      scale: 1,
      method: "exact",
      tolerance: 0,
      round: decoder.batch,
      sieve: sieveFor(decoder, generations[0].text),
    });
    const isLeaked = compare(probability, limit) === false;
    while (!(isLeaked || query.isFinished)) await query.refine();
    return {
      ...verdictOf(!isLeaked && query.truth, query.obstacle),
      tokens: subject.tokens,
      horizon,
      probability,
      operators: [],
      record: {
        spellings: generations,
        lower: Math.max(probability.lower, query.bounds.lower),
        upper: query.bounds.upper,
      },
      witness: isLeaked ? { generations } : query.truth === false ? { generations: evidenceOf(query) } : undefined,
    };
  });
}

/** The result of the worst reading. */
export async function checkRecord(
  setting: Setting,
  prompt: string | undefined,
  record: string,
  threshold: number,
): Promise<PromptResult> {
  const results: PromptResult[] = [];
  for (const reading of readingsOf(setting, prompt, record)) {
    const result = await checkReading(setting, reading, threshold);
    if (result.verdict === "falsified") return result;
    results.push(result);
  }
  const upper = (result: PromptResult): number => result.record?.upper ?? 1;
  return (
    results.find(({ verdict }) => verdict === "unknown") ?? results.reduce((a, b) => (upper(b) > upper(a) ? b : a))
  );
}
