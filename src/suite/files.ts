// The files that an instance reads: where they are, and hashes of what they hold.

import { createHash } from "node:crypto";
import { createReadStream, existsSync, readdirSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { InputError, messageOf } from "../errors.js";
import { findFile, locateModel, tokenizerFile } from "../model/files.js";
import { COMPANIONS, type Fetched, type FetchOptions, fetchModel, isRemote } from "../model/hub.js";
import { locateExternal } from "../onnx/external.js";
import { externalLocations } from "../onnx/read.js";
import { readBytes } from "../text/read.js";
import type { Entry } from "./entries.js";

export interface Hashes {
  readonly model: string;
  readonly property: string;
}

/** The fields of any property in which a string is a path. */
const PATHS = ["query", "input", "image", "data", "synonyms", "variants", "prompts", "hops", "rules"];

export const sha256 = (value: unknown): string => createHash("sha256").update(JSON.stringify(value)).digest("hex");

/** Benchmarks list a file by its plain name, and ship it gzipped. */
function locate(folder: string, name: string): string {
  if (isRemote(name)) return name;
  const path = resolve(folder, name);
  return !existsSync(path) && existsSync(`${path}.gz`) ? `${path}.gz` : path;
}

type Change = (path: string) => unknown;

/** The property with each path of a file, and of a scorer's or a judge's model, changed. */
export async function mapPaths(
  { property }: Pick<Entry, "property">,
  file: Change,
  model: Change,
): Promise<Entry["property"]> {
  const own: Record<string, unknown> = { ...property };
  const changed = (value: unknown, change: Change): unknown => (typeof value === "string" ? change(value) : value);
  for (const field of PATHS) if (field in own) own[field] = await changed(own[field], file);
  if ("judge" in own) own.judge = await changed(own.judge, model);
  for (const [field, change] of Object.entries({ feed: file, lexicons: file, scorers: model })) {
    if (!own[field]) continue;
    const table: Record<string, unknown> = { ...own[field] };
    for (const [name, value] of Object.entries(table)) {
      const { model: inner } = value as { model?: unknown };
      table[name] = inner
        ? { ...(value as object), model: await changed(inner, change) }
        : await changed(value, change);
    }
    own[field] = table;
  }
  return own as unknown as Entry["property"];
}

/** The same instance, with paths that hold from any working folder. */
export async function located(entry: Entry, folder: string): Promise<Entry> {
  const place = (name: string): string => locate(folder, name);
  const { model, tokenizer } = entry;
  return {
    ...entry,
    model: place(model),
    tokenizer: tokenizer && place(tokenizer),
    property: await mapPaths(entry, place, place),
  };
}

/** Reads each file once for as long as it is unchanged. */
export class Hasher {
  private readonly known = new Map<string, { stamp: string; value: Promise<unknown> }>();

  private readonly downloads = new Map<string, Promise<Fetched>>();

  constructor(private readonly options: FetchOptions = {}) {}

  /** The Hub is asked once, so that a whole suite has one commit of each model. */
  fetched(source: string): Promise<Fetched> {
    if (!this.downloads.has(source)) this.downloads.set(source, fetchModel(source, this.options));
    return this.downloads.get(source) as Promise<Fetched>;
  }

  /** Has the Hub asked again. */
  refresh(): void {
    this.downloads.clear();
  }

  private async remembered<T>(kind: string, path: string, make: () => Promise<T>): Promise<T> {
    const key = `${kind} ${path}`;
    try {
      const file = statSync(path);
      if (!file.isFile()) throw new Error("it is not a file");
      const stamp = `${file.ino} ${file.size} ${file.ctimeMs}`;
      // Instances that start together wait for one reading.
      if (this.known.get(key)?.stamp !== stamp) this.known.set(key, { stamp, value: make() });
      return (await this.known.get(key)?.value) as T;
    } catch (cause) {
      this.known.delete(key);
      this.options.signal?.throwIfAborted();
      throw cause instanceof InputError ? cause : new InputError(`cannot read ${path}: ${messageOf(cause)}`, { cause });
    }
  }

  private file(path: string): Promise<string> {
    return this.remembered("hash", path, async () => {
      const hash = createHash("sha256");
      await pipeline(createReadStream(path), hash, { signal: this.options.signal });
      return hash.digest("hex");
    });
  }

  /** Of a file, or of all that are in a folder. */
  private async tree(path: string): Promise<string> {
    if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) return this.file(path);
    const hashes: string[][] = [];
    for (const name of readdirSync(path).sort())
      if (!name.startsWith(".")) hashes.push([name, await this.tree(join(path, name))]);
    return sha256(hashes);
  }

  /** Its ONNX files, their external data, and its tokenizer and configuration. */
  private async filesOf(source: string, tokenizer?: string): Promise<string[]> {
    const { paths, folders } = await locateModel(isRemote(source) ? (await this.fetched(source)).folder : source);
    const files = [...paths];
    for (const path of paths) {
      const names = await this.remembered(
        "data",
        path,
        async () => new Set(externalLocations(await readBytes(path), path)),
      );
      for (const name of names)
        files.push(
          await locateExternal(path, name).catch((cause) => {
            throw new InputError(`cannot read ${name}, of ${path}: ${messageOf(cause)}`, { cause });
          }),
        );
    }
    const given = tokenizer === undefined ? [] : [tokenizerFile(tokenizer)];
    const beside = [folders, given.map(dirname)].flatMap((own) =>
      COMPANIONS.flatMap((name) => findFile(own, name) ?? []),
    );
    return [...files, ...given, ...beside];
  }

  /** With the bytes of its files. */
  async model(source: string, tokenizer?: string): Promise<{ hash: string; bytes: number }> {
    const [files, hashes]: string[][] = [await this.filesOf(source, tokenizer), []];
    for (const path of files) hashes.push(await this.file(path));
    return { hash: sha256(hashes), bytes: files.reduce((sum, path) => sum + statSync(path).size, 0) };
  }

  /** Of an instance that has been `located`. They depend on no path. */
  async of(entry: Entry): Promise<Hashes> {
    const { hash: model } = await this.model(entry.model, entry.tokenizer);
    const hashed = await mapPaths(
      entry,
      (path) => (path === (entry.property as { rules?: string }).rules ? this.tree(path) : this.file(path)),
      async (path) => (await this.model(path)).hash,
    );
    return { model, property: sha256(hashed) };
  }
}
