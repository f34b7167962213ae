// Files of texts, with or without labels: CSV, TSV, JSON, JSON Lines, or plain lines.

import { extname } from "node:path";
import Papa from "papaparse";
import { InputError, messageOf } from "../errors.js";

/** `line` counts from 1. In a JSON array it is the item's number. */
export type Row = { readonly line: number } & (
  | { readonly text: string; readonly pair?: string; readonly label?: string }
  | { readonly problem: string }
);

/** The names of each column, the likeliest first. */
const NAMES = {
  text: [
    "text",
    "sentence",
    "prompt",
    "sentence1",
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
  pair: ["pair", "textpair", "sentence2", "hypothesis"],
  label: ["label", "labels", "class", "target", "sentiment", "goldlabel", "category"],
};

/** A header is looked for in this many rows, since titles may stand above it. */
const MOST_TITLES = 10;

type Columns = Record<keyof typeof NAMES, number>;

function columnsOf(header: readonly string[]): Columns {
  const cells = header.map((cell) => cell.toLowerCase().replace(/[\s_-]/g, ""));
  const find = (names: string[]): number => names.map((name) => cells.indexOf(name)).find((at) => at >= 0) ?? -1;
  return { text: find(NAMES.text), pair: find(NAMES.pair), label: find(NAMES.label) };
}

function rowOf(line: number, cells: readonly unknown[], columns: Columns): Row {
  const [text, pair, label] = [columns.text, columns.pair, columns.label].map((at) => cells[at] ?? undefined);
  if (typeof text !== "string" || !text.trim()) return { line, problem: "it has no text" };
  return { line, text, pair: pair ? `${pair}` : undefined, label: `${label ?? ""}`.trim() || undefined };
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
  readonly problem?: string;
}

function split(source: string, delimiter: string, quoteChar = '"'): Cells[] {
  const rows: Cells[] = [];
  let line = 1;
  Papa.parse<string[]>(source, {
    delimiter,
    quoteChar,
    newline: "\n",
    step({ data, errors }) {
      if (data.some((cell) => cell.trim()))
        rows.push({ line, cells: data.map((cell) => cell.trim()), problem: errors[0]?.message });
      line += data.join("").split("\n").length;
    },
  });
  // Most tab-separated data has no quoting, and its quotes are text.
  return delimiter === "\t" && quoteChar === '"' && rows.some(({ problem }) => problem)
    ? split(source, delimiter, "\0")
    : rows;
}

const widthOf = (cells: readonly string[]): number => cells.findLastIndex(Boolean) + 1;

/** Without a header there is one column of texts, or two, of which the labels are the one with few values. */
function guessColumns(rows: readonly Cells[], name: string): Columns {
  const widths = rows.map(({ cells }) => widthOf(cells)).sort((a, b) => a - b);
  const width = widths[widths.length >> 1];
  if (width === 1) return { text: 0, pair: -1, label: -1 };
  const isLabel = (at: number): boolean =>
    rows.filter(({ cells }) => /^\S{1,24}$/.test(cells[at] ?? "")).length >= 0.8 * rows.length;
  if (width !== 2 || isLabel(0) === isLabel(1))
    throw new InputError(
      `${name} has no header, and it is not clear which column holds the texts; name that column "text"`,
    );
  return isLabel(0) ? { text: 1, pair: -1, label: 0 } : { text: 0, pair: -1, label: 1 };
}

/** The separator is the one that gives a header, or else a tab if there is one, or else the commoner of the others. */
function fromTable(source: string, name: string): Row[] {
  const tables = ["\t", ",", ";", "|"].map((delimiter) => {
    const rows = split(source, delimiter);
    const header = rows.slice(0, MOST_TITLES).findIndex(({ cells }) => columnsOf(cells).text >= 0);
    const regular = rows.filter(({ cells }) => widthOf(cells) === 2).length;
    return { rows, header, rank: header >= 0 ? rows.length * rows[header].cells.length + 1e9 : regular };
  });
  const { rows, header } = tables.reduce((a, b) =>
    (b.header >= 0 || a.header < 0) &&
    b.rank > a.rank &&
    (b.header < 0 || widthOf(b.rows[b.header].cells) > 1 || a.header < 0)
      ? b
      : a,
  );
  const body = rows.slice(header + 1);
  if (body.length === 0) return [];
  const columns = header >= 0 ? columnsOf(rows[header].cells) : guessColumns(body, name);
  const width = header >= 0 ? rows[header].cells.length : Math.max(columns.text, columns.label) + 1;
  return body.map(({ line, cells, problem }) => {
    if (problem) return { line, problem: problem.toLowerCase() };
    return widthOf(cells) > width
      ? {
          line,
          problem: `it has ${widthOf(cells)} fields, and not ${width}; put quotes around a text that holds the separator`,
        }
      : rowOf(line, cells, columns);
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
