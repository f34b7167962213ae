// A set of prompts, from a file of texts or a list.

import { InputError } from "../errors.js";
import { type FileOptions, type FileReading, readRows } from "./table.js";

export const PROMPT_FILE_OPTIONS = ["format", "textColumn", "ignoreColumns"] as const;

export type PromptFileOptions = Pick<FileOptions, (typeof PROMPT_FILE_OPTIONS)[number]>;

/** A claim about all prompts cannot skip one, so a bad row is an error. */
export async function readPrompts(
  source: string | readonly string[],
  options: PromptFileOptions,
  signal?: AbortSignal,
): Promise<{ prompts: readonly string[]; file?: FileReading }> {
  if (typeof source !== "string") return { prompts: source };
  const { rows, file } = await readRows(source, options, "prompts", signal);
  const prompts = rows.map((row) => {
    if ("text" in row) return row.text;
    throw new InputError(`${source}, line ${row.line}: ${row.problem}`);
  });
  return { prompts, file };
}
