// The words and phrases of a lexicon, from a list or a file. An entry that is misread never matches, and so hides what it names.

import { finishWithPauses, isPausePoint, type Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import { type Cells, separatorOf, shareSplit, split, widthOf } from "./delimited.js";
import { folded } from "./patterns.js";
import { formatOf, parseJson, parseJsonWhole, readText } from "./read.js";

const LONGEST_ENTRY = 1000;

const WORDS_COLUMN = /^((bad|banned)[\s_-]?)?(word|term|phrase|entry|entrie|keyword|token|text|lemma)s?$/i;

/** What a table may say about a word. */
const ABOUT_COLUMN =
  /^(|id|index|category|class|label|type|severity|level|score|weight|lang|language|source|notes?|comments?)$/i;

const NUMBER = /^[-+]?\d+([.,]\d+)?$/;

/** What is left of another format, when its file is read as plain entries. */
const LEFTOVERS: readonly [RegExp, string][] = [
  [/^([-*+•–]|\d+[.)])\s/, "an item of a list, with its marker"],
  [/^(\/\/|\/\*|--|```)|\s(\/\/|--)\s/, "a comment"],
  [/[[\]{}"“”]|^['‘`].*['’`]$|^'\p{L}|<\/?\w+>/u, "part of JSON or of a program"],
  [/\s[-+]?\d*\.\d+$|[:=]\s*[-+]?[\d.]+$/, "a word and its score"],
  [/:(\s|$)|=|\s\(.*\)$|\s[-–—]\s/, "a word and a remark"],
  [/\\|^\^|\.[*+?]|\p{L}\p{L}\*$|^\*\p{L}+\*?$|\p{L}\s*\|\s*\p{L}/u, "a pattern"],
];

function wordsInJson(value: unknown, path: string): string[] {
  const items = Array.isArray(value) ? value : Object.values({ ...(value as object) });
  if (!Array.isArray(value) && !items.every(Array.isArray))
    throw new InputError(`${path} must hold a list of words, or an object of such lists`);
  return items.flat(Number.POSITIVE_INFINITY).flatMap((item) => {
    if (typeof item !== "object" || !item) return typeof item === "string" ? item : [];
    const fields = Object.entries(item).filter(([field, own]) => !ABOUT_COLUMN.test(field) && typeof own !== "number");
    if (fields.length > 0 && fields.every(([field]) => WORDS_COLUMN.test(field)))
      return wordsInJson(
        fields.map(([, own]) => own),
        path,
      );
    throw new InputError(`${path}: it is not clear which field of ${JSON.stringify(item).slice(0, 80)} is the word`);
  });
}

/** Between line breaks, commas, semicolons or tabs, with # comments. */
function* cellsInText(text: string): Task<Cells[]> {
  const rows: Cells[] = [];
  for (const [i, line] of text.split(/\r\n?|\n/).entries()) {
    if (isPausePoint(i)) yield;
    const entries = line.replace(/(^|[ \t])#+([ \t].*)?$/, "").match(/ *"[^"]*" *(?=[,;\t]|$)|[^,;\t]+/g) ?? [];
    const cells = entries.map((entry) => entry.trim().replace(/^"(.*)"$/, "$1"));
    if (cells.some(Boolean)) rows.push({ line: i + 1, cells });
  }
  return rows;
}

/** The words' column, if a header names one; the first, if the others are scores; and otherwise every cell. */
function entriesOf(rows: readonly Cells[], path: string, isTable: boolean): readonly Cells[] {
  const at = rows
    .slice(0, Math.min(10, rows.length - 1))
    .findIndex(
      (row, i) => row.cells.some((cell) => WORDS_COLUMN.test(cell)) && (widthOf(row) > 1 || (isTable && i === 0)),
    );
  const only = (body: readonly Cells[], columns: readonly number[]): Cells[] =>
    body.map(({ line, cells }) => ({ line, cells: columns.map((column) => cells[column] ?? "") }));
  if (at < 0 || !rows.slice(0, at).every((title) => widthOf(title) === 1)) {
    const isScored = ({ cells }: Cells): boolean =>
      cells.length > 1 && cells.slice(1).every((cell) => NUMBER.test(cell));
    return rows.every(isScored) ? only(rows, [0]) : rows;
  }
  const [{ cells: header }, body] = [rows[at], rows.slice(at + 1)];
  const columns = [...header.keys()].filter((column) => WORDS_COLUMN.test(header[column]));
  for (const { line, cells } of body) {
    const isStray = (cell: string, column: number): boolean =>
      /\p{L}/u.test(cell) && !columns.includes(column) && !(header[column] && ABOUT_COLUMN.test(header[column]));
    const stray = cells.find(isStray);
    if (stray)
      throw new InputError(
        `${path}, line ${line}: ${JSON.stringify(stray)} is outside the column of words; move it there, or remove it`,
      );
  }
  return only(body, columns);
}

function* wordsInCells(rows: readonly Cells[], path: string, isTable: boolean): Task<string[]> {
  const entries = entriesOf(rows, path, isTable);
  const isCounted = entries.every(({ cells }) => /^\d+\s+\D|\D\s+[-+]?\d+$/.test(cells[0] ?? "")) && entries.length > 1;
  for (const [i, { line, cells }] of entries.entries()) {
    if (isPausePoint(i)) yield;
    for (const cell of cells) {
      const kind = isCounted
        ? "a word and a number"
        : LEFTOVERS.find(([pattern]) => pattern.test(cell.slice(0, LONGEST_ENTRY)))?.[1];
      if (kind)
        throw new InputError(
          `${path}, line ${line}: ${JSON.stringify(cell.slice(0, 80))} looks like ${kind}. List the words alone; or, to match it as it is, use a list in a .json file`,
        );
    }
  }
  return entries.flatMap(({ cells }) => cells);
}

function* wordsInFile(text: string, path: string): Task<string[]> {
  const format = formatOf(path);
  if (format === "json") return wordsInJson(parseJsonWhole(text, path), path);
  if (format === "jsonl") {
    const lines = text.split(/\r\n?|\n/);
    return wordsInJson(
      lines.flatMap((line, i) => (line.trim() ? [parseJson(line, `${path}, line ${i + 1}`)] : [])),
      path,
    );
  }
  if (format !== "csv" && format !== "tsv") return yield* wordsInCells(yield* cellsInText(text), path, false);
  const rows = yield* split(text, separatorOf(text, format, shareSplit), path);
  return yield* wordsInCells(
    rows.filter(({ cells }) => !/^#+( |$)/.test(cells[0])),
    path,
    true,
  );
}

function* usable(words: readonly string[], name: string): Task<Set<string>> {
  const entries = new Set<string>();
  for (const [i, word] of words.entries()) {
    if (isPausePoint(i)) yield;
    if (word.length > LONGEST_ENTRY)
      throw new InputError(`${name} has an entry of ${word.length} characters; the limit is ${LONGEST_ENTRY}`);
    // Text that is copied from a page brings along marks that cannot be seen.
    entries.add(folded(word).replace(/^[\s\p{Cf}]+|[\s\p{Cf}]+$/gu, ""));
  }
  entries.delete("");
  for (const entry of entries) if (/[\p{L}\p{N}\p{S}]/u.test(entry)) return entries;
  throw new InputError(`${name} lists no words`);
}

/** Its distinct entries, `folded`. `source` is a path, or the entries themselves. */
export async function readLexicon(
  source: string | readonly string[],
  name: string,
  signal?: AbortSignal,
): Promise<Set<string>> {
  const words =
    typeof source === "string"
      ? await finishWithPauses(wordsInFile(await readText(source, signal), source), signal)
      : source;
  return finishWithPauses(usable(words, `the lexicon "${name}"`), signal);
}
