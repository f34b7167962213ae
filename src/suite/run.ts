// Runs the instances of an instances.csv, and writes each result as it finishes.

import { existsSync } from "node:fs";
import { appendFile, mkdir } from "node:fs/promises";
import { cpus } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import Papa from "papaparse";
import { certify } from "../certify.js";
import { InputError, messageOf } from "../errors.js";
import { loadModel, type Model } from "../model/model.js";
import { RUN_OPTIONS, type RunOptions, resolveOptions } from "../options.js";
import { expectFields, expectThat } from "../properties/validate.js";
import type { VnnlibResult } from "../properties/vnnlib/types.js";
import { competitionAnswer, readInstances } from "./records.js";

export interface SuiteOptions extends RunOptions {
  /** An instances.csv. Its paths are absolute, or relative to it. */
  readonly file: string;
  /** A folder that holds no results yet. */
  readonly out: string;
}

export interface SuiteResult {
  /** By the competition's words. */
  readonly counts: Readonly<Record<string, number>>;
  readonly errors: readonly string[];
  readonly files: readonly string[];
  readonly seconds: number;
}

/** Of each line of results.jsonl. */
const FORMAT = 1;

/** Benchmarks list a file by its plain name, and ship it gzipped. */
function locate(folder: string, name: string): string {
  const path = resolve(folder, name);
  return !existsSync(path) && existsSync(`${path}.gz`) ? `${path}.gz` : path;
}

/** A `timeout` caps the file's own. */
export async function runSuite(options: SuiteOptions): Promise<SuiteResult> {
  const start = performance.now();
  expectFields(options, "the argument of runSuite()", ["file", "out", ...RUN_OPTIONS]);
  const { file, out, onProgress = () => {}, ...rest } = options;
  for (const [name, path] of Object.entries({ file, out })) expectThat(typeof path === "string", name, "a path", path);
  const machine = `${cpus()[0]?.model} × ${cpus().length}, ${resolveOptions(rest).device.description}`;
  const [instances, folder] = [await readInstances(file), dirname(resolve(file))];
  const files = ["results.csv", "results.jsonl"].map((name) => join(out, name));
  if (files.some((own) => existsSync(own))) throw new InputError(`${out} holds results already; give another folder`);
  await mkdir(out, { recursive: true }).catch((cause) => {
    throw new InputError(`cannot write to ${out}: ${messageOf(cause)}`, { cause });
  });

  const [counts, errors]: [Record<string, number>, string[]] = [{}, []];
  let loaded: { onnx: string; model: Model } | undefined;
  try {
    for (const [done, { onnx, vnnlib, timeout: listed }] of instances.entries()) {
      const before = performance.now();
      let outcome: { result?: VnnlibResult; error?: string };
      try {
        if (loaded?.onnx !== onnx) {
          loaded?.model.dispose();
          loaded = undefined;
          loaded = { onnx, model: await loadModel(locate(folder, onnx)) };
        }
        const timeout = listed && rest.timeout ? Math.min(listed, rest.timeout) : (listed ?? rest.timeout);
        const property = { kind: "vnnlib", query: locate(folder, vnnlib) } as const;
        const rows = { done, total: instances.length };
        outcome = {
          result: await certify({
            ...rest,
            model: loaded.model,
            property,
            timeout,
            onProgress: (progress) => onProgress({ ...progress, rows }),
          }),
        };
      } catch (error) {
        rest.signal?.throwIfAborted();
        outcome = { error: messageOf(error) };
        errors.push(`${onnx}, ${vnnlib}: ${outcome.error}`);
      }
      const [word] = outcome.result ? competitionAnswer(outcome.result).split("\n", 1) : ["error"];
      counts[word] = (counts[word] ?? 0) + 1;
      const row = [basename(folder), onnx, vnnlib, 0, word, ((performance.now() - before) / 1000).toFixed(6)];
      await appendFile(files[1], `${JSON.stringify({ format: FORMAT, onnx, vnnlib, machine, ...outcome })}\n`);
      await appendFile(files[0], `${Papa.unparse([row], { escapeFormulae: true })}\n`);
    }
  } finally {
    loaded?.model.dispose();
  }
  return { counts, errors, files, seconds: (performance.now() - start) / 1000 };
}
