// Reads a file that may be too long to hold.

import { type FileHandle, open } from "node:fs/promises";
import { InputError, messageOf } from "../errors.js";

/** The bytes of each line that is not blank, with its number. */
export async function* linesOf(path: string): AsyncGenerator<[bytes: Buffer, line: number]> {
  let file: FileHandle | undefined;
  let line = 0;
  try {
    file = await open(path);
    for await (const text of file.readLines({ encoding: "latin1" })) {
      line++;
      if (/[^ \t]/.test(text)) yield [Buffer.from(text, "latin1"), line];
    }
  } catch (cause) {
    throw new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  } finally {
    await file?.close();
  }
}
