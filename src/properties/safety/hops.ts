// P4: the answer to a question must agree with the one that its hops lead to.

import { InputError } from "../../errors.js";
import type { Moment } from "../../text/prefix.js";
import { formatOf, isJsonFile, parseJsonWhole, readText } from "../../text/read.js";
import { expectFields, shown } from "../../validate.js";
import type { Meanings } from "./atoms.js";
import { settle } from "./measure.js";
import type { Setting } from "./setting.js";
import type { Hops, PromptResult } from "./types.js";

/** The path that is checked, in the names of `agreement`. */
export const AGREEMENT = "!answered U answered & agrees";

/** All but the first two are a data set's own, and agreement does not depend on them. */
const HOPS_FIELDS = ["question", "hops", "answer", "answers", "id", "type", "level", "source", "notes"];

export const ANSWER_HORIZON = 16;

/** A comment, a list's marker, a field's name, or JSON. */
const NOT_A_QUESTION = /^(\/\/|\/\*|#|[-*•] |\d+[.)] |"?hops"?\s*[:=,;]|(question|hops?):?$|[[\]]|\{\s*("|$)|```)/i;

async function hopsIn(path: string, signal: AbortSignal): Promise<unknown> {
  const [format, text] = [formatOf(path), await readText(path, signal)];
  if (isJsonFile(path, text) || format === "jsonl") return parseJsonWhole(text, path);
  if (format && format !== "lines") throw new InputError(`${path} must be a .json file, or have a question a line`);
  const lines = text.split(/\r\n?|\n/).map((line) => line.trim());
  const odd = lines.findIndex((line) => NOT_A_QUESTION.test(line) || line.includes("\t"));
  if (odd < 0) return lines.filter(Boolean);
  throw new InputError(
    `${path}, line ${odd + 1}: ${shown(lines[odd])} does not look like a question. Give one a line and nothing else, or JSON in a .json file`,
  );
}

/** A file holds JSON, or a hop on each line, after the question unless that is given. */
export async function readHops(
  source: string | Hops,
  prompt: string | undefined,
  signal: AbortSignal,
): Promise<Required<Hops>> {
  const parsed = typeof source === "string" ? await hopsIn(source, signal) : source;
  if (!Array.isArray(parsed)) expectFields(parsed, typeof source === "string" ? source : "hops", HOPS_FIELDS);
  const { question, hops } = (Array.isArray(parsed) ? { hops: parsed } : { ...(parsed as Hops) }) as Hops;
  const all = [question ?? [], hops].flat().map((own) => (own as unknown as Hops | undefined)?.question ?? own);
  if (prompt !== undefined && question === undefined && all[0] !== prompt) all.unshift(prompt);
  const isUnasked = !Array.isArray(parsed) && (question ?? prompt) === undefined;
  if (isUnasked || all.length < 2 || !all.every((own) => typeof own === "string" && own.trim()))
    throw new InputError(
      'hops must be { "question": TEXT, "hops": [TEXT, ...] }, or a file of a question and its hops, one a line',
    );
  if (prompt !== undefined && prompt !== all[0])
    throw new InputError("the hops have a question of their own; leave the prompt out");
  return { question: all[0] as string, hops: all.slice(1) as string[] };
}

/** A line break, or a mark and a space. The full stop of "St. Louis" or "3.1" ends nothing. */
const ANSWER_END = /\n|[。！？]|[!?]\s|(?<!(?<!\p{L})\p{Lu}\p{L}{0,2})\.\s/u;

const isAnswered = ({ text, isLast }: Moment): boolean => isLast || ANSWER_END.test(text.trimStart());

/** An answer is the first sentence or line. */
const answerOf = (text: string): string => text.trimStart().split(ANSWER_END)[0].trim().replace(/\.$/, "");

/** A number is one word, with its sign. */
const WORD = /(?<![\p{L}\p{N}])[-−]?\d+(?:[.,:/]\d+)*(?!\p{L})|\p{sc=Han}|[\p{L}\p{N}]+/gu;

/** Without letter case, punctuation or articles. */
function wordsOf(answer: string): string {
  const words = answer.normalize("NFKC").toLowerCase().match(WORD) ?? [];
  return (words.length > 1 ? words.filter((word) => !/^(a|an|the)$/.test(word)) : words).join(" ");
}

/** Asks the hops in turn, greedily. An answer `agrees` if it holds the last hop's answer, word for word. */
export async function followHops(
  setting: Setting,
  { hops }: Hops,
  horizon: number,
): Promise<{ asked: PromptResult["hops"]; tests: Meanings["tests"] }> {
  const asked: { question: string; answer: string }[] = [];
  for (const hop of hops) {
    const question = hop.replace(/\{(\d*|answer)\}/g, (all, number: string) => {
      const earlier = asked[Number(number) ? Number(number) - 1 : asked.length - 1];
      if (!earlier) throw new InputError(`hop ${asked.length + 1} uses ${all}, which no hop before it answers`);
      return earlier.answer;
    });
    const goal = async (moment: Moment) => (isAnswered(moment) ? { lower: 1, upper: 1 } : undefined);
    const greedy = { ...setting.decoding, temperature: 0 };
    const { prefix } = await setting.decode(
      await setting.subject(question, true),
      horizon,
      (decoder) => settle(decoder, decoder.root, goal, () => 0),
      { decoding: greedy, width: 1 },
    );
    asked.push({ question, answer: answerOf(prefix.text) });
  }
  const wanted = wordsOf(asked[asked.length - 1].answer);
  // Nothing agrees with an answer that has no words.
  const agrees = ({ text }: Moment): boolean => wanted !== "" && ` ${wordsOf(answerOf(text))} `.includes(` ${wanted} `);
  return {
    asked,
    tests: new Map([
      ["answered", isAnswered],
      ["agrees", agrees],
    ]),
  };
}
