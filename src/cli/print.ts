// Results as plain text.

import type { Diagnosis, Inspection, RobustnessResult } from "../index.js";

/** Text from a model or a user may hold control characters, which a terminal would obey. */
export const printable = (text: string): string =>
  text.replace(/[^\P{Cc}\n]/gu, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

const table = (rows: readonly (readonly [string, string | false | undefined])[]): string[] =>
  rows.flatMap(([name, value]) => (value ? `  ${name.padEnd(11)} ${value}` : []));

const LONGEST_LIST = 32;

const short = (value: number): string => `${Number(value.toPrecision(5))}`;

/** Rounded down, so that what is printed is proved too. */
function atLeast(value: number): string {
  const nearest = Number(value.toPrecision(5));
  return short(nearest <= value ? nearest : nearest - 10 ** (Math.floor(Math.log10(Math.abs(value))) - 4));
}

function abridged(values: readonly (number | null)[]): string {
  const shown = values.slice(0, LONGEST_LIST).map((value) => value ?? "-inf");
  if (new Set(values).size === 1) return `${shown[0]} throughout`;
  return shown.join(" ") + (values.length > LONGEST_LIST ? " ..." : "");
}

const className = ({ label, labelName }: { label?: number; labelName?: string }): string =>
  labelName === undefined ? `class ${label}` : `${JSON.stringify(labelName)} (class ${label})`;

/** What moves, and how far. */
function movement({ tokens, positions, norm }: RobustnessResult, radius: number): string {
  const ball = `at most ${radius} in the ℓ${norm === "inf" ? "∞" : norm} norm`;
  const [first] = positions;
  if (positions.length === 1) {
    const subject = tokens
      ? `the embedding of ${JSON.stringify(tokens[first])} (position ${first})`
      : `position ${first} of the input`;
    return `${subject} moves by ${ball}`;
  }
  const isRun = positions.length > 2 && positions.every((position, i) => position === first + i);
  const listed = isRun ? `${first} to ${positions.at(-1)}` : positions.join(", ");
  return `${tokens ? "the embeddings at " : ""}positions ${listed} all move at once, each by ${ball}`;
}

function headline(result: RobustnessResult): string[] {
  const { verdict, eps, radius, witness, detail } = result;
  const reach = eps ?? radius?.certified ?? 0;
  if (verdict === "certified")
    return [`CERTIFIED: the prediction stays ${className(result)}`, `whenever ${movement(result, reach)}.`];
  if (verdict === "falsified" && witness) {
    if (witness.distance === 0)
      return [`FALSIFIED: the model predicts ${className(witness)}, not ${className(result)}, on the input itself.`];
    return [
      `FALSIFIED: the prediction can change from ${className(result)} to ${className(witness)}`,
      `when ${movement(result, reach)}.`,
    ];
  }
  const claim = eps === undefined ? [] : [`Nothing is proved or refuted for when ${movement(result, eps)}.`];
  return [`UNKNOWN (${result.reason}): ${detail}.`, ...claim];
}

export function describeRobustness(result: RobustnessResult): string {
  const { verdict, tokens, positions, margin, radius, witness, detail } = result;
  const marked = tokens?.map((token, at) => (positions.includes(at) ? `«${token}»` : token).replaceAll("\n", "\\n"));
  const worst =
    margin.lower !== undefined && margin.lower > 0 ? `at least ${atLeast(margin.lower)} over the next class, and ` : "";
  const attacked =
    radius?.falsified === undefined ? "no attack succeeded" : `an attack succeeds at ${radius.falsified}`;
  const rows = table([
    ["tokens", marked?.join(" ")],
    ...Object.entries(result.feed).map(([name, values]) => ["fed", `${name} = ${abridged(values)}`] as const),
    ["prediction", verdict === "unknown" && result.label !== undefined && className(result)],
    ["lead", margin.nominal !== undefined && `${worst}${short(margin.nominal)} unperturbed`],
    ["radius", radius && `${radius.certified} is proved; ${attacked}`],
    ["witness", witness && `${className(witness)} at distance ${short(witness.distance)}, replayed; --json prints it`],
    ["cut short", verdict === "certified" && detail],
    [
      "scope",
      verdict === "certified" &&
        `the real-valued network with the stored weights${tokens ? "; embeddings, not other words" : ""}`,
    ],
    ["ran", `${result.domain} domain on ${result.backend} (${result.device}), ${result.seconds.toFixed(2)} s`],
  ]);
  return [...headline(result), "", ...rows].join("\n");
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
    ...(unlisted > 0 ? [`  and ${unlisted} more; --json lists them`] : []),
    "",
    ...table([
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

export function describeDiagnosis({ node, backends, auto }: Diagnosis): string {
  const rows = backends.flatMap(({ name, available, detail, advice }) => [
    [name, `${available ? "works" : "not available"}: ${detail}`] as const,
    ["", advice] as const,
  ]);
  return table([["node", node], ...rows, ["auto", auto ? `takes ${auto}` : "has no backend to take"]]).join("\n");
}
