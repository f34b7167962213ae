// Finds and reads a model's files, as Optimum and the Hugging Face Hub lay them out.

import { existsSync } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { InputError, messageOf } from "../errors.js";

export type Json = Record<string, unknown>;

export async function readBytes(path: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (cause) {
    throw new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}

/** The first of `folders` that has the file, if any has. */
export async function readJson(folders: readonly string[], name: string): Promise<Json | undefined> {
  const path = folders.map((folder) => join(folder, name)).find((candidate) => existsSync(candidate));
  if (!path) return undefined;
  const text = new TextDecoder().decode(await readBytes(path));
  try {
    return { ...JSON.parse(text) };
  } catch (cause) {
    throw new InputError(`${path} is not valid JSON: ${messageOf(cause)}`, { cause });
  }
}

/** A line for a shell, in which a path or a server's text stays one word. */
export function exportCommand(model: string, task = "text-classification"): string {
  const word = (text: string): string => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  return `optimum-cli export onnx -m ${word(model)} --task ${word(task)} ${word(`${basename(resolve(model))}-onnx`)}`;
}

async function modelFileIn(folder: string): Promise<string> {
  const found: string[] = [];
  for (const place of [folder, join(folder, "onnx")]) {
    const names: string[] = await readdir(place).catch(() => []);
    if (names.includes("model.onnx")) return join(place, "model.onnx");
    found.push(...names.filter((name) => /\.onnx$/i.test(name)).map((name) => join(place, name)));
  }
  if (found.length === 1) return found[0];
  if (found.length > 1) throw new InputError(`${folder} holds several models; name one of ${found.join(", ")}`);
  throw new InputError(`${folder} holds no .onnx file; export one with: ${exportCommand(folder)}`);
}

/** The ONNX file that `source` names, and the folders in which to look for its tokenizer and configuration. */
export async function locateModel(source: string): Promise<{ path: string; folders: string[] }> {
  const entry = await stat(source).catch(() => undefined);
  if (!entry) throw new InputError(`there is no model file or folder at ${JSON.stringify(source)}`);
  const path = entry.isDirectory() ? await modelFileIn(source) : source;
  const folder = resolve(dirname(path));
  return { path, folders: basename(folder) === "onnx" ? [folder, dirname(folder)] : [folder] };
}
