// An RE2 pattern on a text that grows. re2js compiles it, but only searches whole texts, so its program is run here, by
// Thompson's construction: all the threads advance together, a character at a time.

import { RE2JS } from "re2js";
import type { Scanner } from "./scanner.js";

interface Instruction {
  readonly op: number;
  readonly out: number;
  readonly arg: number;
  matchRune(character: number): boolean;
}

/** RE2's operations, and the bits of its assertions. */
const OP = { alt: 1, altMatch: 2, assertion: 4, fail: 5, match: 6, firstReading: 8 };
const AT = { lineStart: 1, lineEnd: 2, textStart: 4, textEnd: 8, wordEdge: 16, noWordEdge: 32 };

const [EDGE, NEWLINE] = [-1, 10];

const isWord = (character: number): boolean => character > 0 && /\w/.test(String.fromCodePoint(character));

function assertionsBetween(before: number, after: number): number {
  const start = before === EDGE ? AT.textStart | AT.lineStart : before === NEWLINE ? AT.lineStart : 0;
  const end = after === EDGE ? AT.textEnd | AT.lineEnd : after === NEWLINE ? AT.lineEnd : 0;
  return start | end | (isWord(before) === isWord(after) ? AT.noWordEdge : AT.wordEdge);
}

/** The threads that have read `last`. Half of a surrogate pair waits for the other. */
type Threads = { readonly alive: readonly number[]; readonly last: number; readonly half?: string } | "found";

/** Throws if it is not an RE2 pattern. */
export function matching(source: string): Scanner<Threads> {
  const { inst: program, start }: { inst: Instruction[]; start: number } = RE2JS.compile(source).re2().prog;
  const read = (state: Threads, character: number): Threads => {
    if (state === "found") return state;
    const [reached, alive] = [new Set([start, ...state.alive]), [] as number[]];
    const holding = assertionsBetween(state.last, character);
    for (const at of reached) {
      const { op, out, arg } = program[at];
      if (op === OP.match) return "found";
      if (op >= OP.firstReading) {
        if (character !== EDGE && program[at].matchRune(character)) alive.push(out);
      } else if (op === OP.alt || op === OP.altMatch) reached.add(out).add(arg);
      else if (op !== OP.fail && (op !== OP.assertion || (arg & ~holding) === 0)) reached.add(out);
    }
    return { alive, last: character };
  };
  return {
    start: { alive: [], last: EDGE },
    extend(state, piece) {
      if (state === "found") return state;
      const text = (state.half ?? "") + piece;
      const half = /[\ud800-\udbff]$/.exec(text)?.[0];
      let own: Threads = state;
      for (const character of half ? text.slice(0, -1) : text) own = read(own, character.codePointAt(0) as number);
      return own === "found" ? own : { ...own, half };
    },
    holds: (state) => read(state, EDGE) === "found",
  };
}
