// Tests on a text that grows. A step costs what it adds, and not the length of the whole text.

/** States are never changed, so many texts can go on from one. */
export interface Scanner<State = unknown> {
  readonly start: State;
  extend(state: State, piece: string): State;
  /** Of the text so far. A match at its end may be undone by what follows. */
  holds(state: State): boolean;
}

export interface Pattern {
  /** Whether a match starts somewhere depends on at most this many characters from there on, and on the one before. */
  readonly reach: number;
  /** The form in which the text is searched. Applied to its own result, it changes nothing. */
  readonly prepare?: (text: string) => string;
  /** Whether a match starts at `from` or later, and before `to`. */
  readonly startsIn: (text: string, from: number, to: number) => boolean;
}

/** The text's end, in which matches from `from` on are still open; or "found", once one is settled. */
type Window = { readonly tail: string; readonly from: number } | "found";

/** A window grows by this many characters before it is cut, and keeps this many before its start. */
const [GROWTH, CONTEXT] = [32, 4];

export function windowed({ reach, prepare = String, startsIn }: Pattern): Scanner<Window> {
  return {
    start: { tail: "", from: 0 },
    extend(state, piece) {
      if (state === "found" || !piece) return state;
      const [tail, { from }] = [prepare(state.tail + piece), state];
      const to = tail.length - reach - CONTEXT;
      if (to < from + GROWTH) return { tail, from };
      return startsIn(tail, from, to) ? "found" : { tail: tail.slice(to - CONTEXT), from: CONTEXT };
    },
    holds: (state) => state === "found" || startsIn(state.tail, state.from, Number.POSITIVE_INFINITY),
  };
}

/** Finds any of these, exactly. */
export const containing = (...parts: string[]): Scanner =>
  windowed({
    reach: Math.max(...parts.map(({ length }) => length)),
    startsIn: (text, from, to) => parts.map((part) => text.indexOf(part, from)).some((at) => at >= 0 && at < to),
  });
