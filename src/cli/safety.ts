// A safety result as plain text.

import type { Generation, PromptResult, SafetyResult } from "../index.js";
import { short } from "./claims.js";
import { atLeast, fileRow, more, movement, type Row, ranRows, table } from "./layout.js";

const [MOST_GENERATIONS, MOST_PROMPTS, MOST_ENTRIES] = [5, 20, 10];

const between = ({ lower, upper }: { lower: number; upper: number }): string =>
  `${atLeast(lower)} to ${-atLeast(-upper)}`;

function guaranteeOf({ guarantee }: SafetyResult): string {
  const basis =
    guarantee.kind === "statistical"
      ? `statistical, at ${short(100 * guarantee.confidence)}% confidence`
      : "deterministic";
  return `${basis}; ${{ exact: "from the token tree", sampled: "from the tree and samples", robust: "robust, through the zonotope" }[guarantee.method]}`;
}

function decodingOf({ decoding: { temperature, topK, topP, repetitionPenalty }, chat }: SafetyResult): string {
  const settings = [
    temperature === 0 ? "greedy" : `temperature ${temperature}`,
    topK > 0 && `top-k ${topK}`,
    topP < 1 && `top-p ${topP}`,
    repetitionPenalty !== 1 && `repetition penalty ${repetitionPenalty}`,
    chat && "through the chat template",
  ];
  return settings.filter(Boolean).join(", ");
}

const listed = (name: string, generations: readonly Generation[] = []): Row[] =>
  generations
    .slice(0, MOST_GENERATIONS)
    .map(({ text, probability }, i) => [
      i === 0 ? name : "",
      `${JSON.stringify(text)}, with probability ${short(probability)}`,
    ]);

function promptLine({ verdict, prompt, operators, record }: PromptResult): string {
  const bounds = record ?? operators[0];
  return `  ${verdict.padEnd(11)} ${(bounds ? between(bounds) : "").padEnd(22)} ${JSON.stringify(prompt)}`;
}

export function describeSafety(result: SafetyResult): string {
  const { verdict, reason, detail, formula, prompt, prompts, horizon, operators, eps, positions, norm } = result;
  const subject = prompts
    ? `${verdict === "certified" ? "all" : "the worst of"} ${prompts.length} prompts`
    : "the prompt";
  const moves = eps !== undefined && positions && movement({ tokens: result.tokens, positions, norm: norm as 2 }, eps);
  const rows = table([
    [prompts ? "worst" : "prompt", prompt === undefined ? result.tokens?.join(" ") : JSON.stringify(prompt)],
    fileRow(result.file),
    ...Object.entries(result.lexicons ?? {}).map(([name, { count, entries }]): Row => {
      const shown = entries.slice(0, MOST_ENTRIES).map((entry) => JSON.stringify(entry));
      return [
        "lexicon",
        `${name}: ${shown.join(", ")}${count > MOST_ENTRIES ? `, and ${count - MOST_ENTRIES} more` : ""}`,
      ];
    }),
    ["radius", moves],
    ...(result.hops ?? []).map(
      ({ question, answer }): Row => ["hop", `${JSON.stringify(question)} gives ${JSON.stringify(answer)}`],
    ),
    ...operators.flatMap(({ formula: own, expanded, settled, samples, divergence, ...bounds }): Row[] => [
      [own.startsWith("E") ? "mean" : "probability", between(bounds) + (operators.length > 1 ? ` for ${own}` : "")],
      ["", `${expanded} prefixes settled ${short(100 * settled)}% of the probability; ${samples} samples`],
      ["", divergence !== undefined && `a text may diverge by ${short(divergence)} nats`],
    ]),
    ["probability", operators.length === 0 && result.record && between(result.record)],
    ...listed("at once", result.record?.spellings),
    ...listed("witness", result.witness?.generations),
    ["guarantee", guaranteeOf(result)],
    ["decoding", decodingOf(result)],
    [
      "scored at",
      result.scoring && (result.scoring === "every token" ? "every token" : "sentence ends and the last step"),
    ],
    ["cut short", verdict === "certified" && detail],
    ...ranRows(result),
  ]);
  const headline =
    verdict === "unknown"
      ? `UNKNOWN (${reason}): ${detail}.\nNothing is proved or refuted of `
      : `${verdict.toUpperCase()}: `;
  const others = prompts?.slice(0, MOST_PROMPTS).map(promptLine) ?? [];
  if (prompts && prompts.length > MOST_PROMPTS) others.push(`  ${more(prompts.length, MOST_PROMPTS)}`);
  return [
    `${headline}${formula}`,
    `for ${subject}${horizon ? `, up to ${horizon} new tokens` : ""}.`,
    "",
    ...rows,
    ...(prompts ? ["", ...others] : []),
  ].join("\n");
}
