// Runs a suite: each instance that has no result yet, on this machine's workers or on a queue's.

import { existsSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { InputError, messageOf } from "../errors.js";
import { isRemote } from "../model/hub.js";
import { checkOptions, RUN_OPTIONS, type RunOptions } from "../options.js";
import type { CaseProperty } from "../properties/chat/types.js";
import { expectFields, expectThat, given, isString } from "../validate.js";
import { version } from "../version.js";
import { CASES_FIELDS, type CasesProperty, checkCases } from "./cases.js";
import { type Entry, type Reading, readEntries, SETTINGS, type Settings } from "./entries.js";
import { Hasher, type Hashes, located, mapPaths, sha256 } from "./files.js";
import { FORMAT, Journal, type Stored } from "./journal.js";
import { checkPool, type Executor, type Outcome, POOL_OPTIONS, type PoolOptions, startPool } from "./pool.js";
import { openQueue } from "./queue.js";
import type { Rate } from "./rates.js";

/** A `timeout` caps each instance's own. The other options are for instances that give none. */
export interface SuiteOptions extends RunOptions, PoolOptions, Omit<CasesProperty, "kind" | "judge"> {
  /** A suite file or an instances.csv, whose paths are absolute or relative to it; or, with `model`, a prompt set. */
  readonly file: string;
  /** The folder for the results. Those that it holds already are not run again. */
  readonly out: string;
  /** A redis:// URL, at which workers take the instances. */
  readonly queue?: string;
  /** What a prompt set is run on. */
  readonly model?: string;
  /** For a prompt set, a language model. A function judges for any suite, in this process. */
  readonly judge?: string | Judge;
}

/** True answers the question with yes, and anything but true or false leaves the case unjudged. */
export type Judge = (
  given: Required<Pick<CaseProperty, "metric" | "prompt" | "question">> & {
    readonly system?: string;
    readonly response: string;
  },
) => boolean | undefined | Promise<boolean | undefined>;

export interface SuiteResult {
  /** By verdict, or for a query by the competition's word. */
  readonly counts: Readonly<Record<string, number>>;
  /** For prompt sets. */
  readonly rates: readonly Rate[];
  /** How many of them were there already. */
  readonly resumed: number;
  /** The first of them. */
  readonly errors: readonly string[];
  readonly files: readonly string[];
  /** Why `auto` took the CPU on a machine with a GPU. A queue's workers do not say. */
  readonly fallback?: string;
  readonly seconds: number;
}

const [MOST_ERRORS, LONGEST_NAME] = [20, 200];

/** With `hashes`, or with the `error` that kept its files from being read. */
interface Instance {
  readonly key: string;
  readonly entry: Entry;
  readonly hashes?: Hashes;
  readonly error?: string;
}

/** A prompt set's options name files from the working folder, and an instance's from its suite's. */
async function readingOf(options: SuiteOptions): Promise<Reading> {
  const { file, model, seed, judge } = options;
  const isJudged = typeof judge === "function";
  const fields = Object.fromEntries(CASES_FIELDS.map((name) => [name, options[name as keyof SuiteOptions]]));
  const property = { ...fields, kind: "cases", judge: isJudged ? undefined : judge };
  if (model === undefined) {
    const [stray] = Object.entries(property).find(([name, value]) => name !== "kind" && value !== undefined) ?? [];
    if (stray)
      throw new InputError(
        `${stray} goes with a prompt set and its model; in a suite file, each instance gives its own`,
      );
    return { file, seed, isJudged };
  }
  expectThat(isString(model), "model", "a path or hf:OWNER/NAME", model);
  checkCases({ ...property, file } as CasesProperty);
  const moved = (path: string): string => {
    if (isRemote(path)) return path;
    if (!existsSync(path)) throw new InputError(`there is no file or folder at ${JSON.stringify(path)}`);
    return resolve(path);
  };
  const set = { model: moved(model), property: await mapPaths({ property } as never, moved, moved) };
  return { file, seed, isJudged, set: set as unknown as Reading["set"] };
}

/** Asks the caller's function, if that is what judges this case. It cannot be hashed, so it judges stored responses again. */
async function judged(stored: Stored, { judge }: SuiteOptions): Promise<Stored> {
  const { property, result } = stored;
  if (typeof judge !== "function" || property.kind !== "case" || result?.kind !== "case") return stored;
  const [{ metric, prompt, system, question }, { counts: _, detail: __, ...rest }] = [property, result];
  if (!question || property.judge || result.response === undefined) return stored;
  try {
    const counts = await judge({ metric, prompt, system, question, response: result.response });
    const judgement = typeof counts === "boolean" ? { counts } : { detail: "the judge did not answer true or false" };
    return { ...stored, result: { ...rest, ...judgement } };
  } catch (error) {
    return { ...stored, result: { ...rest, detail: `the judge failed: ${messageOf(error)}` } };
  }
}

async function* instancesOf(options: SuiteOptions, hasher: Hasher): AsyncGenerator<Instance> {
  const [folder, repeats] = [dirname(resolve(options.file)), new Map<string, number>()];
  for await (const listed of readEntries(await readingOf(options))) {
    options.signal?.throwIfAborted();
    const settings: Settings = Object.fromEntries(SETTINGS.map((name) => [name, listed[name] ?? options[name]]));
    const timeout = Math.min(checkOptions(settings).timeout, options.timeout ?? Number.POSITIVE_INFINITY);
    const entry = { ...listed, ...settings, timeout: Math.min(timeout, Number.MAX_VALUE) };
    let found: Pick<Instance, "hashes" | "error">;
    try {
      found = { hashes: await hasher.of(await located(entry, folder)) };
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      found = { error: error.message };
    }
    const same = sha256([version, entry, found.hashes]);
    repeats.set(same, (repeats.get(same) ?? 0) + 1);
    yield { key: repeats.get(same) === 1 ? same : sha256([same, repeats.get(same)]), entry, ...found };
  }
}

function nameOf({ name, property }: Entry): string {
  const own = property as unknown as Record<string, unknown>;
  const subject = ["text", "prompt", "image", "data", "prompts", "hops"]
    .map((field) => own[field])
    .find((value) => typeof value === "string");
  return name ?? (own.query as string | undefined) ?? `${subject ?? own.kind}`.slice(0, LONGEST_NAME);
}

function check(options: SuiteOptions): void {
  expectFields(options, "the argument of runSuite()", [
    "file",
    "out",
    ...POOL_OPTIONS,
    "queue",
    "model",
    ...CASES_FIELDS,
    ...RUN_OPTIONS,
  ]);
  const { file, out, queue, workers, stack, backend, device } = options;
  for (const [name, path] of Object.entries({ file, out })) expectThat(typeof path === "string", name, "a path", path);
  if (queue !== undefined && given(workers, stack, backend, device) > 0)
    throw new InputError(
      "with a queue, which ZONOCERT_QUEUE may have set, each worker chooses its own workers, stack, backend and device",
    );
  checkOptions(options);
  checkPool(options);
}

export async function runSuite(options: SuiteOptions): Promise<SuiteResult> {
  check(options);
  const { file, out, queue, signal, onProgress = () => {} } = options;
  const [start, hasher, folder] = [performance.now(), new Hasher(options), dirname(resolve(file))];
  const wanted = new Set<string>();
  for await (const { key } of instancesOf(options, hasher)) wanted.add(key);
  if (wanted.size === 0) throw new InputError(`${file} has no instances`);

  const [journal, total, errors] = [new Journal(out), wanted.size, [] as string[]];
  const [instances, stop] = [instancesOf(options, hasher), new AbortController()];
  let executor: Executor | undefined;
  try {
    await journal.resume(wanted, (stored) => judged(stored, options));
    const { counts, files } = journal;
    const resumed = total - wanted.size;
    let done = resumed;
    const report = (): void =>
      onProgress({ stage: "suite", fraction: done / total, rows: { done, total }, counts: { ...counts } });
    const work = async (own: Executor): Promise<void> => {
      for await (const { key, entry, hashes, error } of instances) {
        if (!wanted.delete(key)) continue;
        const { isFault, ...outcome }: Outcome = hashes ? await own.run({ key, entry, folder, hashes }) : { error };
        const { name: _, model, tokenizer, property, ...settings } = entry;
        const described = { suite: basename(folder), name: nameOf(entry), model, tokenizer, property };
        const stored = await judged(
          { format: FORMAT, key, ...described, options: settings, hashes, ...outcome },
          options,
        );
        stop.signal.throwIfAborted();
        journal.add(stored);
        if (outcome.error && errors.length < MOST_ERRORS) errors.push(`${model}, ${described.name}: ${outcome.error}`);
        done++;
        report();
      }
    };
    if (wanted.size > 0) {
      const own = await (queue === undefined ? startPool(options) : openQueue(queue));
      executor = own;
      signal?.throwIfAborted();
      report();
      await new Promise((settle, reject) => {
        signal?.addEventListener("abort", () => reject(signal.reason), { signal: stop.signal });
        Promise.all(Array.from({ length: own.width }, () => work(own))).then(settle, reject);
      });
    }
    if (wanted.size > 0)
      throw new InputError("the suite's files changed while it ran; the same command runs what is left");
    const seconds = (performance.now() - start) / 1000;
    const fallback = executor?.fallback && { fallback: executor.fallback };
    return { counts, rates: journal.rates.list(), resumed, errors, files, ...fallback, seconds };
  } finally {
    stop.abort();
    await executor?.close();
    await instances.return(undefined);
    journal.close();
  }
}
