// Reads users' files, with errors that name them.

import { constants } from "node:buffer";
import { readFile } from "node:fs/promises";
import { extname } from "node:path";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { InputError, messageOf } from "../errors.js";

const LARGEST_UNZIPPED = 2 ** 31;

export const FORMATS = ["csv", "tsv", "json", "jsonl", "lines"] as const;

export type Format = (typeof FORMATS)[number];

const EXTENSIONS: Readonly<Record<string, Format>> = {
  ".csv": "csv",
  ".tsv": "tsv",
  ".tab": "tsv",
  ".json": "json",
  ".jsonl": "jsonl",
  ".ndjson": "jsonl",
};

/** Formats that are not read. As lines, each would give texts that nobody wrote. */
const FOREIGN = /^\.(ya?ml|toml|ini|xml|html?|rtf|json[5c]|xls[xm]?|ods|docx?|pdf|parquet|arrow|zip)$/;

export const isGzipped = (path: string): boolean => /\.gz$/i.test(path);

/** From a file's name, less any `.gz`. Nothing if the name does not tell. */
export function formatOf(path: string): Format | undefined {
  const extension = extname(isGzipped(path) ? path.slice(0, -3) : path).toLowerCase();
  if (FOREIGN.test(extension))
    throw new InputError(`${path}: ${extension} files are not read; save it as JSON, CSV or plain text`);
  return EXTENSIONS[extension];
}

export async function readBytes(path: string, signal?: AbortSignal): Promise<Buffer> {
  try {
    const bytes = await readFile(path, { signal });
    return isGzipped(path) ? await promisify(gunzip)(bytes, { maxOutputLength: LARGEST_UNZIPPED }) : bytes;
  } catch (cause) {
    signal?.throwIfAborted();
    throw new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}

export function textOf(bytes: Uint8Array, place: string): string {
  if (bytes.length > constants.MAX_STRING_LENGTH)
    throw new InputError(`${place} has ${bytes.length} bytes; the limit is ${constants.MAX_STRING_LENGTH}`);
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new InputError(`${place} is not UTF-8 text; save it as that`, { cause });
  }
  // UTF-16 with no byte-order mark is valid UTF-8, with a NUL beside each letter.
  if (text.includes("\0")) throw new InputError(`${place} is not UTF-8 text, as it holds NUL bytes; save it as that`);
  return text;
}

export const readText = async (path: string, signal?: AbortSignal): Promise<string> =>
  textOf(await readBytes(path, signal), path);

export function parseJson(text: string, path: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    const advice = /^[ \t]*\/[/*]/m.test(text) ? " (JSON has no comments)" : "";
    throw new InputError(`${path} is not valid JSON${advice}: ${messageOf(cause)}`, { cause });
  }
}

/** A string, with the colon that makes it a key, or a brace. */
const KEYS = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}]/g;

/** For a file that is typed by hand, where `JSON.parse` would keep only the last of two entries for one key. */
export function parseJsonWhole(text: string, path: string): unknown {
  const [parsed, open] = [parseJson(text, path), [] as Set<string>[]];
  for (const [token, key, colon] of text.matchAll(KEYS)) {
    if (token === "{") open.push(new Set());
    else if (token === "}") open.pop();
    else if (colon && open[open.length - 1].size === open[open.length - 1].add(key).size)
      throw new InputError(`${path} has the key ${key} twice; join the two entries`);
  }
  return parsed;
}

/** A small file whose name does not tell, as a pipe's does not, is JSON if all of it is an array or an object. */
export function isJsonFile(path: string, text: string): boolean {
  if (formatOf(path)) return formatOf(path) === "json";
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}
