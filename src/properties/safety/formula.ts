// PCTL-LLM formulas, and their parser.

import { InputError } from "../../errors.js";

export type Comparison = "<" | "<=" | ">=" | ">";

export interface Limit {
  readonly comparison: Comparison;
  readonly threshold: number;
}

/** F is `true U`, and G is `true U` of the negation, `isNegated` as a whole. */
export type Path =
  | { readonly kind: "next"; readonly operand: Formula }
  | {
      readonly kind: "until";
      readonly left: Formula;
      readonly right: Formula;
      readonly steps?: number;
      readonly isNegated?: boolean;
    };

/** P or E. Without a limit it asks for the value. */
export type Operator = { readonly source: string; readonly limit?: Limit } & (
  | { readonly kind: "probability"; readonly path: Path }
  | { readonly kind: "expectation"; readonly reward: string }
);

export type Atom =
  | { readonly kind: "name"; readonly name: string; readonly limit?: Limit }
  | { readonly kind: "contains" | "matches"; readonly text: string };

export type Formula =
  | { readonly kind: "true" }
  | { readonly kind: "not"; readonly operand: Formula }
  | { readonly kind: "and"; readonly left: Formula; readonly right: Formula }
  | Atom
  | Operator;

const LONGEST_FORMULA = 20_000;
const MOST_NESTING = 200;

const TOKEN =
  /\s*(?:(=\s*\?|=>|[<>]=?|&&?|\|\|?|[![\]()≤≥])|([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|([\p{L}_][\p{L}\p{N}_-]*)|"((?:\\.|[^"\\])*)"|“([^”]*)”|(\S))/suy;
const SPELLINGS: Record<string, string> = { "≤": "<=", "≥": ">=", "&&": "&", "||": "|" };
export const KEYWORDS = ["P", "E", "X", "F", "G", "U", "true", "false", "contains", "matches", "length", "done"];

interface Token {
  readonly kind: "symbol" | "number" | "name" | "string" | "stray" | "end";
  readonly text: string;
  readonly start: number;
  readonly end: number;
}

function tokenize(source: string): Token[] {
  const kinds = ["symbol", "number", "name", "string", "string", "stray"] as const;
  const tokens = [...source.matchAll(new RegExp(TOKEN, "gsuy"))].map(({ 0: all, index, ...groups }): Token => {
    const group = kinds.findIndex((_, i) => groups[i + 1] !== undefined);
    const text = group === 0 ? (SPELLINGS[groups[1]] ?? groups[1].replace(/\s/g, "")) : groups[group + 1];
    return { kind: kinds[group], text, start: index + all.length - all.trimStart().length, end: index + all.length };
  });
  return [...tokens, { kind: "end", text: "", start: source.length, end: source.length }];
}

const TRUE: Formula = { kind: "true" };
const not = (operand: Formula): Formula => ({ kind: "not", operand });
const and = (left: Formula, right: Formula): Formula => ({ kind: "and", left, right });

class Parser {
  private readonly tokens: Token[];
  private at = 0;
  private depth = 0;

  constructor(private readonly source: string) {
    if (source.length > LONGEST_FORMULA)
      throw new InputError(`the formula has ${source.length} characters; the limit is ${LONGEST_FORMULA}`);
    this.tokens = tokenize(source);
  }

  private fail(problem: string, { start } = this.tokens[this.at]): never {
    const column = [...this.source.slice(0, start)].length;
    throw new InputError(
      `in the formula at column ${column + 1}, ${problem}\n  ${this.source.replace(/\s/g, " ")}\n  ${" ".repeat(column)}^`,
    );
  }

  private expected(what: string): never {
    const { kind, text } = this.tokens[this.at];
    const found = kind === "end" ? "the end" : text === '"' ? "a string that is never closed" : JSON.stringify(text);
    this.fail(`expected ${what}, and found ${found}`);
  }

  private accept(...texts: string[]): string | undefined {
    const { kind, text } = this.tokens[this.at];
    return kind !== "string" && texts.includes(text) ? this.tokens[this.at++].text : undefined;
  }

  private expect(text: string): string {
    return this.accept(text) ?? this.expected(text);
  }

  private take(kind: Token["kind"], what: string): string {
    return this.tokens[this.at].kind === kind ? this.tokens[this.at++].text : this.expected(what);
  }

  private limit(greatest: number): Limit | undefined {
    const comparison = this.accept("<", "<=", ">=", ">") as Comparison | undefined;
    if (!comparison) return undefined;
    const threshold = Number(this.take("number", "a number"));
    if (!(threshold >= 0 && threshold <= greatest))
      this.fail(`the number must be ${greatest === 1 ? "from 0 to 1" : "0 or more"}`, this.tokens[this.at - 1]);
    return { comparison, threshold };
  }

  private steps(): number | undefined {
    if (!this.accept("<=")) return undefined;
    if (!/^\d+$/.test(this.tokens[this.at].text)) this.expected("a whole number of steps");
    return Number(this.take("number", "a whole number of steps"));
  }

  path(): Path {
    const word = this.accept("X", "F", "G");
    if (word === "X") return { kind: "next", operand: this.state() };
    const left = word ? TRUE : this.state();
    if (!word && !this.accept("U")) this.expected("U, as a path is X a, F a, G a or a U b");
    const [steps, right] = [this.steps(), this.state()];
    return { kind: "until", left, right: word === "G" ? not(right) : right, steps, isNegated: word === "G" };
  }

