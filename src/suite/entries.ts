// Reads the instances of a suite: a JSON or JSON Lines file of any properties, a prompt set, or a competition's instances.csv.

import { basename, dirname, resolve } from "node:path";
import { checkProperty } from "../certify.js";
import type { DataProperty } from "../dataset.js";
import { InputError, placed } from "../errors.js";
import { checkOptions, type RunOptions } from "../options.js";
import type { CaseProperty } from "../properties/chat/types.js";
import type { Property } from "../properties/types.js";
import { formatOf, parseJson, parseJsonWhole, readText, textOf } from "../text/read.js";
import { expectFields, expectThat, isString, optional } from "../validate.js";
import { type CasesProperty, isCase, readCases } from "./cases.js";
import { linesOf } from "./lines.js";
import { readInstances } from "./records.js";

/** The options that can change an answer. */
export const SETTINGS = ["domain", "precision", "timeout", "maxMemory", "seed"] as const;

export type Settings = Pick<RunOptions, (typeof SETTINGS)[number]>;

/** One instance, with its paths as they were written. */
export interface Entry extends Settings {
  readonly name?: string;
  readonly model: string;
  readonly tokenizer?: string;
  readonly property: Property | DataProperty | CaseProperty;
}

const FIELDS = ["name", "model", "tokenizer", "property", ...SETTINGS];

export interface Reading {
  readonly file: string;
  /** If the file is a prompt set, the instance that stands for it. */
  readonly set?: Omit<Entry, "property"> & { readonly property: Omit<CasesProperty, "file"> };
  readonly seed?: number;
  /** Whether the caller judges responses. */
  readonly isJudged?: boolean;
}

/** An instance as it is listed, with its defaults, and where it stands. */
type Listed = [own: unknown, defaults: Partial<Entry>, place: string];

async function entriesOf([own, defaults, place]: Listed, reading: Reading): Promise<Entry[]> {
  try {
    expectFields(own, "an instance", FIELDS);
    const { property } = own as Partial<Entry>;
    optional("property", property, "an object", (value) => typeof value === "object");
    const entry = { ...defaults, ...(own as Entry), property: { ...defaults.property, ...property } } as Entry;
    expectThat(isString(entry.model), "model", "a path or hf:OWNER/NAME", entry.model);
    for (const name of ["name", "tokenizer"] as const) optional(name, entry[name], "a string", isString);
    checkOptions(entry);
    const set = entry.property as Property | CasesProperty;
    if (set.kind !== "cases") {
      checkProperty(set);
      return [entry];
    }
    const locate = (path: string): string => resolve(dirname(reading.file), path);
    const cases = await readCases(set, locate, { ...reading, seed: entry.seed ?? reading.seed });
    return cases.map((each) => ({
      ...entry,
      name: `${entry.name ?? basename(set.file)} ${each.number}`,
      property: { ...each, set: entry.name },
    }));
  } catch (cause) {
    throw placed(place, cause);
  }
}

function defaultsOf(value: unknown, place: string): Partial<Entry> {
  expectFields(value, `${place}: defaults`, FIELDS);
  return value as Partial<Entry>;
}

async function* fromJson(path: string): AsyncGenerator<Listed> {
  const parsed = parseJsonWhole(await readText(path), path);
  if (Array.isArray(parsed) && isCase(parsed[0]))
    throw new InputError(`${path} is a prompt set, so it needs a model to run on`);
  const whole = Array.isArray(parsed) ? { instances: parsed } : parsed;
  expectFields(whole, path, ["defaults", "instances"]);
  const { defaults = {}, instances } = whole as Record<string, unknown>;
  expectThat(Array.isArray(instances), `${path}: instances`, "a list", instances);
  for (const [i, own] of (instances as unknown[]).entries())
    yield [own, defaultsOf(defaults, path), `${path}, instance ${i + 1}`];
}

async function* fromJsonLines(path: string): AsyncGenerator<Listed> {
  let shared: Partial<Entry> = {};
  for await (const [bytes, line] of linesOf(path)) {
    const place = `${path}, line ${line}`;
    const text = textOf(bytes, place).trim();
    if (!text) continue;
    const own = parseJson(text, place) as { defaults?: unknown } | null;
    if (own?.defaults !== undefined && Object.keys(own).length === 1) shared = defaultsOf(own.defaults, place);
    else yield [own, shared, place];
  }
}

export async function* readEntries(reading: Reading): AsyncGenerator<Entry> {
  const { file, set } = reading;
  if (set) yield* await entriesOf([{ ...set, property: { ...set.property, file: basename(file) } }, {}, ""], reading);
  else if (formatOf(file)?.startsWith("json"))
    for await (const listed of (formatOf(file) === "json" ? fromJson : fromJsonLines)(file))
      yield* await entriesOf(listed, reading);
  else
    for (const { onnx, vnnlib, timeout } of await readInstances(file))
      yield { model: onnx, property: { kind: "vnnlib", query: vnnlib }, timeout };
}
