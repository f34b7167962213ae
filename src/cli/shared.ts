// What the commands share: flags, exit statuses, progress and printing.

import type { Command } from "commander";
import type { LoadOptions } from "../index.js";
import { parseColumn, parseColumns, parseLexicon, parseName, parseNumber, parseScorer } from "./arguments.js";
import { printable } from "./print.js";
import { ProgressLine } from "./progress.js";

export const EXIT = { certified: 0, falsified: 1, badInput: 2, unknown: 3, fault: 70, interrupted: 130 };

export type Flags<T> = T & { json?: boolean; heads?: boolean };

export const engine = (): Promise<typeof import("../index.js")> => import("../index.js");

export const complain = (message: string): boolean => process.stderr.write(`zonocert: ${printable(message)}\n`);

export function print<T>(result: T, json: boolean | undefined, describe: (result: T) => string): void {
  process.stdout.write(`${json ? JSON.stringify(result) : printable(describe(result))}\n`);
}

/** Runs `work` with a progress line, until it ends or Ctrl-C stops it. */
export async function watched<T>(
  work: (hooks: LoadOptions) => Promise<T>,
  report: (result: T) => void,
  afterwards?: string | (() => string | undefined),
): Promise<void> {
  const [line, interrupt] = [new ProgressLine(process.stderr), new AbortController()];
  // Only once, so that a second Ctrl-C ends the process at once.
  process.once("SIGINT", () => interrupt.abort());
  try {
    const result = await work({ signal: interrupt.signal, onProgress: (progress) => line.update(progress) }).finally(
      () => line.clear(),
    );
    report(result);
  } catch (error) {
    if (!interrupt.signal.aborted) throw error;
    const proved = line.radius?.certified;
    const said = typeof afterwards === "function" ? afterwards() : afterwards;
    complain(`interrupted; ${said ?? `${proved ? `radius ${proved}` : "nothing"} had been proved`}`);
    process.exitCode = EXIT.interrupted;
  }
}

export const JSON_FLAG = ["--json", "print the result as JSON"] as const;
export const BACKEND_FLAG = ["--backend <name>", "auto, cuda, cpu or tensorflow (default: auto)", parseName] as const;
export const DEVICE_FLAG = ["--device <n>", "the GPU's index (default: 0)", parseNumber] as const;

export const modelCommand = (program: Command, name: string, summary: string): Command =>
  program
    .command(name)
    .description(summary)
    .argument("<model>", "an .onnx file, a folder that holds one, or hf:OWNER/NAME[@REVISION]")
    .option("--tokenizer <path>", "a tokenizer.json or its folder, if not beside the model")
    .option(...JSON_FLAG);

/** How a file of texts is read. */
export const withFileOptions = (command: Command): Command =>
  command
    .option("--format <name>", "of the file of texts: csv, tsv, json, jsonl or lines (default: by its name)", parseName)
    .option("--text-column <column>", "its column of texts, by name or by number from 1", parseColumn)
    .option("--ignore-columns <list>", "its columns that are to be left out", parseColumns);

/** How a language model is prompted and sampled, and what the names in a formula mean. */
export const withGeneration = (command: Command, name: string, temperature: string, topP: string): Command =>
  command
    .option("--scorer <name=model[:label]>", `a classifier ${name}`, parseScorer)
    .option("--lexicon <name=file>", `a list of words ${name}`, parseLexicon)
    .option("--score-every-token", "read scorers at every step, and not only at sentence ends and the last")
    .option("--temperature <t>", `0 is greedy (default: ${temperature})`, parseNumber)
    .option("--top-k <k>", "keep the k likeliest tokens; 0 keeps all", parseNumber)
    .option("--top-p <p>", `keep the likeliest tokens that make up p (default: ${topP})`, parseNumber)
    .option("--repetition-penalty <r>", "1 is none", parseNumber)
    .option("--chat", "use the model's chat template (the default, if it has one)")
    .option("--no-chat", "give the prompt as it is")
    .option("--system <text>", "a system message for the chat template");

export const withChatting = (command: Command): Command =>
  withGeneration(command, "named refusal, in place of the built-in phrases", "0.6", "0.9");

/** The flags of `withGeneration`, under the library's names. */
export const named = <T>({ scorer, lexicon, ...flags }: Record<string, unknown>): T =>
  ({ ...flags, scorers: scorer, lexicons: lexicon }) as T;

export const withRunOptions = (command: Command, hasDomain = true): Command =>
  (hasDomain
    ? command.option("--domain <name>", "auto, interval, zonotope, joint or backward (default: auto)", parseName)
    : command
  )
    .option(...BACKEND_FLAG)
    .option(...DEVICE_FLAG)
    .option(
      "--precision <name>",
      "of large products: float64 or float32 (default: float64, but for variants and samples)",
      parseName,
    )
    .option("--timeout <seconds>", "stop with the best result so far (default: 600)", parseNumber)
    .option("--max-memory <size>", "a limit on tensors, such as 4GiB (default: what is free)")
    .option("--seed <n>", "seeds attacks and samples (default: 0)", parseNumber);
