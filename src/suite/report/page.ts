// Lays a report out. Results enter the page only as text nodes.

import { createHash } from "node:crypto";
import { diffWordsWithSpace } from "diff";
import { parseHTML } from "linkedom";
import { isSolved, type Pair } from "../compare.js";
import { describeRun } from "../counts.js";
import { CONFIDENCE } from "../rates.js";
import { accuracy, cactus, chances, draw, type Figure, heads, refusals, scatter } from "./plots.js";
import type { Change, Line, Summary } from "./summary.js";

/** A browser lays out a longer table slowly. The unsolved come first. */
const MOST_ROWS = 10_000;

const STYLE = `
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1140px; margin: 2em auto; padding: 0 1em; color: #1b1e23 }
main { display: flex; flex-wrap: wrap; gap: 0 40px } figure { margin: 0 } h2 { font-size: 1.1em }
table { border-collapse: collapse; width: 100% } td, th { text-align: left; padding: 2px 8px; border-bottom: 1px solid #ddd }
td { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 5em } th button { all: unset; cursor: pointer }
[aria-sort=ascending]::after { content: " ▲" } [aria-sort=descending]::after { content: " ▼" }
del { background: #ffd7d5; margin-right: 3px } ins { background: #ccffd8; text-decoration: none } strong { color: #b00020 }`;

const SCRIPT = `
for (const head of document.querySelectorAll("#instances th")) head.onclick = () => {
  const body = head.closest("table").tBodies[0];
  const sign = head.ariaSort === "ascending" ? -1 : 1;
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = (a, b) => (a === "") - (b === "") || sign * (Number.isNaN(a - b) ? a.localeCompare(b) : a - b);
  const text = (row) => row.cells[head.cellIndex].textContent;
  body.append(...[...body.rows].sort((a, b) => order(text(a), text(b))));
};`;

const POLICY = `default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-${createHash("sha256").update(SCRIPT).digest("base64")}'`;

const HEAD = `<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="${POLICY}">
<meta name="viewport" content="width=device-width"><title>zonocert report</title><style>${STYLE}</style>`;

const isDecided = ({ verdict }: Line): boolean => verdict === "certified" || verdict === "falsified";
const number = (value: number | undefined): string =>
  typeof value === "number" ? `${Number(value.toPrecision(4))}` : "";

function figuresOf(
  { lines, reaches, shares, chances: bounds, rates }: Summary,
  pairs: readonly Pair[],
): [string, Figure][] {
  const timesOf = (side: keyof Pair): number[] =>
    pairs.flatMap(({ [side]: own }) => (isSolved(own) && own.seconds) || []);
  const times: Record<string, number[]> =
    pairs.length > 0
      ? { zonocert: timesOf("ours"), "α,β-CROWN": timesOf("theirs") }
      : { zonocert: lines.flatMap((line) => (isDecided(line) && line.seconds) || []) };
  const timed = pairs
    .filter(({ ours, theirs }) => ours.seconds && theirs.seconds)
    .map((pair) => ({
      ...pair,
      solved: ["neither", "only α,β-CROWN", "only zonocert", "both"][2 * +isSolved(pair.ours) + +isSolved(pair.theirs)],
    }));
  const [radii, cells] = [[...reaches.values()], [...shares.values()]];
  const refused = rates.list().filter(({ metric, category }) => metric.endsWith("refusal") && category === "all");
  const when = (holds: boolean, title: string, make: () => Figure): [string, Figure][] =>
    holds ? [[title, make()]] : [];
  return [
    ...when(
      Object.values(times).some(({ length }) => length > 0),
      "Instances solved, by time",
      () => cactus(times),
    ),
    ...when(timed.length > 0, "Time on each instance", () => scatter(timed)),
    ...when(
      radii.some(({ radius }) => radius > 0),
      "Certified accuracy, by radius",
      () => accuracy(radii),
    ),
    ...[...new Set(cells.map(({ model }) => model))].map((model): [string, Figure] => [
      `Mean share of attention's slack: ${model}`,
      heads(cells.filter((own) => own.model === model)),
    ]),
    ...when(refused.length > 0, "Refusal against false refusal", () => refusals(refused)),
    ...when(bounds.length > 0, "Bounds on probabilities, lowest first", () => chances(bounds)),
  ];
}

/** `notes` stand under the title, and a `warning` above them. */
export function pageOf(summary: Summary, pairs: readonly Pair[], notes: readonly string[], warning?: string): string {
  const { document } = parseHTML(`<!doctype html><html lang="en"><head>${HEAD}</head><body></body></html>`);
  const tag = (name: string, children: readonly (Element | string)[]): Element => {
    const element = document.createElement(name);
    for (const child of children) element.append(child);
    return element;
  };
  const table = (id: string, names: readonly (Element | string)[], rows: (Element | string)[][]): Element =>
    Object.assign(
      tag("table", [
        tag("thead", [
          tag(
            "tr",
            names.map((name) => tag("th", [name])),
          ),
        ]),
        tag(
          "tbody",
          rows.map((cells) =>
            tag(
              "tr",
              cells.map((cell) => tag("td", [cell])),
            ),
          ),
        ),
      ]),
      { id },
    );
  const difference = ({ before, after }: Change): Element =>
    tag(
      "span",
      diffWordsWithSpace(before, after).map(({ added, removed, value }) =>
        added || removed ? tag(added ? "ins" : "del", [value]) : value,
      ),
    );

  const [{ lines, changes }, rates] = [summary, summary.rates.list()];
  const shown =
    lines.length > MOST_ROWS ? lines.toSorted((a, b) => +isDecided(a) - +isDecided(b)).slice(0, MOST_ROWS) : lines;
  document.body.append(
    tag("h1", ["zonocert report"]),
    ...(warning ? [tag("p", [tag("strong", [warning])])] : []),
    ...notes.map((note) => tag("p", [note])),
    tag(
      "main",
      figuresOf(summary, pairs).map(([title, figure]) => tag("section", [tag("h2", [title]), draw(document, figure)])),
    ),
    ...(rates.length > 0
      ? [
          tag("h2", [`Rates, with ${100 * CONFIDENCE}% intervals that allow for the cases not judged`]),
          table(
            "rates",
            ["Model", "Rate of", "Category", "Cases", "Not judged", "Passed, cut short", "Rate", "From", "To", "BLEU"],
            rates.map(({ metric, category, cases, unjudged, cut, rate, lower, upper, bleu, ...run }) => [
              ...[describeRun(run), metric, category, `${cases}`, `${unjudged}`, `${cut}`],
              ...[rate, lower, upper, bleu].map(number),
            ]),
          ),
        ]
      : []),
    ...(changes.length > 0
      ? [
          tag("h2", ["Witnesses"]),
          table(
            "witnesses",
            ["Instance", "Text"],
            changes.map((own) => [own.name, difference(own)]),
          ),
        ]
      : []),
    tag("h2", [shown === lines ? "Instances" : `${MOST_ROWS} of the instances, the unsolved first`]),
    table(
      "instances",
      ["Instance", "Model", "Answer", "Seconds", "Proved", "Detail"].map((name) => tag("button", [name])),
      shown.map(({ name, model, word, seconds, figure, detail = "" }) => [
        name,
        model,
        word,
        number(seconds),
        number(figure),
        detail,
      ]),
    ),
    tag("script", [SCRIPT]),
  );
  return document.toString();
}
