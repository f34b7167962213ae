// CSV and TSV, as rows of cells.

import Papa from "papaparse";
import { finish, type Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";

export interface Cells {
  /** From 1. */
  readonly line: number;
  /** Without the spaces around them, unless those stand inside quotes: a prompt may end in one. */
  readonly cells: string[];
}

export const SEPARATORS = [",", "\t", ";", "|"];

/** A separator is chosen on this many first characters. The parser pauses after this many rows. */
const [SAMPLE, ROWS_AT_ONCE] = [2 ** 16, 4096];

const WIDEST = 1000;

/** Around a table that was copied from Markdown. */
const FENCE = /^```\w*$/;

export const widthOf = ({ cells }: Cells): number => cells.findLastIndex(Boolean) + 1;

/** The rows that are not empty, up to the first whose quotes are wrong, if there is one. */
function* parse(source: string, delimiter: string, quoteChar: string): Task<{ rows: Cells[]; bad?: number }> {
  const rows: Cells[] = [];
  let [done, line, bad]: [number, number, number?] = [0, 1];
  while (done < source.length && bad === undefined) {
    const start = done;
    let count = 0;
    const step = ({ data, errors, meta }: Papa.ParseStepResult<string[]>, parser: Papa.Parser): void => {
      const raw = source.slice(done, start + meta.cursor);
      // Each search reads the whole row, and no table of texts is this wide.
      const isQuoted = (cell: string): boolean =>
        data.length <= WIDEST && raw.includes(`"${cell.replaceAll('"', '""')}"`);
      const cells = data.map((cell) => (cell.trim() && cell !== cell.trim() && isQuoted(cell) ? cell : cell.trim()));
      if (errors.length > 0 || (delimiter === "\t" && data.some((cell) => cell.includes("\t")))) bad = line;
      else if (cells.some(Boolean) && !FENCE.test(cells.join(""))) rows.push({ line, cells });
      done += raw.length;
      line += raw.split("\n").length - 1;
      if (bad !== undefined || ++count === ROWS_AT_ONCE) parser.abort();
    };
    // The parser drops a byte-order mark without counting it, and one may start a row where files were joined.
    if (source[start] === Papa.BYTE_ORDER_MARK) done++;
    else Papa.parse<string[]>(source.slice(start), { delimiter, quoteChar, newline: "\n", fastMode: false, step });
    yield;
  }
  return { rows, bad };
}

/** Spreadsheets quote tab-separated text as they do CSV. Most other programs never do, and their quotes are text. */
function* inEitherDialect(source: string, delimiter: string): ReturnType<typeof parse> {
  const lines = source.replace(/\r\n?/g, "\n");
  const quoted = yield* parse(lines, delimiter, '"');
  return quoted.bad !== undefined && delimiter === "\t" ? yield* parse(lines, delimiter, "\0") : quoted;
}

/** The first rows, as this separator would cut them. */
export const sampleOf = (source: string, delimiter: string): Cells[] =>
  finish(inEitherDialect(source.slice(0, SAMPLE), delimiter)).rows;

/** A wrong quote could take any number of rows with it, so it is an error for the whole file. */
export function* split(source: string, delimiter: string, name: string): Task<Cells[]> {
  const { rows, bad } = yield* inEitherDialect(source, delimiter);
  if (bad === undefined) return rows;
  throw new InputError(
    `${name}, line ${bad}: a quote is never closed, or has text after it. Put quotes around the whole field, and double those inside it`,
  );
}

/** The separator whose first rows rank highest. Of equals, it is the format's own. */
export function separatorOf(source: string, format: "csv" | "tsv", rank: (rows: readonly Cells[]) => number): string {
  const ranked = [format === "tsv" ? "\t" : ",", ...SEPARATORS].map((separator) => ({
    separator,
    rank: rank(sampleOf(source, separator)),
  }));
  return ranked.reduce((a, b) => (b.rank > a.rank ? b : a)).separator;
}

/** The share of the rows that have several fields, if most do. */
export function shareSplit(rows: readonly Cells[]): number {
  const share = rows.filter((row) => widthOf(row) > 1).length / rows.length;
  return share > 0.5 ? share : 0;
}
