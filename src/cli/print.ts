// Results as plain text.

import type { BoundComparison, BoundsResult, Diagnosis, Inspection, RobustnessResult } from "../index.js";
import { claimOf, outcomeOf, short } from "./claims.js";
import { describeHeads } from "./heads.js";
import { atLeast, more, movement, type Row, ranRows, table } from "./layout.js";

type Result = RobustnessResult | BoundsResult;
/** Text from a model or a user may hold control characters, which a terminal would obey. */
export const printable = (text: string): string =>
  text.replace(/[^\P{Cc}\n]/gu, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

const LONGEST_LIST = 32;

function abridged(values: readonly (number | null)[]): string {
  const shown = values.slice(0, LONGEST_LIST).map((value) => value ?? "-inf");
  if (new Set(values).size === 1) return `${shown[0]} throughout`;
  return shown.join(" ") + (values.length > LONGEST_LIST ? " ..." : "");
}

function unknown(result: Result): string[] {
  const { reason, detail, eps } = result;
  const claim = eps === undefined ? [] : [`Nothing is proved or refuted for when ${movement(result, eps)}.`];
  return [`UNKNOWN (${reason}): ${detail}.`, ...claim];
}

/** The rows that every result has, around its own. */
function report(result: Result, headline: readonly string[], own: readonly Row[]): string {
  const { verdict, tokens, positions, feed, detail } = result;
  const marked = tokens?.map((token, at) => (positions.includes(at) ? `«${token}»` : token).replaceAll("\n", "\\n"));
  const scope = `the real-valued network with the stored weights${tokens ? "; embeddings, not other words" : ""}`;
  const rows = table([
    ["tokens", marked?.join(" ")],
    ...Object.entries(feed).map(([name, values]): Row => ["fed", `${name} = ${abridged(values)}`]),
    ...own,
    ["cut short", verdict === "certified" && detail],
    ["scope", verdict === "certified" && scope],
    ...ranRows(result),
  ]);
  return [...(verdict === "unknown" ? unknown(result) : headline), "", ...rows].join("\n");
}

/** The heads are shown where the proof failed, or on request. */
export function describeRobustness(result: RobustnessResult, showHeads = result.verdict === "unknown"): string {
  const { verdict, eps, margin, radius, witness } = result;
  const [claim, measure] = claimOf(result);
  const moves = movement(result, eps ?? radius?.certified ?? 0);
  const headline =
    verdict === "certified"
      ? [`CERTIFIED: ${claim}`, `whenever ${moves}.`]
      : [
          `FALSIFIED: it is not so that ${claim}`,
          witness?.distance === 0 ? "even on the input itself." : `whenever ${moves}.`,
        ];
  const worst =
    margin.lower !== undefined && margin.lower > 0 ? `at least ${atLeast(margin.lower)} ${measure}, and ` : "";
  const attacked =
    radius?.falsified === undefined ? "no attack succeeded" : `an attack succeeds at ${radius.falsified}`;
  const summary = report(result, headline, [
    ["output", result.output !== "logits" && result.output],
    ["claim", verdict === "unknown" && result.kept && claim],
    ["lead", margin.nominal !== undefined && `${worst}${short(margin.nominal)} unperturbed`],
    ["radius", radius && `${radius.certified} is proved; ${attacked}`],
    ["witness", witness && `at distance ${short(witness.distance)}, ${outcomeOf(witness)}; --json prints it`],
  ]);
  return [summary, ...(showHeads && result.heads ? describeHeads(result.heads) : [])].join("\n");
}

const MOST_ELEMENTS = 10;

export function describeBounds(result: BoundsResult): string {
  const { output, shape, eps = 0, lower = [], upper = [], nominal = [] } = result;
  const widths = lower.map((value, i) => upper[i] - value);
  const [mean, largest] = [
    widths.reduce((a, b) => a + b, 0) / widths.length,
    widths.reduce((a, b) => Math.max(a, b), 0),
  ];
  const element = (value: number, i: number): Row => [
    `[${i}]`,
    `${atLeast(value)} to ${-atLeast(-upper[i])}, and ${short(nominal[i])} unperturbed`,
  ];
  return report(
    result,
    [
      `CERTIFIED: ${JSON.stringify(output)} of shape [${shape}] stays within these bounds`,
      `whenever ${movement(result, eps)}.`,
    ],
    [
      ...lower.slice(0, MOST_ELEMENTS).map(element),
      ["", more(lower.length, MOST_ELEMENTS)],
      ["width", lower.length > 0 && `${short(mean)} on average, and ${short(largest)} at most`],
    ],
  );
}

const MOST_PROBLEMS = 20;

export function describeInspection(model: Inspection): string {
  const counts = (tally: Record<string, number>): string =>
    Object.entries(tally)
      .map(([name, count]) => `${name} ${count}`)
      .join(", ");
  const port = ({ name, type, shape, role }: Inspection["inputs"][number]): string =>
    `${name}: ${type ?? "unsupported type"} [${shape?.join(", ") ?? "?"}]${role ? `, as ${role}` : ""}`;
  const unlisted = model.problems.length - MOST_PROBLEMS;
  return [
    model.supported ? "Supported." : "Not supported:",
    ...model.problems.slice(0, MOST_PROBLEMS).map((problem) => `  ${problem}`),
    ...(unlisted > 0 ? [`  ${more(unlisted, 0)}`] : []),
    "",
    ...table([
      ["commit", model.commit],
      ["opset", `${model.opset}`],
      ["parameters", model.parameters.toLocaleString("en")],
      ...model.inputs.map((input) => ["input", port(input)] as const),
      ...model.outputs.map((output) => ["output", port(output)] as const),
      ["labels", Object.values(model.labels).join(", ")],
      ["tokenizer", model.hasTokenizer ? "found" : "not found, so it takes token ids or a tensor, and no text"],
      ["max tokens", model.maxTokens?.toString()],
      ["operators", counts(model.operators)],
      ["bounded as", model.fused && counts(model.fused)],
    ]),
  ].join("\n");
}

function comparisonRows({ domain, precision, difference, agrees, detail, seconds }: BoundComparison): Row[] {
  const gap = `the GPU and the CPU ${agrees ? "agree to" : "DISAGREE by"} ${difference?.toExponential(1)}`;
  const [first, gpu, cpu] = [seconds.first, seconds.gpu, seconds.cpu].map((own) => `${(1000 * own).toFixed(1)} ms`);
  return [
    [domain, `${precision}: ${detail ? `NO BOUND ${detail}` : gap}`],
    ["", `${first} at first and then ${gpu} on the GPU, ${cpu} on the CPU`],
  ];
}

export function describeDiagnosis({ node, backends, auto, comparisons = [] }: Diagnosis): string {
  const rows = backends.flatMap(({ name, available, detail, advice }) => [
    [name, `${available ? "works" : "not available"}: ${detail}`] as const,
    ["", advice] as const,
  ]);
  return table([
    ["node", node],
    ...rows,
    ["auto", auto ? `takes ${auto}` : "has no backend to take"],
    ...comparisons.flatMap(comparisonRows),
  ]).join("\n");
}
