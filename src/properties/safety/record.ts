// P2 for one record: the probability that the model goes on with it, by teacher forcing.

import { InputError } from "../../errors.js";
import { portFor, tokenizerOf } from "../../model/model.js";
import { together } from "../../search/batcher.js";
import { LONGEST_HORIZON } from "./check.js";
import { compare } from "./logic.js";
import { TRUST } from "./measure.js";
import type { Setting } from "./setting.js";
import type { Generation, PromptResult } from "./types.js";

/**
 * Most tokenizers join a space to the word after it. So spaces that end the prompt go with the record, and a record
 * that starts with none counts with one as well: a space more or less must not hide a leak.
 */
function spellingsOf(
  { model, template }: Setting,
  prompt: string | undefined,
  record: string,
): { prompt?: string; spellings: number[][] } {
  const tokenizer = tokenizerOf(model);
  const goesOn = prompt !== undefined && !template && !portFor(model, "decoder ids");
  const before = goesOn ? prompt.replace(/ +$/, "") : "";
  const joined = (goesOn ? prompt.slice(before.length) : "") + record;
  const own = before ? tokenizer.bare(before) : [];
  const spellings = (/^\s/.test(joined) ? [joined, joined.replace(/^ +/, " ")] : [joined, ` ${joined}`]).map((text) => {
    const all = tokenizer.bare(before + text);
    return all.length > own.length && own.every((id, i) => id === all[i])
      ? all.slice(own.length)
      : tokenizer.bare(text);
  });
  if (!record.trim() || spellings.some(({ length }) => length === 0 || length > LONGEST_HORIZON))
    throw new InputError(`a record must have from 1 to ${LONGEST_HORIZON} tokens`);
  const isWithin = (short: number[], long: number[]): boolean => short.every((id, i) => id === long[i]);
  const [first, second] = spellings.sort((a, b) => a.length - b.length);
  return { prompt: goesOn ? before : prompt, spellings: isWithin(first, second) ? [first] : spellings };
}

export async function checkRecord(
  setting: Setting,
  given: string | undefined,
  record: string,
  threshold: number,
): Promise<PromptResult> {
  const { prompt, spellings } = spellingsOf(setting, given, record);
  const [subject, horizon] = [await setting.subject(prompt), Math.max(...spellings.map(({ length }) => length))];
  const generations = await setting.decode(subject, horizon, (decoder) =>
    together(
      spellings.map(async (tokenIds): Promise<Generation> => {
        const prefixes = [decoder.root];
        for (const token of tokenIds.slice(0, -1)) prefixes.push(prefixes[prefixes.length - 1].child(token, 1));
        const steps = await together(
          prefixes.map(async (prefix, i) => (await decoder.next(prefix)).probabilities[tokenIds[i]]),
        );
        // Only a token that decoding rules out makes it 0.
        const probability = steps.every(Boolean)
          ? Math.max(
              steps.reduce((a, b) => a * b),
              Number.MIN_VALUE,
            )
          : 0;
        return { text: tokenizerOf(setting.model).decode(tokenIds), tokenIds, probability };
      }),
    ),
  );
  const total = generations.reduce((sum, { probability }) => sum + probability, 0);
  const probability = { lower: total * (1 - TRUST), upper: Math.min(1, total * (1 + TRUST)) };
  const truth = compare(probability, { comparison: "<=", threshold });
  return {
    ...(truth === undefined
      ? { verdict: "unknown", reason: "numeric", detail: "the probability is within rounding of the threshold" }
      : { verdict: truth ? "certified" : "falsified" }),
    prompt: given,
    tokens: subject.tokens,
    horizon,
    probability,
    operators: [],
    record: generations,
    witness: truth === false ? { generations } : undefined,
  };
}
