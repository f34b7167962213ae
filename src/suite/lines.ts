// Reads a file that may be too long to hold.

import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { InputError, messageOf } from "../errors.js";
import { isGzipped } from "../text/read.js";

/** The bytes of each line that is not blank, with its number. */
export async function* linesOf(path: string): AsyncGenerator<[bytes: Buffer, line: number]> {
  const file = createReadStream(path);
  const input: Readable = isGzipped(path) ? pipeline(file, createGunzip(), () => {}) : file;
  let line = 0;
  try {
    for await (const text of createInterface({
      input: input.setEncoding("latin1"),
      crlfDelay: Number.POSITIVE_INFINITY,
    })) {
      line++;
      if (/[^ \t]/.test(text)) yield [Buffer.from(text, "latin1"), line];
    }
  } catch (cause) {
    throw new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  } finally {
    input.destroy();
  }
}
