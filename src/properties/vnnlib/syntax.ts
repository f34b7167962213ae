// VNN-LIB's S-expressions, with where each stands.

import { isPausePoint, type Task } from "../../../kernels/task.js";
import { InputError } from "../../errors.js";

/** A word, or a list of expressions. `at` is its offset in the text. */
export interface Expression {
  readonly at: number;
  readonly word?: string;
  readonly items?: readonly Expression[];
}

const MOST_NESTING = 200;

/** A comment, a bracket, a string, or a word with any indices after it, among which spaces may stand. */
const TOKEN = /;[^\r\n]*|[()]|"(?:\\.|[^"\\])*"|[^\s();[]+(?:\s*\[[^\][()]*\])?|\S/g;

export class Source {
  constructor(
    private readonly text: string,
    private readonly name: string,
  ) {}

  fail({ at }: Expression, problem: string): never {
    const lines = this.text.slice(0, at).split(/\r\n?|\n/);
    throw new InputError(
      `${this.name}, line ${lines.length}, column ${lines[lines.length - 1].length + 1}: ${problem}`,
    );
  }

  *read(): Task<Expression[]> {
    let count = 0;
    const open: { at: number; items: Expression[] }[] = [{ at: 0, items: [] }];
    for (const { 0: word, index: at } of this.text.matchAll(TOKEN)) {
      if (isPausePoint(count++)) yield;
      const { items } = open[open.length - 1];
      if (word === "(") {
        if (open.push({ at, items: [] }) > MOST_NESTING)
          this.fail({ at }, `it is nested more than ${MOST_NESTING} deep`);
        items.push(open[open.length - 1]);
      } else if (word === ")") {
        if (open.length === 1) this.fail({ at }, "this ) closes nothing");
        open.pop();
      } else if (word[0] !== ";") items.push({ at, word: word.includes("[") ? word.replace(/\s/g, "") : word });
    }
    if (open.length > 1) this.fail(open[1], "this ( is never closed");
    return open[0].items;
  }
}
