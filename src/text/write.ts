// Writes files whole or not at all.

import { randomUUID } from "node:crypto";
import { rename, rm, writeFile } from "node:fs/promises";
import { InputError, messageOf } from "../errors.js";

/** All are written under other names first, so a full disk or an abort leaves what was there before. */
export async function writeWhole(
  files: readonly (readonly [path: string, content: string | Uint8Array])[],
  signal?: AbortSignal,
): Promise<void> {
  const drafts = files.map(([path]) => `${path}.${randomUUID()}.tmp`);
  let [{ 0: current }] = files;
  try {
    for (const [i, [path, content]] of files.entries()) {
      current = path;
      await writeFile(drafts[i], content, { flag: "wx", flush: true, signal });
    }
    for (const [i, [path]] of files.entries()) {
      current = path;
      await rename(drafts[i], path);
    }
  } catch (cause) {
    await Promise.allSettled(drafts.map((draft) => rm(draft, { force: true })));
    signal?.throwIfAborted();
    throw new InputError(`cannot write ${current}: ${messageOf(cause)}`, { cause });
  }
}
