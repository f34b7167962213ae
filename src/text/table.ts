// Files of texts, with or without labels: CSV, TSV, JSON, JSON Lines, or plain lines.

import { range } from "../../kernels/shape.js";
import { finishWithPauses, isPausePoint, type Task } from "../../kernels/task.js";
import { InputError, messageOf } from "../errors.js";
import { median } from "../numbers.js";
import { type ColumnOptions, keyOf, nameOf, type Purpose, rolesOf, textColumnOf } from "./columns.js";
import { type Cells, SEPARATORS, sampleOf, separatorOf, shareSplit, split, widthOf } from "./delimited.js";
import { type Format, formatOf, parseJson, readText } from "./read.js";

export interface FileOptions extends ColumnOptions {
  /** The default is the one that the file's name says. */
  readonly format?: Format;
}

/** `line` counts from 1. In a JSON array it is the item's number. */
export type Row = { readonly line: number } & (
  | { readonly text: string; readonly pair?: string; readonly label?: string }
  | { readonly problem: string }
);

/** How a file was read. A column with no name goes by its number. */
export interface FileReading {
  readonly format: Format;
  readonly columns?: {
    readonly text: string;
    readonly pair?: string;
    readonly label?: string;
    readonly unused: readonly string[];
  };
  /** The lines that were taken for titles or totals. */
  readonly skipped?: readonly number[];
}

export interface Rows {
  readonly rows: Row[];
  readonly file: FileReading;
}

interface Request extends FileOptions {
  readonly name: string;
  readonly purpose: Purpose;
}

type Entry = Cells & { readonly problem?: string };

/** A header is looked for in this many rows, since titles may stand above it. */
const MOST_TITLES = 10;

const MOST_FIELDS = 1000;

const NUMBER = /^[-+]?\d[\d.,]*%?$/;

const TOTAL = /^(grand |sub-?)?(totals?|sum) ?:?$/i;

function* fromEntries(header: string[], entries: readonly Entry[], request: Request, file: FileReading): Task<Rows> {
  const has = (at: number, test: (cell: string) => boolean): boolean =>
    entries.some(({ cells, problem }) => !problem && cells[at] && test(cells[at]));
  const table = { name: request.name, header, has };
  const roles = rolesOf(table, request, request.purpose);
  const rows: Row[] = [];
  for (const { line, cells, problem } of entries) {
    if (isPausePoint(rows.length)) yield;
    const [text, pair, label] = [roles.text, roles.pair, roles.label].map((at) => cells[at] || undefined);
    if (problem || !text?.trim()) rows.push({ line, problem: problem ?? "it has no text" });
    else rows.push({ line, text, pair, label: label?.trim() || undefined });
  }
  const [text, pair, label] = Object.values(roles).map((at) => (at < 0 ? undefined : nameOf(table, at)));
  const unused = [...header.keys()].filter((at) => !Object.values(roles).includes(at) && has(at, () => true));
  const columns = { text: text as string, pair, label, unused: unused.map((at) => nameOf(table, at)) };
  return { rows, file: header.length === 1 && !header[0] ? file : { ...file, columns } };
}

/** It names the texts' column, has only titles above it, and does not look like data. */
function headerOf(rows: readonly Cells[], options: ColumnOptions): number {
  const first = rows.slice(0, MOST_TITLES);
  return first.findIndex((row, i) => {
    const text = textColumnOf(row.cells, options);
    const isRepeated = first.some(({ cells }) => cells[text] === row.cells[text] && `${cells}` !== `${row.cells}`);
    const isNamed = typeof options.textColumn === "string";
    const hasNumber = typeof options.textColumn === "number" && row.cells.some((cell) => NUMBER.test(cell));
    const isNames =
      text >= 0 && !isRepeated && !hasNumber && (isNamed || row.cells.every((cell) => cell.split(" ").length <= 6));
    const isTitle =
      widthOf(row) === 1 && first.slice(i + 1).some((own) => widthOf(own) > 1 && textColumnOf(own.cells, options) >= 0);
    return isNames && !isTitle && first.slice(0, i).every((title) => widthOf(title) < Math.max(2, widthOf(row)));
  });
}

