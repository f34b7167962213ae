// A suite's results on disk. results.jsonl is the record, and results.csv is made from it.

import {
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { open } from "node:fs/promises";
import { hostname } from "node:os";
import { join, resolve } from "node:path";
import Papa from "papaparse";
import { InputError, messageOf } from "../errors.js";
import type { Entry, Settings } from "./entries.js";
import type { Hashes } from "./files.js";
import type { Outcome } from "./pool.js";

export const FORMAT = 1;

/** A line of results.jsonl. */
export interface Stored extends Outcome, Pick<Entry, "model" | "tokenizer" | "property"> {
  readonly format: typeof FORMAT;
  /** A hash of the instance as it was listed, its options and its files. */
  readonly key: string;
  readonly suite: string;
  readonly name: string;
  readonly options: Settings;
  readonly hashes?: Hashes;
}

/** The competition's word for a query, and else the verdict. */
export function wordOf({ result }: Outcome): string {
  if (result?.kind !== "vnnlib") return result?.verdict ?? "error";
  return result.answer === "timed-out" ? "timeout" : result.answer;
}

/** Each line as it is, and what it holds unless it was only partly written. */
export async function* readStored(path: string): AsyncGenerator<[text: Buffer, stored?: Stored]> {
  const file = await open(path).catch((cause) => {
    throw new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  });
  try {
    for await (const line of file.readLines({ encoding: "latin1" })) {
      const text = Buffer.from(`${line}\n`, "latin1");
      let stored: Stored | undefined;
      try {
        stored = JSON.parse(text.toString());
      } catch {}
      if (stored && stored.format !== FORMAT)
        throw new InputError(`${path} has a result of format ${stored.format}, and this version reads ${FORMAT}`);
      if (line.trim()) yield [text, stored ?? undefined];
    }
  } finally {
    await file.close();
  }
}

/** The folders that this process is writing to. Its own id in any other lock is left from an earlier process. */
const held = new Set<string>();

function isRunning(owner: string, path: string): boolean {
  const [pid, host] = owner.split(" ");
  if (host !== hostname()) return Boolean(host);
  try {
    return Number(pid) === process.pid ? held.has(path) : process.kill(Number(pid), 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}

export class Journal {
  readonly counts: Record<string, number> = {};
  readonly files: readonly string[];
  private readonly lock: string;
  private handles: number[] = [];

  constructor(private readonly folder: string) {
    this.files = ["results.csv", "results.jsonl"].map((name) => join(folder, name));
    this.lock = resolve(folder, "lock");
    if (existsSync(this.lock) && isRunning(readFileSync(this.lock, "utf8"), this.lock))
      throw new InputError(`another suite is writing to ${folder}; if none is, delete ${this.lock}`);
    if (existsSync(this.files[0]) && !existsSync(this.files[1]))
      throw new InputError(`${this.files[0]} is not from a suite, and would be replaced; give another folder`);
    this.writing(() => {
      mkdirSync(folder, { recursive: true });
      rmSync(this.lock, { force: true });
      writeFileSync(this.lock, `${process.pid} ${hostname()}`, { flag: "wx" });
      writeFileSync(this.files[1], "", { flag: "a" });
    });
    held.add(this.lock);
  }

  private writing<T>(work: () => T): T {
    try {
      return work();
    } catch (cause) {
      throw new InputError(`cannot write to ${this.folder}: ${messageOf(cause)}. The same command resumes.`, { cause });
    }
  }

  private enter(stored: Stored, text: string | Buffer): void {
    const word = wordOf(stored);
    const row = [stored.suite, stored.model, stored.name, 0, word, (stored.result?.seconds ?? 0).toFixed(6)];
    this.writing(() => {
      writeFileSync(this.handles[1], text);
      writeFileSync(this.handles[0], `${Papa.unparse([row], { escapeFormulae: true })}\n`);
    });
    this.counts[word] = (this.counts[word] ?? 0) + 1;
  }

  /**
   * Keeps the results that `wanted` has the keys of, and takes those keys out of it. All other lines move to
   * earlier.jsonl. The files are replaced only once they are whole.
   */
  async resume(wanted: Set<string>): Promise<void> {
    const drafts = this.files.map((path) => `${path}.partial`);
    this.handles = this.writing(() => drafts.map((path) => openSync(path, "w")));
    for await (const [text, stored] of readStored(this.files[1])) {
      if (stored?.result && wanted.delete(stored.key)) this.enter(stored, text);
      else this.writing(() => writeFileSync(join(this.folder, "earlier.jsonl"), text, { flag: "a" }));
    }
    this.writing(() => {
      for (const [i, path] of this.files.entries()) {
        fsyncSync(this.handles[i]);
        renameSync(drafts[i], path);
      }
    });
  }

  add(stored: Stored): void {
    this.enter(stored, `${JSON.stringify(stored)}\n`);
  }

  close(): void {
    for (const handle of this.handles) closeSync(handle);
    for (const path of [...this.files.map((own) => `${own}.partial`), this.lock]) rmSync(path, { force: true });
    held.delete(this.lock);
  }
}
