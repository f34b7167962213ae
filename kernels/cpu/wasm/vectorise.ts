// Compiles the primitives' scalar syntax to instructions on two float64 lanes.

import { FUNCTIONS, ROUNDER, type TABLES } from "../functions.js";
import { type Code, f64x2, i32, type Lanes, type Routine, V128, v128 } from "./encode.js";

/** Where each table starts in memory. */
export type Tables = Record<keyof typeof TABLES, number>;

const TOKEN = /\d[\d.]*(?:e[+-]?\d+)?|\w+|\S/g;

/** From the operators that bind least. */
const LEVELS: Record<string, (a: Code, b: Code) => Code>[] = [
  { "+": f64x2.add, "-": f64x2.sub },
  { "*": f64x2.mul, "/": f64x2.div },
];

const INSTRUCTIONS: Record<string, (...args: Code[]) => Code> = {
  fabs: f64x2.abs,
  sqrt: f64x2.sqrt,
  timesSign: (value, x) => v128.xor(value, v128.and(x, v128.of(-0))),
  // The sum's low bits are the biased exponent.
  powerOfTwo: (k) => f64x2.shiftBitsLeft(f64x2.add(k, v128.of(ROUNDER + 1023)), 52),
};

export const isVectorised = (fn: string): boolean => fn in INSTRUCTIONS || fn in FUNCTIONS;

/** The elements at two addresses, in the two low lanes. */
export const loadPair = (lanes: Lanes, first: Code, second: Code, offset = 0): Code =>
  lanes.loadLane(second, lanes.loadFirst(first, offset), 1, offset);

/** The elements of the array at `start` whose indices are the two lanes of `index`. */
export function lookUp(lanes: Lanes, start: Code, index: Code, offset = 0): Code {
  const address = (lane: number): Code =>
    i32.add(start, i32.mul(v128.intLane(f64x2.toIndex(index), lane), i32.of(lanes.bytes)));
  return loadPair(lanes, address(0), address(1), offset);
}

const isSame = (a: Code, b: Code): boolean => `${a}` === `${b}`;

/**
 * The code that leaves the value of `source` on the stack. It is one expression, or `const` statements and a `return`.
 * `given` has the code for the names that it uses.
 */
export function vectorise(source: string, given: Record<string, Code>, routine: Routine, tables: Tables): Code {
  const tokens = (source.match(TOKEN) as string[]).reverse();
  const names = { ...given };
  const accept = (token: string): boolean => tokens.at(-1) === token && Boolean(tokens.pop());
  const expect = (token: string): void => {
    if (!accept(token)) throw new SyntaxError(`expected ${token} in ${source}`);
  };

  const call = (fn: string): Code => {
    const args = [expression()];
    while (accept(",")) args.push(expression());
    expect(")");
    if (fn in INSTRUCTIONS) return INSTRUCTIONS[fn](...args);
    const x = routine.local(V128);
    return [x.set(args[0]), vectorise(FUNCTIONS[fn as keyof typeof FUNCTIONS], { x: x.get }, routine, tables)];
  };
  const entry = (table: keyof Tables): Code => {
    const index = atom();
    const further = accept("+") ? Number(tokens.pop()) : 0;
    expect("]");
    return lookUp(f64x2, i32.of(0), index, tables[table] + further * f64x2.bytes);
  };
  const atom = (): Code => {
    const token = tokens.pop() as string;
    if (token === "-") return /^\d/.test(`${tokens.at(-1)}`) ? v128.of(-Number(tokens.pop())) : f64x2.neg(atom());
    if (/^\d/.test(token)) return v128.of(Number(token));
    if (token === "(") {
      const inner = expression();
      expect(")");
      return inner;
    }
    if (accept("(")) return call(token);
    if (accept("[")) return entry(token as keyof Tables);
    if (!(token in names)) throw new SyntaxError(`unknown ${token} in ${source}`);
    return names[token];
  };
  const arithmetic = (level = 0): Code => {
    if (level === LEVELS.length) return atom();
    let code = arithmetic(level + 1);
    while (`${tokens.at(-1)}` in LEVELS[level])
      code = LEVELS[level][tokens.pop() as string](code, arithmetic(level + 1));
    return code;
  };
  const expression = (): Code => {
    const left = arithmetic();
    if (!accept(">")) return left;
    const right = arithmetic();
    expect("?");
    const yes = expression();
    expect(":");
    const no = expression();
    if (isSame(yes, left) && isSame(no, right)) return f64x2.pseudoMax(right, left);
    if (isSame(yes, right) && isSame(no, left)) return f64x2.pseudoMin(left, right);
    return v128.select(f64x2.greater(left, right), yes, no);
  };

  const statements: Code[] = [];
  while (accept("const")) {
    const [name, local] = [tokens.pop() as string, routine.local(V128)];
    expect("=");
    statements.push(local.set(expression()));
    expect(";");
    names[name] = local.get;
  }
  const isBody = accept("return");
  statements.push(expression());
  if (isBody) expect(";");
  if (tokens.length > 0) throw new SyntaxError(`unexpected ${tokens.at(-1)} in ${source}`);
  return statements;
}
