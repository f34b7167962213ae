// The words and phrases of a lexicon, from a list or a file. An entry that is misread never matches, and so hides what it names.

import { finishWithPauses, isPausePoint, type Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import { type Cells, separatorOf, shareSplit, split, widthOf } from "./delimited.js";
import { folded } from "./patterns.js";
import { formatOf, isJsonFile, parseJson, parseJsonWhole, readText } from "./read.js";

const LONGEST_ENTRY = 1000;

const WORDS_COLUMN = /^((bad|banned)[\s_-]?)?(word|term|phrase|entry|entrie|keyword|lemma)s?$/i;

/** What a table may say about a word. */
const ABOUT_COLUMN =
  /^(|id|index|category|class|label|type|pos|severity|level|score|weight|count|lang|language|source|notes?|comments?)$/i;

const NUMBER = /^[-+]?\d+([.,]\d+)?$/;

/** With those of Chinese, Japanese and Arabic. */
const SEPARATOR = /[,;\t，、；،]/;

/** What is left of another format, when its file is read as plain entries. */
const LEFTOVERS: readonly [RegExp, string][] = [
  [/^([-+•–]|\*\s|\d+[.)]\s*\p{L}{2})/u, "an item of a list, with its marker"],
  [/^(\/\/|\/\*|```)|\s(\/\/|--)/, "a comment"],
  [/[[\]{}"“”]|^['‘`].*['’`]$|<\/?\w+>/, "part of JSON or of a program"],
  [/\p{L}\s*[:|]\s*[-+]?[\d.]+$|\p{L}\s*=\s*[-+]?[\d.]+$/u, "a word and its score"],
  [/\p{L}\p{L}\s*[:=]|\p{L}\s*\(.*\)$|\s[-–—/]\s|\p{L}\/\p{Lu}+$/u, "a word and a remark"],
  [/\\|^\^|\.[*+?]|\p{L}\p{L}\*$|^\*+\p{L}|\p{L}\s*\|(\s|$|\p{L})|^\|\s/u, "a pattern"],
  [/^[^.]*\p{L}{4}\.$|\S {3,}\S/u, "part of a sentence or of a table"],
];

/** It is taken for a score, or a rank, only where most entries have one. */
const NUMBERED = /^\d+\s+\D|\D\s+[-+]?\d*\.?\d+$/;

function wordsInJson(value: unknown, path: string): string[] {
  const items = Array.isArray(value) ? value : Object.values({ ...(value as object) });
  if (!Array.isArray(value) && !items.every(Array.isArray))
    throw new InputError(`${path} must hold a list of words, or an object of such lists`);
  return items.flat(Number.POSITIVE_INFINITY).flatMap((item) => {
    if (typeof item !== "object" || !item) return typeof item === "string" || typeof item === "number" ? `${item}` : [];
    const fields = Object.entries(item).filter(([field, own]) => !ABOUT_COLUMN.test(field) && typeof own !== "number");
    if (fields.length > 0 && fields.every(([field]) => WORDS_COLUMN.test(field)))
      return wordsInJson(
        fields.map(([, own]) => own),
        path,
      );
    throw new InputError(`${path}: it is not clear which field of ${JSON.stringify(item).slice(0, 80)} is the word`);
  });
}

const withoutComment = (line: string): string => line.replace(/^\s*#+(\s.*)?$|[ \t]#.*$/s, "");

/** Between line breaks and separators. Some lists start with a banner of semicolons, whose lines are comments. */
function* cellsInText(text: string): Task<Cells[]> {
  const rows: Cells[] = [];
  for (const [i, line] of text.split(/\r\n?|\n/).entries()) {
    if (isPausePoint(i)) yield;
    const cells = withoutComment(line)
      .split(SEPARATOR)
      .map((cell) => cell.trim());
    if (cells.some(Boolean) && !(text.startsWith(";;;") && line.startsWith(";"))) rows.push({ line: i + 1, cells });
  }
  return rows;
}

/** The words' column, under a header; the first, if the others are scores; and otherwise every cell. A title stays an entry. */
function entriesOf(rows: readonly Cells[], isTable: boolean): readonly Cells[] {
  const isHeader = (row: Cells, i: number): boolean =>
    row.cells.some((cell) => WORDS_COLUMN.test(cell)) &&
    row.cells.every((cell) => WORDS_COLUMN.test(cell) || ABOUT_COLUMN.test(cell)) &&
    (widthOf(row) > 1 ? row.cells.length === rows[i + 1].cells.length : isTable && i === 0);
  const at = rows.slice(0, Math.min(10, rows.length - 1)).findIndex(isHeader);
  if (at < 0) {
    const isScored = ({ cells: [word, ...rest] }: Cells): boolean =>
      !NUMBER.test(word) && rest.length > 0 && rest.every((cell) => NUMBER.test(cell));
    return rows.length > 1 && rows.every(isScored)
      ? rows.map(({ line, cells }) => ({ line, cells: [cells[0]] }))
      : rows;
  }
  const { cells: header } = rows[at];
  // A row with more cells than the header has words among them, wherever they stand.
  const wordsOf = ({ line, cells }: Cells): Cells => ({
    line,
    cells:
      cells.length === header.length
        ? cells.filter(
            (_, i) => !(header[i] && ABOUT_COLUMN.test(header[i])) && !(header[i] === "" && NUMBER.test(cells[i])),
          )
        : cells,
  });
  return [...rows.slice(0, at), ...rows.slice(at + 1).map(wordsOf)];
}

function* wordsInCells(rows: readonly Cells[], path: string, isTable: boolean): Task<string[]> {
  const entries: { line: number; entry: string }[] = [];
  for (const { line, cells } of entriesOf(rows, isTable)) {
    for (const part of cells.flatMap((cell) => withoutComment(cell).split(SEPARATOR))) {
      const entry = part.trim().replace(/^"|"$/g, "");
      if (entry && isPausePoint(entries.push({ line, entry }))) yield;
    }
  }
  const isNumbered =
    2 * entries.filter(({ entry }) => NUMBERED.test(entry.slice(0, LONGEST_ENTRY))).length >= entries.length;
  const leftovers: typeof LEFTOVERS = isNumbered ? [...LEFTOVERS, [NUMBERED, "a word and its score"]] : LEFTOVERS;
  for (const [i, { line, entry }] of entries.entries()) {
    if (isPausePoint(i)) yield;
    const [, kind] =
      (!NUMBER.test(entry) && leftovers.find(([pattern]) => pattern.test(entry.slice(0, LONGEST_ENTRY)))) || [];
    if (kind)
      throw new InputError(
        `${path}, line ${line}: ${JSON.stringify(entry.slice(0, 80))} looks like ${kind}. List the words alone; or, to match it as it is, use a list in a .json file`,
      );
  }
  return entries.map(({ entry }) => entry);
}

function* wordsInFile(text: string, path: string): Task<string[]> {
  const format = formatOf(path);
  if (isJsonFile(path, text)) return wordsInJson(parseJsonWhole(text, path), path);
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
    rows.filter(({ cells }) => !/^#+( |$)|^sep=/.test(cells[0])),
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
