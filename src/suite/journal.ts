// A suite's results on disk. results.jsonl is the record, and results.csv is made from it.

import { closeSync, existsSync, fsyncSync, mkdirSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import Papa from "papaparse";
import { InputError, messageOf } from "../errors.js";
import { METRICS } from "../properties/chat/types.js";
import type { Entry, Settings } from "./entries.js";
import type { Hashes } from "./files.js";
import { linesOf } from "./lines.js";
import { hold, isHeld, type Lock } from "./lock.js";
import type { Outcome } from "./pool.js";
import { Rates } from "./rates.js";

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

/** The competition's word for a query, the judgement of a case, and else the verdict. */
export function wordOf({ result }: Outcome): string {
  if (result?.kind === "case")
    return result.counts === undefined ? "unjudged" : METRICS[result.metric][Number(!result.counts)];
  if (result?.kind !== "vnnlib") return result?.verdict ?? "error";
  return result.answer === "timed-out" ? "timeout" : result.answer;
}

/** Each line as it is, and what it holds unless it was only partly written. */
export async function* readStored(path: string): AsyncGenerator<[text: Buffer, stored?: Stored]> {
  for await (const [bytes] of linesOf(path)) {
    let stored: Stored | undefined;
    try {
      stored = JSON.parse(bytes.toString());
    } catch {}
    if (stored && stored.format !== FORMAT)
      throw new InputError(`${path} has a result of format ${stored.format}, and this version reads ${FORMAT}`);
    yield [Buffer.concat([bytes, Buffer.from("\n")]), stored ?? undefined];
  }
}

export class Journal {
  readonly counts: Record<string, number> = {};
  readonly rates = new Rates();
  readonly files: readonly string[];
  private readonly lock: Lock;
  private handles: number[] = [];

  constructor(private readonly folder: string) {
    this.files = ["results.csv", "results.jsonl"].map((name) => join(folder, name));
    const lock = resolve(folder, "results.lock");
    if (isHeld(lock)) throw new InputError(`another suite is writing to ${folder}; if none is, delete ${lock}`);
    if (existsSync(this.files[0]) && !existsSync(this.files[1]))
      throw new InputError(`${this.files[0]} is not from a suite, and would be replaced; give another folder`);
    this.lock = this.writing(() => {
      mkdirSync(folder, { recursive: true });
      writeFileSync(this.files[1], "", { flag: "a" });
      return hold(lock);
    });
  }

  private writing<T>(work: () => T): T {
    try {
      return work();
    } catch (cause) {
      throw new InputError(`cannot write to ${this.folder}: ${messageOf(cause)}. The same command resumes.`, { cause });
    }
  }

  private expectLock(): void {
    if (!this.lock.isOwn()) throw new InputError(`another suite has taken over ${this.folder}, so this one stops`);
  }

  private enter(stored: Stored, text: string | Buffer = `${JSON.stringify(stored)}\n`): void {
    this.expectLock();
    const word = wordOf(stored);
    const row = [stored.suite, stored.model, stored.name, 0, word, (stored.result?.seconds ?? 0).toFixed(6)];
    this.writing(() => {
      writeFileSync(this.handles[1], text);
      writeFileSync(this.handles[0], `${Papa.unparse([row], { escapeFormulae: /^[=+\-@\t\r]/ })}\n`);
    });
    this.rates.add(stored);
    this.counts[word] = (this.counts[word] ?? 0) + 1;
  }

  /**
   * Keeps the results that `wanted` has the keys of, and takes those keys out of it, after `revise`. All other lines move to
   * earlier.jsonl, from which a later run may take them back. The files are replaced only once they are whole.
   */
  async resume(wanted: Set<string>, revise: (stored: Stored) => Promise<Stored>): Promise<void> {
    const [drafts, earlier] = [this.files.map((path) => `${path}.partial`), join(this.folder, "earlier.jsonl")];
    this.handles = this.writing(() => drafts.map((path) => openSync(path, "w")));
    const isKept = (stored?: Stored): stored is Stored =>
      stored?.result !== undefined &&
      stored.result.reason !== "memory" &&
      !("canRetry" in stored.result) &&
      wanted.delete(stored.key);
    const sources = [this.files[1], ...(existsSync(earlier) ? [earlier] : [])];
    for (const source of sources)
      for await (const [text, stored] of readStored(source)) {
        const revised = isKept(stored) ? await revise(stored) : undefined;
        if (revised) this.enter(revised, revised === stored ? text : undefined);
        // A judgement that has changed is set aside too.
        if (source !== earlier && (!revised || wordOf(revised) !== wordOf(stored as Stored)))
          this.writing(() => {
            // Its last line may be unfinished.
            if (this.handles.length === drafts.length)
              writeFileSync(this.handles[this.handles.push(openSync(earlier, "a")) - 1], "\n");
            writeFileSync(this.handles[drafts.length], text);
          });
      }
    this.expectLock();
    this.writing(() => {
      for (const handle of this.handles) fsyncSync(handle);
      for (const [i, path] of this.files.entries()) renameSync(drafts[i], path);
    });
  }

  add(stored: Stored): void {
    this.enter(stored);
  }

  close(): void {
    for (const handle of this.handles) closeSync(handle);
    if (this.lock.isOwn()) for (const path of this.files) rmSync(`${path}.partial`, { force: true });
    this.lock.release();
  }
}
