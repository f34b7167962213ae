// What the commands share: flags, exit statuses, progress and printing.

import type { Command } from "commander";
import type { LoadOptions } from "../index.js";
import { parseName, parseNumber } from "./arguments.js";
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
  afterwards?: string,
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
    complain(`interrupted; ${afterwards ?? `${proved ? `radius ${proved}` : "nothing"} had been proved`}`);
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
    .argument("<model>", "an .onnx file, a folder that holds one, or hf:OWNER/NAME")
    .option("--tokenizer <path>", "a tokenizer.json or its folder, if not beside the model")
    .option(...JSON_FLAG);

export const withRunOptions = (command: Command): Command =>
  command
    .option("--domain <name>", "auto, interval, zonotope, joint or backward (default: auto)", parseName)
    .option(...BACKEND_FLAG)
    .option(...DEVICE_FLAG)
    .option("--precision <name>", "of large products: float64 (the default) or float32", parseName)
    .option("--timeout <seconds>", "stop with the best result so far (default: 600)", parseNumber)
    .option("--max-memory <size>", "a limit on tensors, such as 4GiB (default: what is free)")
    .option("--seed <n>", "seeds attacks and samples (default: 0)", parseNumber);
