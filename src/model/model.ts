// A loaded model: its graph, its tokenizer and configuration, and all that has been compiled for it.

import { basename, dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { InputError } from "../errors.js";
import { unsupportedIn } from "../graph/ops/index.js";
import { encoderDecoder } from "../onnx/compose.js";
import type { OnnxModel, Port } from "../onnx/model.js";
import { readOnnx } from "../onnx/read.js";
import { ProgramCache } from "../search/cache.js";
import { readBytes, readText } from "../text/read.js";
import { Tokenizer } from "../text/tokenizer.js";
import { expectFields, isString, optional } from "../validate.js";
import { findFile, type Json, locateModel, readJson, readTokenizerConfig, tokenizerFile } from "./files.js";
import { type FetchOptions, fetchModel, isRemote } from "./hub.js";
import { type Role, rolesOf } from "./roles.js";

/** The path of an `.onnx` file or of a folder, `hf:OWNER/NAME` with any `@REVISION`, or the bytes of an `.onnx` file. */
export type ModelSource = string | URL | Uint8Array | ArrayBuffer;

export interface LoadOptions extends FetchOptions {
  /** A tokenizer.json, or the folder that holds it, if that is not the model's own. */
  readonly tokenizer?: string;
}

export interface ModelFiles {
  readonly onnx: OnnxModel;
  /** Its ONNX files. None, if it was given as bytes. */
  readonly paths: readonly string[];
  /** Its commit on the Hugging Face Hub, if it came from there. */
  readonly commit?: string;
  /** Where the tokenizer was looked for. */
  readonly folders: readonly string[];
  readonly config: Json;
  readonly tokenizerJson?: Json;
  readonly tokenizerConfig: Json;
  readonly generationConfig: Json;
  readonly preprocessorConfig?: Json;
}

export async function readModel(given: ModelSource, options: LoadOptions = {}): Promise<ModelFiles> {
  expectFields(options, "the options", ["tokenizer", "signal", "onProgress"]);
  const { tokenizer, signal } = options;
  optional("tokenizer", tokenizer, "a path", isString);
  const fetched = isRemote(given) ? await fetchModel(given, options) : undefined;
  const source = fetched?.folder ?? given;
  let onnx: OnnxModel;
  let [own, paths]: string[][] = [[], []];
  if (source instanceof Uint8Array || source instanceof ArrayBuffer)
    onnx = await readOnnx(Buffer.from(source as Uint8Array));
  else if (typeof source === "string" || source instanceof URL) {
    ({ paths, folders: own } = await locateModel(source instanceof URL ? fileURLToPath(source) : source));
    const parts: OnnxModel[] = [];
    for (const path of paths) parts.push(await readOnnx(await readBytes(path, signal), path));
    onnx = parts.reduce(encoderDecoder);
  } else throw new InputError("a model is a path, the bytes of an ONNX file, or the result of loadModel()");

  const file = tokenizer === undefined ? undefined : tokenizerFile(tokenizer);
  const folders = file ? [dirname(file)] : own;
  // A tokenizer that comes with no configuration keeps the model's, and so its chat template.
  const configured = findFile(folders, "tokenizer_config.json") ? folders : [...folders, ...own];
  const template = findFile(configured, "chat_template.jinja");
  return {
    onnx,
    paths,
    commit: fetched?.commit,
    folders,
    config: (await readJson([...own, ...folders], "config.json")) ?? {},
    tokenizerJson: await readJson(folders, basename(file ?? "tokenizer.json")),
    tokenizerConfig: {
      ...(await readTokenizerConfig(configured)),
      ...(template && { chat_template: await readText(template) }),
    },
    generationConfig: (await readJson([...own, ...folders], "generation_config.json")) ?? {},
    preprocessorConfig: await readJson(own, "preprocessor_config.json"),
  };
}

/** Tokenizers without a limit store 10^30. */
export function maxTokensOf({ config, tokenizerConfig }: ModelFiles): number | undefined {
  const limits = [tokenizerConfig.model_max_length, config.max_position_embeddings, config.n_positions].filter(
    Number.isSafeInteger,
  );
  return limits.length > 0 ? Math.min(...(limits as number[])) : undefined;
}

export const labelsOf = ({ config }: ModelFiles): Readonly<Record<number, string>> => ({
  ...(config.id2label as object),
});

/** A special token's ids, such as those of `eos`. */
export function specialIds({ generationConfig, config }: ModelFiles, token: string): number[] {
  const key = `${token}_token_id`;
  return [generationConfig[key] ?? config[key]].flat().filter(Number.isInteger) as number[];
}

/** The tokens that end a text: the configuration's, or else the tokenizer's. */
export function endIds(model: Model): number[] {
  const listed = specialIds(model.files, "eos");
  return listed.length > 0 ? listed : [model.tokenizer?.special("eos_token") ?? []].flat();
}

export const isMultiLabel = ({ files }: Model): boolean => files.config.problem_type === "multi_label_classification";

export function tokenizerOf({ tokenizer, files: { folders } }: Model): Tokenizer {
  if (tokenizer) return tokenizer;
  const place =
    folders.length > 0 ? `there is no tokenizer.json in ${folders[0]}` : "a model given as bytes has no tokenizer";
  throw new InputError(`${place}; name a tokenizer, or for robustness give token ids or a tensor in place of text`);
}

export const portFor = ({ roles }: Model, role: Role): Port | undefined =>
  [...roles].find(([, own]) => own === role)?.[0];

/** Whether row i of its output scores token i + 1, of its input or else of its decoder's. */
export function isGenerative(model: Model): boolean {
  const isNamed = /LMHeadModel|ForCausalLM/.test(`${model.files.config.architectures}`);
  return isNamed || (portFor(model, "cache") ?? portFor(model, "decoder ids")) !== undefined;
}

export class Model {
  /** @internal */
  readonly cache = new ProgramCache();
  /** @internal */
  readonly roles: ReadonlyMap<Port, Role>;
  /** @internal */
  readonly files: ModelFiles;
  /** @internal */
  isDisposed = false;
  private parsed?: Tokenizer;

  /** @internal */
  constructor(files: ModelFiles) {
    const [problem, ...others] = unsupportedIn(files.onnx);
    if (problem)
      throw new InputError(others.length > 0 ? `${problem} (and ${others.length} more; inspect lists them)` : problem);
    this.files = files;
    this.roles = rolesOf(files.onnx);
  }

  /** @internal */
  get tokenizer(): Tokenizer | undefined {
    const { tokenizerJson, tokenizerConfig, config } = this.files;
    this.parsed ??= tokenizerJson && new Tokenizer(tokenizerJson, tokenizerConfig, config);
    return this.parsed;
  }

  /** Frees its memory on every device. Calls that are running finish first, and later ones are refused. */
  dispose(): void {
    this.isDisposed = true;
    this.cache.close();
  }
}

/** Loads a model once, for many calls to `certify`. Rejects with `InputError` if it cannot be used. */
export async function loadModel(source: ModelSource, options?: LoadOptions): Promise<Model> {
  return new Model(await readModel(source, options));
}
