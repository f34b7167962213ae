// Fetches `hf:OWNER/NAME` from the Hugging Face Hub into a cache.
//
// All files come from one commit, into a scratch folder that is renamed when it is whole. So a cached model is
// complete, and is used without the network.

import { createWriteStream, existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm, stat } from "node:fs/promises";
import { basename, dirname, join, posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { cacheRoot } from "../../kernels/cache.js";
import { InputError, messageOf } from "../errors.js";
import { externalLocations } from "../onnx/read.js";
import type { Progress } from "../search/job.js";
import { readBytes } from "../text/read.js";
import { chooseModel, exportCommand, readJson } from "./files.js";

export interface FetchOptions {
  /** Rejects the call with the signal's reason. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

interface Listing {
  readonly sha: string;
  readonly pipeline_tag?: string;
  readonly siblings: readonly { readonly rfilename: string }[];
}

/** A part of a path never starts with a dot, so no name from a user or a server can leave the cache. */
const PART = "\\w[\\w.-]*";
const SOURCE = new RegExp(`^hf:(${PART}/${PART})((?:/${PART})+\\.onnx)?$`);
const SAFE_PATH = new RegExp(`^${PART}(/${PART})*$`);

export const COMPANIONS = [
  "config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "preprocessor_config.json",
  "generation_config.json",
  "chat_template.jinja",
];
const SCRATCH = ".partial-";
/** A scratch folder this old belongs to a process that was killed. */
const ABANDONED_MILLISECONDS = 24 * 3600 * 1000;

export const isRemote = (source: unknown): source is string => typeof source === "string" && source.startsWith("hf:");

async function get(path: string, signal?: AbortSignal): Promise<Response> {
  const { HF_ENDPOINT, HF_TOKEN } = process.env;
  const token = HF_TOKEN?.trim();
  // fetch would quote either in its error.
  if (HF_ENDPOINT?.includes("@")) throw new Error("HF_ENDPOINT cannot hold a user or a password; set HF_TOKEN");
  if (token && !/^[!-~]+$/.test(token)) throw new Error("HF_TOKEN holds characters that no token has");
  // fetch drops the token when a redirect leaves the Hub.
  const headers: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${(HF_ENDPOINT || "https://huggingface.co").replace(/\/$/, "")}/${path}`, {
    headers,
    signal,
  });
  if (response.ok) return response;
  await response.body?.cancel();
  const isHidden = [401, 403, 404].includes(response.status);
  throw new Error(
    `the Hub answered ${response.status}${isHidden ? "; check the name, and set HF_TOKEN if it is private or gated" : ""}`,
  );
}

/** The model's files, then its companions. */
function chooseFiles(repository: string, { siblings, pipeline_tag }: Listing, wanted?: string): string[] {
  const names = siblings.map(({ rfilename }) => rfilename).filter((name) => SAFE_PATH.test(name));
  const models = names.filter((name) => name.endsWith(".onnx"));
  if (models.length === 0)
    throw new InputError(`${repository} has no ONNX file; export one with: ${exportCommand(repository, pipeline_tag)}`);
  const chosen = wanted ? [wanted] : chooseModel(models);
  if (!chosen || !models.includes(chosen[0]))
    throw new InputError(
      `name one of the ONNX files of ${repository}, as in hf:${repository}/${models[0]}; it has ${models.join(", ")}`,
    );
  const companions = COMPANIONS.flatMap(
    (name) => [posix.join(posix.dirname(chosen[0]), name), name].find((path) => names.includes(path)) ?? [],
  );
  return [...chosen, ...companions];
}

async function download(path: string, target: string, { signal, onProgress }: FetchOptions): Promise<void> {
  const response = await get(path, signal);
  const length = Number(response.headers.get("content-length")) || Number.POSITIVE_INFINITY;
  async function* counted(): AsyncGenerator<Uint8Array> {
    let received = 0;
    for await (const chunk of response.body ?? []) {
      received += chunk.length;
      onProgress?.({ stage: "download", fraction: Math.min(1, received / length) });
      yield chunk;
    }
  }
  await pipeline(counted, createWriteStream(target, { flags: "wx", flush: true }), { signal });
}

/** Each file is parsed as it arrives, so an error page is never cached. The model names its own external data. */
async function downloadAll(
  base: string,
  files: readonly string[],
  folder: string,
  options: FetchOptions,
): Promise<void> {
  const locations = new Set<string>();
  for (const name of files) {
    const local = join(folder, basename(name));
    await download(`${base}/${name}`, local, options);
    if (name.endsWith(".json")) await readJson([folder], basename(name));
    if (name.endsWith(".onnx"))
      for (const location of externalLocations(await readBytes(local), name)) locations.add(location);
  }
  for (const location of locations) {
    if (!SAFE_PATH.test(location))
      throw new InputError(`${files[0]} names the external data ${JSON.stringify(location)}, outside its folder`);
    await mkdir(dirname(join(folder, location)), { recursive: true });
    await download(`${base}/${posix.join(posix.dirname(files[0]), location)}`, join(folder, location), options);
  }
}

async function removeAbandoned(folder: string): Promise<void> {
  for (const name of (await readdir(folder)).filter((own) => own.startsWith(SCRATCH))) {
    const entry = await stat(join(folder, name)).catch(() => undefined);
    if (entry && Date.now() - entry.mtimeMs > ABANDONED_MILLISECONDS)
      await rm(join(folder, name), { recursive: true, force: true });
  }
}

/** The local folder that holds the model. */
export async function fetchModel(source: string, options: FetchOptions): Promise<string> {
  const [, repository, file] = SOURCE.exec(source) ?? [];
  if (!repository)
    throw new InputError(`${JSON.stringify(source)} is not of the form hf:OWNER/NAME or hf:OWNER/NAME/FILE.onnx`);
  const folder = join(cacheRoot(), "models", repository, encodeURIComponent(file?.slice(1) ?? "default"));
  if (existsSync(folder)) return folder;

  let scratch: string | undefined;
  try {
    const listing = (await (await get(`api/models/${repository}`, options.signal)).json()) as Listing;
    const files = chooseFiles(repository, listing, file?.slice(1));
    await mkdir(dirname(folder), { recursive: true, mode: 0o700 });
    await removeAbandoned(dirname(folder));
    scratch = await mkdtemp(join(dirname(folder), SCRATCH));
    await downloadAll(`${repository}/resolve/${encodeURIComponent(listing.sha)}`, files, scratch, options);
    await rename(scratch, folder);
  } catch (cause) {
    options.signal?.throwIfAborted();
    if (cause instanceof InputError) throw cause;
    // Another process may have finished the same download first.
    if (!existsSync(folder))
      throw new InputError(`cannot download ${source}: ${messageOf((cause as Error).cause ?? cause)}`, { cause });
  } finally {
    if (scratch) await rm(scratch, { recursive: true, force: true });
  }
  return folder;
}
