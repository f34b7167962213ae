// Files of texts, with or without labels: CSV, TSV, JSON, JSON Lines, or plain lines.

import { extname } from "node:path";
import Papa from "papaparse";
import { InputError, messageOf } from "../errors.js";
import { median } from "../numbers.js";

/** `line` counts from 1. In a JSON array it is the item's number. */
export type Row = { readonly line: number } & (
  | { readonly text: string; readonly pair?: string; readonly label?: string; readonly context?: string }
  | { readonly problem: string }
);

/** The names of each column, the likeliest first. */
const NAMES = {
  text: [
    "text",
    "sentence",
    "prompt",
    "sentence1",
    "question1",
    "premise",
    "question",
    "commenttext",
    "comment",
    "review",
    "content",
    "input",
    "message",
    "tweet",
  ],
  pair: ["pair", "textpair", "sentence2", "question2", "hypothesis"],
  /** What a model would be given beside a prompt. */
  context: ["context", "passage", "system", "systemprompt", "instruction"],
  label: [
    "label",
    "labels",
    "class",
    "target",
    "sentiment",
    "goldlabel",
    "category",
    "polarity",
    "intent",
    "labelid",
    "classid",
  ],
};

/** A header is looked for in this many rows, since titles may stand above it. */
const MOST_TITLES = 10;

type Columns = Record<keyof typeof NAMES, number>;

/** A question goes with its passage. Labels under another name are the one other column that is not a row's number. */
function columnsOf(header: readonly string[]): Columns {
  const cells = header.map((cell) => cell.toLowerCase().replace(/[\s_-]/g, ""));
  const find = (names: string[]): number => names.map((name) => cells.indexOf(name)).find((at) => at >= 0) ?? -1;
  const passage = cells.includes("question") ? find(["sentence", "passage", "context"]) : -1;
  const [text, pair] = passage >= 0 ? [cells.indexOf("question"), passage] : [find(NAMES.text), find(NAMES.pair)];
  const others = [...cells.keys()].filter(
    (at) => at !== text && at !== pair && !/^(|.*id|idx|index|no|row|#|unnamed:0)$/.test(cells[at]),
  );
  const named = find(NAMES.label);
  return { text, pair, context: find(NAMES.context), label: named < 0 && others.length === 1 ? others[0] : named };
}

function rowOf(line: number, cells: readonly unknown[], columns: Columns): Row {
  const [text, pair, context, label] = [columns.text, columns.pair, columns.context, columns.label].map(
    (at) => cells[at] ?? undefined,
  );
  if (typeof text !== "string" || !text.trim()) return { line, problem: "it has no text" };
  const [second, beside] = [pair, context].map((cell) => (cell ? `${cell}` : undefined));
  return { line, text, pair: second, context: beside, label: `${label ?? ""}`.trim() || undefined };
}

function fromJson(line: number, item: unknown): Row {
  const fields = typeof item === "string" ? { text: item } : { ...(item as object) };
  return rowOf(line, Object.values(fields), columnsOf(Object.keys(fields)));
}

function fromLines(source: string, read: (line: number, text: string) => Row): Row[] {
  return source.split(/\r\n?|\n/).flatMap((text, i) => (text.trim() ? read(i + 1, text.trim()) : []));
}

function jsonLine(line: number, text: string): Row {
  try {
    return fromJson(line, JSON.parse(text));
  } catch (cause) {
    return { line, problem: `it is not JSON: ${messageOf(cause)}` };
  }
}

interface Cells {
  readonly line: number;
  readonly cells: string[];
  /** The same, with the spaces that stand inside quotes: a prompt may end in one. */
  readonly verbatim: string[];
  readonly problem?: string;
}

/** Around a table that was copied from Markdown. */
const FENCE = /^```\w*$/;

/** A row whose quotes are wrong ends with its own line, so that it takes no others with it. */
function split(source: string, delimiter: string, quoteChar = '"'): Cells[] {
  const rows: Cells[] = [];
  for (let [rest, line] = [source, 1]; rest; ) {
    let [start, next] = [0, ""];
    const step = ({ data, errors: [error], meta }: Papa.ParseStepResult<string[]>, parser: Papa.Parser): void => {
      const [cells, raw] = [data.map((cell) => cell.trim()), rest.slice(start, meta.cursor)];
      const verbatim = data.map((cell, i) =>
        cells[i] && raw.includes(`"${cell.replaceAll('"', '""')}"`) ? cell : cells[i],
      );
      if (cells.some(Boolean) && !FENCE.test(data.join("")))
        rows.push({ line, cells, verbatim, problem: error?.message });
      line += error ? 1 : data.join("").split("\n").length;
      if (error) next = rest.slice(rest.indexOf("\n", start) + 1 || rest.length);
      if (error) parser.abort();
      start = meta.cursor;
    };
    Papa.parse<string[]>(rest, { delimiter, quoteChar, newline: "\n", step });
    rest = next;
    // Most tab-separated data has no quoting, and its quotes are text.
    const isSpoilt = ({ problem, cells }: Cells): boolean =>
      problem !== undefined || cells.some((cell) => cell.includes("\t"));
    if (delimiter === "\t" && quoteChar === '"' && rows.some(isSpoilt)) return split(source, delimiter, "\0");
  }
  return rows;
}

