// The competition's files and α,β-CROWN's outputs: instances, results, witnesses and logs.

import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { basename, extname, join } from "node:path";
import { InputError } from "../errors.js";
import type { VnnlibResult } from "../properties/vnnlib/types.js";
import { readText } from "../text/read.js";
import { readCells } from "../text/table.js";
import { readStored, wordOf } from "./journal.js";

export interface Listed {
  readonly onnx: string;
  readonly vnnlib: string;
  readonly timeout?: number;
}

/** One verifier's answer on one instance. A result file names only its query, by its own name. */
export interface Answered {
  readonly onnx?: string;
  readonly vnnlib: string;
  /** `sat`, `unsat`, or the word that was given for anything else. */
  readonly answer: string;
  readonly seconds?: number;
  /** The least of the bounds that it had before branching. */
  readonly bound?: number;
  readonly machine?: string;
}

/** A number as a spreadsheet of any country writes it. */
const numberIn = (cell: string | undefined): number => (cell ? Number(cell.replace(",", ".")) : Number.NaN);

const isModel = (cell: string | undefined): boolean => /\.onnx(\.gz)?$/i.test(cell ?? "");

/** The rows from the first that names a model. Those before it are titles or a header. */
async function rowsWithModels(path: string): Promise<{ line: number; cells: string[] }[]> {
  const rows = readCells(await readText(path), (cells) => cells.length > 1 && cells.some(isModel));
  if (rows.length === 0) throw new InputError(`${path} has no row that names an .onnx file`);
  return rows;
}

export async function readInstances(path: string): Promise<Listed[]> {
  const rows = await rowsWithModels(path);
  const grouped = rows.some(({ cells }) => cells[2]?.includes(",")) ? /^[1-9]\d{0,2}[.,]\d{3}$/ : undefined;
  return rows.map(({ line, cells: [onnx, vnnlib, limit, ...rest] }) => {
    if (grouped?.test(limit))
      throw new InputError(
        `${path}, line ${line}: ${limit} may be thousands or a fraction; write it with no separator`,
      );
    const timeout = limit ? numberIn(limit) : undefined;
    if (!onnx || !vnnlib || rest.some(Boolean) || !(timeout === undefined || timeout > 0))
      throw new InputError(`${path}, line ${line}: expected a model, a query and a timeout in seconds`);
    return { onnx, vnnlib, timeout };
  });
}

/** The contents of a competition's result file. */
export function competitionAnswer(result: VnnlibResult): string {
  const { witness } = result;
  const pairs = (letter: string, values: readonly number[]): string[] =>
    values.map((value, i) => `(${letter}_${i} ${value})`);
  const assignment =
    witness && `(${[...pairs("X", witness.input.values), ...pairs("Y", witness.output.values)].join("\n ")})\n`;
  return `${wordOf({ result })}\n${assignment ?? ""}`;
}

/** α,β-CROWN says `safe-incomplete`, `unsafe-pgd` and the like in a batch, and early competitions said `holds` and `violated`. */
function answerOf(word: string): string {
  const own = word.trim().toLowerCase();
  return /^(unsat$|safe|holds|verified|certified)/.test(own)
    ? "unsat"
    : /^(sat$|unsafe|violated|falsified)/.test(own)
      ? "sat"
      : own;
}

function fromLog(text: string, path: string): Answered[] {
  const found: Answered[] = [];
  let own: { -readonly [K in keyof Answered]?: Answered[K] } = {};
  for (const line of text.split(/[\r\n]+/)) {
    const [, kind, file] = /^Using (onnx|vnnlib) (.+?)\s*$/.exec(line) ?? [];
    const [, list] = /^initial (?:alpha-)?crown bounds[^:]*: *(?:tensor\()?\[+([^\]]*)\]/i.exec(line) ?? [];
    const [, word, within] = /^Result: (.+?)(?: in ([\d.]+) seconds)?\s*$/.exec(line) ?? [];
    const [, seconds] = /^Time: ([\d.]+)\s*$/.exec(line) ?? [];
    if (kind) own[kind as "onnx"] = file;
    if (list) own.bound = Math.min(...list.split(",").map(Number));
    if (seconds && found.length > 0) found.push({ ...(found.pop() as Answered), seconds: Number(seconds) });
    if (!word) continue;
    found.push({
      vnnlib: basename(path, extname(path)),
      ...own,
      answer: answerOf(word),
      seconds: within ? Number(within) : undefined,
    });
    own = { onnx: own.onnx };
  }
  return found;
}

async function fromJsonLines(path: string): Promise<Answered[]> {
  const answers: Answered[] = [];
  for await (const [, stored] of readStored(path)) {
    if (!stored) continue;
    const { model, name, property, machine, result } = stored;
    const bounds = (result?.kind === "vnnlib" && result.bounds) || [];
    const bound = bounds.length > 0 ? bounds.reduce((a, b) => Math.min(a, b)) : undefined;
    answers.push({
      onnx: model,
      vnnlib: (property.kind === "vnnlib" && property.query) || name,
      machine,
      answer: answerOf(wordOf(stored)),
      seconds: result?.seconds,
      bound,
    });
  }
  return answers;
}

async function fromFile(path: string): Promise<Answered[]> {
  if (/\.jsonl$/i.test(path)) return fromJsonLines(path);
  const text = await readText(path);
  if (/^Result: /m.test(text)) return fromLog(text, path);
  const [, word] = /^\s*(sat|unsat|timeout|unknown|error)\s*(\(|$)/i.exec(text) ?? [];
  if (word) return [{ vnnlib: basename(path, extname(path)), answer: answerOf(word) }];
  if (/^Using (onnx|vnnlib) /m.test(text)) return [];
  return (await rowsWithModels(path)).map(({ line, cells }) => {
    const [onnx, vnnlib, , result, seconds] = cells.slice(Math.max(0, cells.findIndex(isModel)));
    if (!isModel(onnx) || !result)
      throw new InputError(`${path}, line ${line}: expected category, onnx, vnnlib, prepare_time, result, run_time`);
    return { onnx, vnnlib, answer: answerOf(result), seconds: numberIn(seconds) || undefined };
  });
}

/** A file of any of these kinds; or a folder of a suite's results, or of logs and result files. */
export async function readAnswers(path: string): Promise<Answered[]> {
  if (!(await stat(path).catch(() => undefined))?.isDirectory()) return fromFile(path);
  const own = ["results.jsonl", "results.csv"].map((name) => join(path, name)).find((file) => existsSync(file));
  if (own) return fromFile(own);
  const names = (await readdir(path)).filter((name) => /\.(log|result|txt|out)$/i.test(name)).sort();
  // A log says all that the result file beside it does.
  const files = names.filter((name) => /\.log$/i.test(name) || !names.includes(`${basename(name, extname(name))}.log`));
  if (files.length === 0) throw new InputError(`${path} holds no results, logs or result files`);
  const all: Answered[] = [];
  for (const name of files) all.push(...(await fromFile(join(path, name))));
  return all;
}