function* fromTable(source: string, format: "csv" | "tsv", request: Request): Task<Rows> {
  const { name } = request;
  const separator = separatorOf(source, format, (rows) => {
    const at = headerOf(rows, request);
    return at < 0 ? shareSplit(rows) : 1 + rows[at].cells.length;
  });
  const rows = yield* split(source, separator, name);
  const at = headerOf(rows, request);
  const titles = rows.slice(0, Math.max(0, at));
  // In a single column, only an empty line tells several titles from texts.
  if (titles.length > 1 && widthOf(rows[at]) === 1 && rows[at].line === titles[at - 1].line + 1)
    throw new InputError(
      `${name}, line ${rows[at].line} may be a header or a text. Make the header the first line, or give --format lines`,
    );
  const header = rows[at]?.cells ?? range(median(rows.map(widthOf)) ?? 1).map(() => "");
  const body = rows.slice(at + 1).filter(({ cells }) => cells[0] !== header[0] || `${cells}` !== `${header}`);
  const [word = "", ...sums] = body.at(-1)?.cells.filter(Boolean) ?? [];
  const totals =
    header.length > 1 && TOTAL.test(word) && sums.every((cell) => NUMBER.test(cell)) ? body.splice(-1) : [];
  // Separators may trail every row, but one more than the others have is a text that was cut.
  const padded = Math.max(header.length, median(body.slice(0, MOST_FIELDS).map(({ cells }) => cells.length)) ?? 0);
  const entries = body.map((row): Entry => {
    if (widthOf(row) <= header.length && row.cells.length <= padded) return row;
    const advice = "put quotes around a text that holds the separator";
    return { ...row, problem: `it has ${row.cells.length} fields, and not ${header.length}; ${advice}` };
  });
  const skipped = [...titles, ...totals].map(({ line }) => line);
  return yield* fromEntries(header, entries, request, { format, skipped: skipped.length > 0 ? skipped : undefined });
}

interface Item {
  readonly line: number;
  readonly value?: unknown;
  readonly problem?: string;
}

/** Strings are texts, and the fields of objects are columns. */
function* fromItems(items: readonly Item[], request: Request, format: Format): Task<Rows> {
  const [header, places, entries]: [string[], Map<string, number>, Entry[]] = [[], new Map(), []];
  const isPlain = items.every(({ value }) => typeof value !== "object");
  for (const { line, value, problem } of items) {
    if (isPausePoint(entries.length)) yield;
    const fields = typeof value === "string" ? { [isPlain ? "" : "text"]: value } : { ...(value as object) };
    const cells: string[] = [];
    for (const [field, own] of Object.entries(fields)) {
      if (!places.has(keyOf(field))) places.set(keyOf(field), header.push(field) - 1);
      if (header.length > MOST_FIELDS) throw new InputError(`${request.name} has over ${MOST_FIELDS} different fields`);
      const at = places.get(keyOf(field)) as number;
      if (cells[at]) throw new InputError(`${request.name}, line ${line}: it has the field "${field}" twice`);
      cells[at] = typeof own === "object" && own ? JSON.stringify(own) : `${own ?? ""}`;
    }
    const isText = typeof Object.values(fields)[textColumnOf(Object.keys(fields), request)] !== "object";
    entries.push({ line, cells, problem: problem ?? (isText ? undefined : "it has no text") });
  }
  return yield* fromEntries(header.length > 0 ? header : [""], entries, request, { format });
}

const itemsOf = (list: readonly unknown[]): Item[] => list.map((value, i) => ({ line: i + 1, value }));

function* linesOf(source: string, read: (line: number, text: string) => Item): Task<Item[]> {
  const items: Item[] = [];
  let line = 0;
  for (const [text] of source.matchAll(/[^\r\n]*(?:\r\n?|\n|$)/g)) {
    if (isPausePoint(++line)) yield;
    if (text.trim()) items.push(read(line, text.trim()));
  }
  return items;
}

