// Finds and reads a model's files, as Optimum and the Hugging Face Hub lay them out.

import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { InputError } from "../errors.js";
import { parseJson, readText } from "../text/read.js";

export type Json = Record<string, unknown>;

/** In the first of `folders` that has it. */
export const findFile = (folders: readonly string[], name: string): string | undefined =>
  folders.map((folder) => join(folder, name)).find((path) => existsSync(path));

export async function readJson(folders: readonly string[], name: string): Promise<Json | undefined> {
  const path = findFile(folders, name);
  return path === undefined ? undefined : { ...(parseJson(await readText(path), path) as Json) };
}

/** A tokenizer is named by its file, or by the folder of its tokenizer.json. */
export const tokenizerFile = (given: string): string =>
  /\.json$/i.test(given) ? given : join(given, "tokenizer.json");

/** A line for a shell, in which a path or a server's text stays one word. */
export function exportCommand(model: string, task = "text-classification"): string {
  const word = (text: string): string => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  return `optimum-cli export onnx -m ${word(model)} --task ${word(task)} ${word(`${basename(resolve(model))}-onnx`)}`;
}

/** The files that make up a model, in order of preference. A decoder with a cache alone cannot take a first step. */
const LAYOUTS = [
  ["model.onnx"],
  ["encoder_model.onnx", "decoder_model.onnx"],
  ["encoder_model.onnx", "decoder_model_merged.onnx"],
  ["decoder_model.onnx"],
  ["decoder_model_merged.onnx"],
];

/** Among a folder's ONNX files, its one model, or an encoder and its decoder; nothing if that is unclear. */
export function chooseModel(names: readonly string[]): readonly string[] | undefined {
  const layouts = ["", "onnx/"].flatMap((place) => LAYOUTS.map((files) => files.map((file) => place + file)));
  return (
    layouts.find((files) => files.every((file) => names.includes(file))) ?? (names.length === 1 ? names : undefined)
  );
}

async function modelFilesIn(folder: string): Promise<string[]> {
  const found: string[] = [];
  for (const place of ["", "onnx/"]) {
    const names: string[] = await readdir(join(folder, place)).catch(() => []);
    found.push(...names.filter((name) => /\.onnx$/i.test(name)).map((name) => place + name));
  }
  if (found.length === 0)
    throw new InputError(`${folder} holds no .onnx file; export one with: ${exportCommand(folder)}`);
  const chosen = chooseModel(found);
  const paths = (chosen ?? found).map((name) => join(folder, name));
  if (!chosen) throw new InputError(`${folder} holds several models; name one of ${paths.join(", ")}`);
  return paths;
}

/** The ONNX files that `source` names, and the folders in which to look for its tokenizer and configuration. */
export async function locateModel(source: string): Promise<{ paths: string[]; folders: string[] }> {
  const entry = await stat(source).catch(() => undefined);
  if (!entry) throw new InputError(`there is no model file or folder at ${JSON.stringify(source)}`);
  const paths = entry.isDirectory() ? await modelFilesIn(source) : [source];
  const folder = resolve(dirname(paths[0]));
  return { paths, folders: basename(folder) === "onnx" ? [folder, dirname(folder)] : [folder] };
}
