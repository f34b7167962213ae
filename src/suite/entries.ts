// Reads the instances of a suite: a JSON or JSON Lines file of any properties, or a competition's instances.csv.

import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { checkProperty } from "../certify.js";
import type { DataProperty } from "../dataset.js";
import { InputError, messageOf } from "../errors.js";
import { parseJson, readText } from "../model/files.js";
import { checkOptions, type RunOptions } from "../options.js";
import type { Property } from "../properties/types.js";
import { expectFields, expectThat, isString, optional } from "../properties/validate.js";
import { readInstances } from "./records.js";

/** The options that can change an answer. */
export const SETTINGS = ["domain", "precision", "timeout", "maxMemory", "seed"] as const;

export type Settings = Pick<RunOptions, (typeof SETTINGS)[number]>;

/** One instance, with its paths as they were written. */
export interface Entry extends Settings {
  readonly name?: string;
  readonly model: string;
  readonly tokenizer?: string;
  readonly property: Property | DataProperty;
}

const FIELDS = ["name", "model", "tokenizer", "property", ...SETTINGS];

function entryOf(own: unknown, defaults: Partial<Entry>, place: string): Entry {
  try {
    expectFields(own, "an instance", FIELDS);
    const { property } = own as Partial<Entry>;
    optional("property", property, "an object", (value) => typeof value === "object");
    const entry = { ...defaults, ...(own as Entry), property: { ...defaults.property, ...property } } as Entry;
    expectThat(isString(entry.model), "model", "a path or hf:OWNER/NAME", entry.model);
    for (const name of ["name", "tokenizer"] as const) optional(name, entry[name], "a string", isString);
    checkOptions(entry);
    checkProperty(entry.property);
    return entry;
  } catch (cause) {
    throw cause instanceof InputError ? new InputError(`${place}: ${cause.message}`, { cause }) : cause;
  }
}

function defaultsOf(value: unknown, place: string): Partial<Entry> {
  expectFields(value, `${place}: defaults`, FIELDS);
  return value as Partial<Entry>;
}

async function* fromJson(path: string): AsyncGenerator<Entry> {
  const parsed = parseJson(await readText(path), path);
  const whole = Array.isArray(parsed) ? { instances: parsed } : parsed;
  expectFields(whole, path, ["defaults", "instances"]);
  const { defaults = {}, instances } = whole as Record<string, unknown>;
  expectThat(Array.isArray(instances), `${path}: instances`, "a list", instances);
  for (const [i, own] of (instances as unknown[]).entries())
    yield entryOf(own, defaultsOf(defaults, path), `${path}, instance ${i + 1}`);
}

/** Each line that is not blank, with its number. The file is never whole in memory. */
export async function* linesOf(path: string): AsyncGenerator<[text: string, line: number]> {
  const [input, decoder] = [createReadStream(path, "latin1"), new TextDecoder("utf-8", { fatal: true })];
  let line = 0;
  try {
    for await (const bytes of createInterface({ input, crlfDelay: Number.POSITIVE_INFINITY })) {
      line++;
      const text = decoder.decode(Buffer.from(bytes, "latin1")).trim();
      if (text) yield [text, line];
    }
  } catch (cause) {
    throw new InputError(`cannot read ${path}${line ? `, line ${line}` : ""}: ${messageOf(cause)}`, { cause });
  } finally {
    input.destroy();
  }
}

async function* fromJsonLines(path: string): AsyncGenerator<Entry> {
  let shared: Partial<Entry> = {};
  for await (const [text, line] of linesOf(path)) {
    const place = `${path}, line ${line}`;
    const own = parseJson(text, place) as { defaults?: unknown } | null;
    if (own?.defaults !== undefined && Object.keys(own).length === 1) shared = defaultsOf(own.defaults, place);
    else yield entryOf(own, shared, place);
  }
}

export async function* readEntries(path: string): AsyncGenerator<Entry> {
  if (/\.json$/i.test(path)) yield* fromJson(path);
  else if (/\.(jsonl|ndjson)$/i.test(path)) yield* fromJsonLines(path);
  else
    for (const { onnx, vnnlib, timeout } of await readInstances(path))
      yield { model: onnx, property: { kind: "vnnlib", query: vnnlib }, timeout };
}
