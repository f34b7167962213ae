// Reads a verifier's answers: from our results, the competition's, or α,β-CROWN's logs.

import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { basename, extname, join } from "node:path";
import { InputError } from "../errors.js";
import { formatOf, readText } from "../text/read.js";
import { readStored, wordOf } from "./journal.js";
import { isModel, numberIn, rowsWithModels } from "./records.js";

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
  if (formatOf(path) === "jsonl") return fromJsonLines(path);
  const text = await readText(path);
  if (/^Result: /m.test(text)) return fromLog(text, path);
  const [, word] = /^\s*(sat|unsat|timeout|unknown|error)\s*(\(|$)/i.exec(text) ?? [];
  if (word) return [{ vnnlib: basename(path, extname(path)), answer: answerOf(word) }];
  if (/^Using (onnx|vnnlib) /m.test(text)) return [];
  return (await rowsWithModels(path)).map(({ line, cells }) => {
    const [onnx, vnnlib, , result, seconds] = cells.slice(Math.max(0, cells.findIndex(isModel)));
    if (!isModel(onnx) || !/^\p{L}/u.test(result ?? ""))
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
