// Reads users' files, with errors that name them.

import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { InputError, messageOf } from "../errors.js";

const LARGEST_UNZIPPED = 2 ** 31;

export async function readBytes(path: string): Promise<Buffer> {
  try {
    const bytes = await readFile(path);
    return /\.gz$/i.test(path) ? await promisify(gunzip)(bytes, { maxOutputLength: LARGEST_UNZIPPED }) : bytes;
  } catch (cause) {
    throw new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}

export function textOf(bytes: Uint8Array, place: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new InputError(`${place} is not UTF-8 text; save it as that`, { cause });
  }
}

export const readText = async (path: string): Promise<string> => textOf(await readBytes(path), path);

export function parseJson(text: string, path: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new InputError(`${path} is not valid JSON: ${messageOf(cause)}`, { cause });
  }
}
