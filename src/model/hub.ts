// Fetches `hf:OWNER/NAME` from the Hugging Face Hub into a cache.
//
// All files come from one commit, into a scratch folder that is renamed when it is whole. So a cached model is
// complete, and serves when the network does not answer.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, stat } from "node:fs/promises";
import { hostname } from "node:os";
import { basename, dirname, join, posix } from "node:path";
import { cacheRoot } from "../../kernels/cache.js";
import { isAlive } from "../alive.js";
import { InputError, messageOf } from "../errors.js";
import { externalLocations } from "../onnx/read.js";
import { readBytes } from "../text/read.js";
import { writeWhole } from "../text/write.js";
import { download, type FetchOptions, getJson, getJsonOnce, isSet } from "./download.js";
import { chooseModel, exportCommand, readJson } from "./files.js";

export type { FetchOptions };

interface Listing {
  readonly sha: string;
  readonly pipeline_tag?: string;
  readonly config?: { readonly architectures?: unknown };
  readonly siblings: readonly { readonly rfilename: string }[];
}

/** A part of a path never starts with a dot, so no name from a user or a server can leave the cache. */
const PART = "\\w[\\w.-]*";
const [FILE, REVISION] = [`(?:/(${PART}(?:/${PART})*\\.onnx))?`, `(?:@((?:refs/${PART}/)?${PART}(?:/${PART})*?))?`];
const SOURCE = new RegExp(`^hf:(${PART}/${PART})${REVISION}${FILE}$`);
/** The revision may stand last too. */
const REVISION_LAST = new RegExp(`^(hf:${PART}/${PART})(/[^@]+\\.onnx)(@.+)$`);
const SAFE_PATH = new RegExp(`^${PART}(/${PART})*$`);

export const COMPANIONS = [
  "config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "added_tokens.json",
  "preprocessor_config.json",
  "generation_config.json",
  "chat_template.jinja",
];
const SCRATCH = ".partial";
/** A scratch folder that nothing has touched for this long will not be resumed. */
const ABANDONED_MILLISECONDS = 7 * 24 * 3600 * 1000;

/** With a model in the cache, the Hub has this long to name a newer one. */
const CHECK_MILLISECONDS = 5000;

export const isRemote = (source: unknown): source is string => typeof source === "string" && source.startsWith("hf:");

/** Of a `pinned` source. */
export const pinnedCommit = (source: unknown): string | undefined =>
  isRemote(source) ? SOURCE.exec(source)?.[2] : undefined;