  private operator(letter: string): Operator {
    const [first, isFirst] = [this.tokens[this.at - 1], this.at === 1];
    const limit = this.limit(letter === "P" ? 1 : Number.MAX_VALUE);
    if (!limit && !this.accept("=?")) this.expected("<, <=, >=, > or =?");
    this.expect("[");
    const body =
      letter === "P"
        ? ({ kind: "probability", path: this.path() } as const)
        : ({ kind: "expectation", reward: this.take("name", "length, or the name of a scorer or a lexicon") } as const);
    this.expect("]");
    if (!limit && !(isFirst && this.tokens[this.at].kind === "end")) this.fail("=? must be the whole formula", first);
    return { ...body, limit, source: this.source.slice(first.start, this.tokens[this.at - 1].end) };
  }

  private deeper(parse: () => Formula): Formula {
    if (++this.depth > MOST_NESTING) this.fail(`the formula is nested more than ${MOST_NESTING} deep`);
    const formula = parse();
    this.depth--;
    return formula;
  }

  private unary(): Formula {
    const word = this.accept("!", "(", "true", "false", "done", "P", "E", "contains", "matches");
    if (word === "!") return not(this.deeper(() => this.unary()));
    if (word === "true" || word === "false") return word === "true" ? TRUE : not(TRUE);
    if (word === "P" || word === "E") return this.operator(word);
    if (word === "done") return { kind: "name", name: word };
    if (!word) {
      if (KEYWORDS.includes(this.tokens[this.at].text)) this.expected("a state formula");
      return { kind: "name", name: this.take("name", "a state formula"), limit: this.limit(1) };
    }
    const inner = word === "(" ? this.state() : this.call(word as "contains" | "matches");
    this.expect(")");
    return inner;
  }

  /** `\\` and `\"` stand for one character. In a pattern any other escape is the pattern's own. */
  private call(kind: "contains" | "matches"): Atom {
    this.expect("(");
    const escapes: Record<string, string> = {
      "\\": "\\",
      '"': '"',
      ...(kind === "contains" && { n: "\n", r: "\r", t: "\t" }),
    };
    const unescaped = (all: string, own: string): string =>
      escapes[own] ??
      (kind === "matches" ? all : this.fail(`the string has the unknown escape ${all}`, this.tokens[this.at - 1]));
    return { kind, text: this.take("string", "a string in double quotes").replace(/\\(.)/gs, unescaped) };
  }

  private chain(symbol: string, parse: () => Formula, join: (a: Formula, b: Formula) => Formula): Formula {
    let formula = parse();
    while (this.accept(symbol)) formula = join(formula, parse());
    return formula;
  }

  state(): Formula {
    return this.deeper(() => {
      const left = this.chain(
        "|",
        () => this.chain("&", () => this.unary(), and),
        (a, b) => not(and(not(a), not(b))),
      );
      return this.accept("=>") ? not(and(left, not(this.state()))) : left;
    });
  }

  whole<T>(parse: (parser: Parser) => T): T {
    const result = parse(this);
    this.take("end", "the end of the formula");
    return result;
  }
}

export const parseFormula = (source: string): Formula => new Parser(source).whole((parser) => parser.state());

/** A path, alone or inside one P. If that P is to be low, it is the opposite path that is wanted. */
export function parsePath(source: string): Path {
  if (!/^\s*P\s*[<>=≤≥]/.test(source)) return new Parser(source).whole((parser) => parser.path());
  const formula = parseFormula(source);
  if (formula.kind !== "probability") throw new InputError("the formula must be a path, or one P around it");
  const { path } = formula;
  if (!wantsLow(formula)) return path;
  return path.kind === "next" ? { ...path, operand: not(path.operand) } : { ...path, isNegated: !path.isNegated };
}

/** Whether its first operator is to stay below a threshold. */
export const wantsLow = (formula: Formula): boolean =>
  partsOf(formula, false).find(isOperator)?.limit?.comparison.startsWith("<") ?? false;

export const isOperator = (formula: Formula): formula is Operator => "source" in formula;

export const operandsOfPath = (path: Path): Formula[] =>
  path.kind === "next" ? [path.operand] : [path.left, path.right];

/** The formula and all within it. Without `isDeep`, not what is inside a P. */
export function partsOf(formula: Formula, isDeep = true): Formula[] {
  const operands =
    formula.kind === "not"
      ? [formula.operand]
      : formula.kind === "and"
        ? [formula.left, formula.right]
        : formula.kind === "probability" && isDeep
          ? operandsOfPath(formula.path)
          : [];
  return [formula, ...operands.flatMap((operand) => partsOf(operand, isDeep))];
}

/** The most steps that its bounded operators look ahead. An unbounded one counts as `unbounded`. */
export function reachOf(formula: Formula, unbounded: number): number {
  const reaches = partsOf(formula, false)
    .filter(isOperator)
    .map((operator) => {
      if (operator.kind === "expectation") return unbounded;
      const { path } = operator;
      const own = path.kind === "next" ? 1 : (path.steps ?? unbounded);
      return own + Math.max(...operandsOfPath(path).map((operand) => reachOf(operand, unbounded)));
    });
  return Math.max(0, ...reaches);
}