const widthOf = ({ cells }: Cells): number => cells.findLastIndex(Boolean) + 1;

/** It names the texts' column, is as wide as most rows, has only titles above it, and does not look like data. */
function headerOf(rows: readonly Cells[]): number {
  const width = median(rows.map(widthOf));
  return rows.slice(0, MOST_TITLES).findIndex((row, i) => {
    const { text } = columnsOf(row.cells);
    const isNames =
      text >= 0 &&
      row.cells.every((cell) => cell.split(" ").length <= 3) &&
      !rows.some((other) => other !== row && other.cells[text] === row.cells[text]);
    const isTitle =
      widthOf(row) === 1 &&
      rows.slice(i + 1, MOST_TITLES).some((other) => widthOf(other) > 1 && columnsOf(other.cells).text >= 0);
    return isNames && !isTitle && rows.slice(0, i).every((title) => width === 1 || widthOf(title) < widthOf(row));
  });
}

/** Without a header there is one column of texts, or two, of which the labels are numbers or the few words that repeat. */
function guessColumns(rows: readonly Cells[], name: string): Columns {
  const width = median(rows.map(widthOf));
  if (width === 1) return { text: 0, pair: -1, context: -1, label: -1 };
  const isLabel = (at: number): boolean => {
    const words = rows.map(({ cells }) => cells[at] ?? "").filter((cell) => /^\S{1,24}$/.test(cell));
    const isFew = words.every((word) => /^(-?[\d.,]+$|pos|neg)/i.test(word)) || 2 * new Set(words).size <= words.length;
    return isFew && words.length >= 0.8 * rows.length;
  };
  if (width !== 2 || isLabel(0) === isLabel(1))
    throw new InputError(
      `${name} has no header, and it is not clear which column holds the texts; name that column "text"`,
    );
  return isLabel(0) ? { text: 1, pair: -1, context: -1, label: 0 } : { text: 0, pair: -1, context: -1, label: 1 };
}

/** The separator is the one that gives the widest header, or else the most rows of two fields. */
function fromTable(source: string, name: string): Row[] {
  const tables = ["\t", ",", ";", "|"]
    .filter((delimiter) => delimiter === "," || source.includes(delimiter))
    .map((delimiter) => {
      const rows = split(source, delimiter);
      const header = headerOf(rows);
      const pairs = rows.filter((row) => widthOf(row) === 2).length;
      return {
        rows,
        header,
        rank: header >= 0 ? rows[header].cells.length + Number(delimiter === ",") / 2 : pairs / (rows.length + 1),
      };
    });
  const { rows, header } = tables.reduce((a, b) => (b.rank > a.rank ? b : a));
  const body = rows.slice(header + 1);
  if (body.length === 0) return [];
  const columns = header >= 0 ? columnsOf(rows[header].cells) : guessColumns(body, name);
  const width = header >= 0 ? rows[header].cells.length : Math.max(columns.text, columns.label) + 1;
  // Separators may trail every row, but one more than the others have is a text that was cut.
  const padded = Math.max(width, median(body.map(({ cells }) => cells.length)));
  return body.map((row) => {
    const { line, cells, problem } = row;
    if (problem) return { line, problem: problem.toLowerCase() };
    if (widthOf(row) <= width && cells.length <= padded) return rowOf(line, row.verbatim, columns);
    return {
      line,
      problem: `it has ${cells.length} fields, and not ${width}; put quotes around a text that holds the separator`,
    };
  });
}

function fromArray(source: string): Row[] | undefined {
  try {
    const items = JSON.parse(source);
    return Array.isArray(items) ? items.map((item, i) => fromJson(i + 1, item)) : undefined;
  } catch {
    return undefined;
  }
}

/** The name's extension says what kind of file it is. With any other, it is JSON Lines, a table if it has tabs, or lines. */
export function readRows(source: string, name: string): Row[] {
  const extension = extname(name).toLowerCase();
  const isJson = /^\.(json|jsonl|ndjson)$/.test(extension) || /^\s*\{\s*"/.test(source);
  const isTable = /^\.(csv|tsv|tab)$/.test(extension) || /^\s*\S[^\n]*\t *\S/.test(source.slice(0, 4096));
  const rows = isJson
    ? (fromArray(source) ?? fromLines(source, jsonLine))
    : isTable
      ? fromTable(source.replace(/\r\n?/g, "\n"), name)
      : fromLines(source, (line, text) => ({ line, text }));
  if (rows.length === 0) throw new InputError(`${name} holds no texts`);
  return rows;
}

/** The rows of a table from the first that `starts` on, with whichever separator gives one. */
export function readCells(source: string, starts: (cells: readonly string[]) => boolean): Cells[] {
  for (const delimiter of ["\t", ";", ",", "|"]) {
    const rows = split(source.replace(/\r\n?/g, "\n"), delimiter);
    const first = rows.findIndex(({ cells }) => starts(cells));
    if (first >= 0) return rows.slice(first);
  }
  return [];
}