/** The model's files, then its companions. */
function chooseFiles(repository: string, { siblings, pipeline_tag, config }: Listing, wanted?: string): string[] {
  const names = siblings.map(({ rfilename }) => rfilename).filter((name) => SAFE_PATH.test(name));
  const models = names.filter((name) => name.endsWith(".onnx"));
  if (models.length === 0)
    throw new InputError(
      `${repository} has no ONNX file; export one with: ${exportCommand(repository, config?.architectures, pipeline_tag)}`,
    );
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

/** Each file is parsed as it arrives, so an error page is never cached. The model names its own external data. */
async function downloadAll(
  base: string,
  files: readonly string[],
  folder: string,
  options: FetchOptions,
): Promise<void> {
  const locations = new Set<string>();
  const obtain = async (name: string, local: string): Promise<void> => {
    if (existsSync(local)) return;
    await download(`${base}/${name}`, local + SCRATCH, options);
    await rename(local + SCRATCH, local);
  };
  for (const name of files) {
    const local = join(folder, basename(name));
    await obtain(name, local);
    if (name.endsWith(".json")) await readJson([folder], basename(name));
    if (name.endsWith(".onnx"))
      for (const location of externalLocations(await readBytes(local), name)) locations.add(location);
  }
  for (const location of locations) {
    if (!SAFE_PATH.test(location))
      throw new InputError(`${files[0]} names the external data ${JSON.stringify(location)}, outside its folder`);
    await mkdir(dirname(join(folder, location)), { recursive: true });
    await obtain(posix.join(posix.dirname(files[0]), location), join(folder, location));
  }
}

/** A scratch folder's name says what it is for, and which process has it: 0 for none. */
const scratchFor = (folder: string, pid: number): string =>
  [folder, encodeURIComponent(hostname()), pid, randomUUID() + SCRATCH].join("+");

/** One that an earlier download left, or else a new one. Renaming it makes sure that no other process takes it too. */
async function claimScratch(folder: string): Promise<string> {
  const [home, own] = [dirname(folder), scratchFor(folder, process.pid)];
  for (const name of (await readdir(home)).filter((other) => other.includes(SCRATCH))) {
    const [[target, host, pid], path] = [name.split("+"), join(home, name)];
    const isFree = pid === "0" || (host === encodeURIComponent(hostname()) && !isAlive(Number(pid)));
    const entry = await stat(path).catch(() => undefined);
    if (target === basename(folder) && isFree && !existsSync(own)) await rename(path, own).catch(() => {});
    else if (entry && Date.now() - entry.mtimeMs > ABANDONED_MILLISECONDS)
      await rm(path, { recursive: true, force: true });
  }
  await mkdir(own, { recursive: true });
  return own;
}

async function fill(folder: string, base: string, files: readonly string[], options: FetchOptions): Promise<void> {
  await mkdir(dirname(folder), { recursive: true, mode: 0o700 });
  const scratch = await claimScratch(folder);
  try {
    await downloadAll(base, files, scratch, options);
    await rename(scratch, folder);
  } catch (cause) {
    // Another process may have finished the same download first. A file that does not parse is not worth resuming.
    if (existsSync(folder) || cause instanceof InputError) await rm(scratch, { recursive: true, force: true });
    else await rename(scratch, scratchFor(folder, 0));
    if (!existsSync(folder)) throw cause;
  }
}

export interface Fetched {
  /** The local folder that holds the model. */
  readonly folder: string;
  readonly commit?: string;
  /** A source for the same files, which needs no network. */
  readonly pinned: string;
}

export async function fetchModel(source: string, options: FetchOptions): Promise<Fetched> {
  const [, repository, revision, file] = SOURCE.exec(source.replace(REVISION_LAST, "$1$3$2")) ?? [];
  if (!repository)
    throw new InputError(
      `${JSON.stringify(source)} is not of the form hf:OWNER/NAME, with any @REVISION and /FILE.onnx after it`,
    );
  const { signal } = options;
  const stem = join(cacheRoot(), "models", repository, encodeURIComponent(file ?? "default"));
  const at = (commit: string): Fetched => ({
    folder: `${stem}@${encodeURIComponent(commit)}`,
    commit,
    pinned: `hf:${repository}@${commit}${file ? `/${file}` : ""}`,
  });
  if (revision && existsSync(at(revision).folder)) return at(revision);
  // This file holds the commit that a branch or a tag last stood for.
  const pointer = `${at(revision ?? "main").folder}.commit`;
  const last = await readFile(pointer, "utf8").catch(() => undefined);
  // Version 0.2 did not record the commit.
  const candidates = [...(last ? [at(last)] : []), ...(revision ? [] : [{ folder: stem, pinned: stem }])];
  const cached = candidates.find(({ folder }) => existsSync(folder));

  try {
    const path = `api/models/${repository}${revision ? `/revision/${encodeURIComponent(revision)}` : ""}`;
    if (isSet("HF_HUB_OFFLINE")) {
      if (cached) return cached;
      throw new Error("it is not in the cache, and HF_HUB_OFFLINE is set");
    }
    const brief = AbortSignal.timeout(CHECK_MILLISECONDS);
    const listing = (await (cached
      ? getJsonOnce(path, signal ? AbortSignal.any([signal, brief]) : brief).catch(() => undefined)
      : getJson(path, signal))) as Listing | undefined;
    signal?.throwIfAborted();
    if (!listing || !/^\w+$/.test(listing.sha ?? "")) {
      if (cached) return cached;
      throw new Error("the Hub named no commit");
    }
    if (/^[\da-f]{40}$/.test(revision) && listing.sha !== revision)
      throw new Error(`the Hub answered with another commit, ${listing.sha}`);
    const fetched = at(listing.sha);
    if (!existsSync(fetched.folder))
      await fill(
        fetched.folder,
        `${repository}/resolve/${listing.sha}`,
        chooseFiles(repository, listing, file),
        options,
      );
    if (listing.sha !== last && listing.sha !== revision) await writeWhole([[pointer, listing.sha]]);
    return fetched;
  } catch (cause) {
    signal?.throwIfAborted();
    if (cause instanceof InputError) throw cause;
    throw new InputError(`cannot download ${source}: ${messageOf((cause as Error).cause ?? cause)}`, { cause });
  }
}