/** Programs write an array, or a value a line, under either name. */
function* fromJson(source: string, request: Request): Task<Rows> {
  const { name } = request;
  if (/^\s*\[/.test(source)) return yield* fromItems(itemsOf(parseJson(source, name) as unknown[]), request, "json");
  const items = yield* linesOf(source, (line, text) => {
    try {
      return { line, value: JSON.parse(text) };
    } catch (cause) {
      return { line, problem: `it is not JSON: ${messageOf(cause)}` };
    }
  });
  if (items[0]?.problem)
    throw new InputError(`${name} must hold an array, or a value a line; line ${items[0].line}: ${items[0].problem}`);
  return yield* fromItems(items, request, "jsonl");
}

/** As programs write them, or few and repeated. */
function areLabels(cells: readonly string[]): boolean {
  const words = cells.filter((cell) => /^[\w.-]+$/.test(cell));
  const { size } = new Set(words);
  const isFew = size > 1 && 2 * size <= words.length;
  return (
    words.length >= 0.8 * cells.length &&
    (isFew || words.every((word) => /^(-?[\d.]+|pos(itive)?|neg(ative)?|neutral)$/i.test(word)))
  );
}

/** A header; or, in nearly every line, a label at one end, or a separator with no space after it. */
function looksDelimited(source: string, lines: readonly string[], separator: string, options: ColumnOptions): boolean {
  const rows = sampleOf(source, separator);
  const at = headerOf(rows, options);
  if (at >= 0 && (widthOf(rows[at]) > 1 ? shareSplit(rows.slice(at)) > 0 : at === 0)) return true;
  const cut = lines.map((line) => line.split(separator)).filter(({ length }) => length > 1);
  if (cut.length === 0 || cut.length < (separator === "\t" ? 0.5 : 0.8) * lines.length) return false;
  const isTight = (parts: readonly string[]): boolean => parts.some((part, i) => i > 0 && /^[\w"]/.test(part));
  return (
    separator === "\t" ||
    cut.every(isTight) ||
    [0, -1].some((end) => areLabels(cut.map((parts) => `${parts.at(end)}`.trim())))
  );
}

/** fastText's labels, a class's digit before each text, or a label after an @. */
function looksLabelled(lines: readonly string[]): boolean {
  const labels = lines.flatMap((line) => /^(__label__|-?\d )|\S@[a-z]+$/.exec(line)?.[0] ?? []);
  const isRepeated = 2 * new Set(labels).size <= labels.length;
  return labels.length >= 0.8 * lines.length && (isRepeated || labels[0] === "__label__");
}

/** Where the name does not tell, only what cannot be a table is read as lines. */
function formatWithin(source: string, request: Request): Format {
  const { name } = request;
  // This is the name under which spreadsheets save tab-separated text.
  const tabs = /\.txt(\.gz)?$/i.test(name) ? sampleOf(source, "\t") : [];
  if ((tabs[headerOf(tabs, request)]?.cells.length ?? 0) > 1) return "tsv";
  // Separators in quotes, brackets, a chat's tags and numbers are text.
  const lines = source
    .slice(0, 2 ** 16)
    .split(/[\r\n]+/)
    .map((line) => line.trim().replace(/"[^"]{0,999}"|[[(][^\])]{0,99}[\])]|<\|\w*\|>|(?<=\d),(?=\d{3}\b)/g, "x"))
    .filter(Boolean);
  if (lines.length > 0 && looksLabelled(lines))
    throw new InputError(
      `${name} seems to have a label in each line. Save it as CSV, or give --format lines if each line is one text`,
    );
  const separator = SEPARATORS.find((own) => looksDelimited(source, lines, own, request));
  const isJson = /^\s*(\{\s*"|\[\s*["{])/.test(source);
  if (!separator && !isJson) return "lines";
  const [kind, likely] = isJson ? ["JSON", "json"] : ["a table", separator === "\t" ? "tsv" : "csv"];
  throw new InputError(
    `${name} looks like ${kind}, and its name does not say so. Give --format ${likely}, or --format lines if each line is one text`,
  );
}

export function* parseRows(source: string, request: Request): Task<Rows> {
  const format = request.format ?? formatOf(request.name) ?? formatWithin(source, request);
  const read =
    format === "csv" || format === "tsv"
      ? yield* fromTable(source, format, request)
      : format === "lines"
        ? yield* fromItems(yield* linesOf(source, (line, value) => ({ line, value })), request, format)
        : yield* fromJson(source, request);
  if (read.rows.length === 0) throw new InputError(`${request.name} holds no texts`);
  return read;
}

/** From a file, or from a list of what a JSON file would hold. */
export async function readRows(
  source: string | readonly unknown[],
  options: FileOptions,
  purpose: Purpose,
  signal?: AbortSignal,
): Promise<Rows> {
  if (typeof source !== "string")
    return finishWithPauses(fromItems(itemsOf(source), { name: "the data", purpose }, "json"), signal);
  // A format that is not read is refused by its name, before its bytes can fail to be text.
  const format = options.format ?? formatOf(source);
  return finishWithPauses(
    parseRows(await readText(source, signal), { ...options, format, name: source, purpose }),
    signal,
  );
}
