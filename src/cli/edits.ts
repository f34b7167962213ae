// Results on real text, and on a data set, as plain text.

import type { DataResult, EditsResult } from "../index.js";
import { median } from "../numbers.js";
import { claimOf, outcomeOf, scoresOf, short } from "./claims.js";
import { atLeast, fileRow, more, type Row, ranRows, table } from "./layout.js";

const MOST_LISTED = 20;

const counted = (count: number | string, noun: string): string =>
  `${BigInt(count).toLocaleString("en")} ${noun}${`${count}` === "1" ? "" : "s"}`;

/** As `git diff --word-diff` marks it. */
function diffOf({ text, witness }: EditsResult): string {
  const marked = (witness?.edits ?? []).reduceRight(
    (own, { start, from, to }) => `${own.slice(0, start)}[-${from}-]{+${to}+}${own.slice(start + from.length)}`,
    text,
  );
  return marked.replaceAll("\n", "\\n");
}

export function describeEdits(result: EditsResult): string {
  const {
    verdict,
    reason,
    detail,
    maxEdits,
    variants,
    proved,
    words,
    evaluated,
    margin,
    witness,
    scores = [],
  } = result;
  const [claim, measure] = claimOf(result);
  const scope = `${variants ? `all ${counted(variants, "text")}` : "all texts"} within ${counted(maxEdits, "edit")}`;
  const headline = {
    certified: [`CERTIFIED: ${claim}`, `on ${scope}.`],
    falsified: [
      `FALSIFIED: it is not so that ${claim}`,
      witness?.edits.length ? `after ${counted(witness.edits.length, "edit")}.` : "even on the text itself.",
    ],
    unknown: [`UNKNOWN (${reason}): ${detail}.`, `Nothing is proved or refuted for ${scope}.`],
  }[verdict];
  const listed = words.slice(0, MOST_LISTED).map(({ word, edits }) => `${word} ${edits}`);
  const worst = margin.lower === undefined ? "" : `at least ${atLeast(margin.lower)} ${measure}, and `;
  const rows = table([
    ["text", diffOf(result)],
    ["before", witness && witness.step === undefined && scoresOf(scores)],
    [
      "after",
      witness &&
        (witness.label === undefined || witness.step !== undefined
          ? outcomeOf(witness)
          : `${scoresOf(witness.scores)}; ${outcomeOf(witness)}`),
    ],
    ["edits", variants && (listed.join(", ") + (words.length > MOST_LISTED ? ", ..." : "") || "no word has any")],
    ["lead", margin.nominal !== undefined && `${worst}${short(margin.nominal)} on the text itself`],
    [
      "proved",
      verdict !== "certified" &&
        proved &&
        `up to ${counted(proved.edits, "edit")}: ${counted(proved.variants, "text")}`,
    ],
    ["evaluated", counted(evaluated, "variant")],
    ...ranRows(result),
  ]);
  return [...headline, "", ...rows].join("\n");
}

export function describeData(result: DataResult): string {
  const { counts, accuracy, rows, minCertified, verdict, file, backend = "cpu", device = "" } = result;
  const percent = (share: number): string => `${(Math.floor(1000 * share) / 10).toFixed(1)}%`;
  const listed = (name: string, lines: string[]): Row[] => [
    ...lines.slice(0, MOST_LISTED).map((line, i): Row => [i === 0 ? name : "", line]),
    ["", more(lines.length, MOST_LISTED)],
  ];
  const radii = rows.flatMap(({ radius }) => radius?.certified ?? []);
  const unfinished = counts.unfinished ? `, ${counts.unfinished} not finished` : "";
  const outcome = counts.unfinished ? "INTERRUPTED" : verdict === "certified" ? "PASSED" : "FAILED";
  const wanted = minCertified === 1 ? "every row" : `at least ${percent(minCertified)}`;
  return [
    ...(minCertified > 0 ? [`${outcome}: ${wanted} must be certified.`] : []),
    `${counts.certified} of ${counted(counts.rows, "row")} certified, ${counts.falsified} falsified, ${counts.unknown} unknown, ${counts.errors} not run${unfinished}.`,
    "",
    ...table([
      fileRow(file),
      [
        "clean",
        accuracy.clean === undefined
          ? "no labels are used, so each row keeps its own prediction"
          : `${percent(accuracy.clean)} are right as they are`,
      ],
      ["attacked", `${percent(accuracy.attacked)} were run and not broken`],
      ["certified", `${percent(accuracy.certified)} cannot be`],
      ["radius", radii.length > 0 && `${median(radii)} at the median`],
      ...listed(
        "not run",
        rows.flatMap(({ line, error }) => (error ? `line ${line}: ${error}` : [])),
      ),
      ...ranRows({ ...result, backend, device }),
    ]),
  ].join("\n");
}
