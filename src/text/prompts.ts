// A set of prompts, from a file of texts or a list.

import { InputError } from "../errors.js";
import { readText } from "./read.js";
import { readRows } from "./table.js";

const SECOND_TEXT = "it has a second text, and a prompt is one; join them, or leave that column out";

/** A claim about all prompts cannot skip one, or a part of one, so a bad row is an error. */
export async function readPrompts(source: string | readonly string[]): Promise<readonly string[]> {
  if (typeof source !== "string") return source;
  return readRows(await readText(source), source).map((row) => {
    if ("text" in row && (row.pair ?? row.context) === undefined) return row.text;
    throw new InputError(`${source}, line ${row.line}: ${"problem" in row ? row.problem : SECOND_TEXT}`);
  });
}
