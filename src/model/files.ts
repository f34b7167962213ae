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

/** Before a configuration listed its added tokens, transformers kept those, and the special ones, in two other files. */
export async function readTokenizerConfig(folders: readonly string[]): Promise<Json> {
  const config = (await readJson(folders, "tokenizer_config.json")) ?? {};
  if ("added_tokens_decoder" in config) return config;
  const special = (await readJson(folders, "special_tokens_map.json")) ?? {};
  const additional = [config, special].flatMap(({ additional_special_tokens: list }) => list ?? []);
  return {
    ...config,
    ...special,
    additional_special_tokens: additional,
    added_tokens: await readJson(folders, "added_tokens.json"),
  };
}

/** A tokenizer is named by its file, or by the folder of its tokenizer.json. */
export const tokenizerFile = (given: string): string =>
  /\.json$/i.test(given) ? given : join(given, "tokenizer.json");

/** Optimum's task for a model's class or, failing that, for its kind on the Hub. */
const TASKS: readonly [RegExp, string][] = [
  [/ForSequenceClassification|^(text-classification|text-ranking|zero-shot-classification)$/, "text-classification"],
  [
    /ForConditionalGeneration|T5WithLMHeadModel|MarianMTModel|^(text2text-generation|translation|summarization)$/,
    "text2text-generation",
  ],
  [/ForMaskedLM|^fill-mask$/, "fill-mask"],
  [/ForCausalLM|LMHeadModel|^text-generation$/, "text-generation"],
  [/ForTokenClassification|^token-classification$/, "token-classification"],
  [/ForQuestionAnswering|^question-answering$/, "question-answering"],
  [/ForImageClassification|^image-classification$/, "image-classification"],
  [/Model$|^(feature-extraction|sentence-similarity)$/, "feature-extraction"],
];

/** A line for a shell, in which a path stays one word. With no task, Optimum looks it up itself. */
export function exportCommand(model: string, architectures: unknown, kind?: string): string {
  const word = (text: string): string => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  const [task] = [architectures, kind].flatMap((name) => TASKS.find(([names]) => names.test(`${name}`))?.[1] ?? []);
  const target = word(`${basename(resolve(model))}-onnx`);
  return `optimum-cli export onnx -m ${word(model)} ${task ? `--task ${task} ` : ""}${target}`;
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
  if (found.length === 0) {
    // Optimum cannot look up the task of a folder.
    const command = exportCommand(
      folder,
      (await readJson([folder], "config.json"))?.architectures,
      "text-classification",
    );
    throw new InputError(`${folder} holds no .onnx file; export one with: ${command}`);
  }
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
