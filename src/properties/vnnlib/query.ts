// Reads a VNN-LIB query, 1.0 or 2.0, into boxes of inputs, each with the conditions on the outputs that would violate it.

import { rowMajor, sizeOf } from "../../../kernels/shape.js";
import { finish, type Task } from "../../../kernels/task.js";
import { type Alternatives, Cases, joined, type Limit } from "./cases.js";
import { constant, isTame, type Linear, rootOf, scaled, sum, variable } from "./linear.js";
import { type Expression, Source } from "./syntax.js";

export interface Variable {
  readonly name: string;
  readonly type: string;
  readonly shape: readonly number[];
}

/** It holds where `form`, a function of the outputs, is at most 0, or below 0 if it `isStrict`. */
export interface Condition {
  readonly form: Linear;
  readonly isStrict: boolean;
}

export interface Query {
  readonly version: 1 | 2;
  readonly network?: string;
  readonly input: Variable;
  readonly output: Variable;
  readonly conditions: readonly Condition[];
  readonly cases: Cases;
}

const [MOST_ALTERNATIVES, MOST_VARIABLES] = [1_000_000, 2 ** 24];

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?$/i;

class Reader {
  version: 1 | 2 = 1;
  network?: string;
  readonly declared: Partial<Record<"input" | "output", Variable & { where: Expression }>> = {};
  readonly conditions: Condition[] = [];
  /** The flat variables of 1.0. An input is its index, and an output is −1 less its index. */
  private readonly flat = new Map<string, number>();
  private readonly known = new Map<string, number>();
  private readonly limits = new Map<string, Limit>();
  /** Comparisons of two words, which a query of many boxes repeats for each. */
  private readonly comparisons = new Map<string, Alternatives>();

  constructor(private readonly source: Source) {}

  private fail(where: Expression, problem: string): never {
    return this.source.fail(where, problem);
  }

  declareFlat(where: Expression, [name, type]: readonly Expression[]): void {
    const [, letter, index] = /^([XY])_(0|[1-9]\d{0,6})$/.exec(name?.word ?? "") ?? [];
    if (!letter || this.version === 2)
      this.fail(name ?? where, "declare-const takes X_0, X_1, ... and Y_0, Y_1, ..., in VNN-LIB 1.0");
    if (type?.word?.toLowerCase() !== "real") this.fail(type ?? where, "only Real variables are supported");
    const role = letter === "X" ? "input" : "output";
    this.flat.set(name.word as string, letter === "X" ? Number(index) : -1 - Number(index));
    const shape = [Math.max(this.declared[role]?.shape[0] ?? 0, Number(index) + 1)];
    this.declared[role] = { name: letter, type: "Real", shape, where: this.declared[role]?.where ?? where };
  }

  declareNetwork(where: Expression, [name, ...parts]: readonly Expression[]): void {
    if (this.network !== undefined || this.flat.size > 0) this.fail(where, "only one network is supported");
    [this.version, this.network] = [2, name?.word ?? this.fail(where, "a network needs a name")];
    for (const part of parts) {
      const [head, own, typed, option] = part.items ?? [];
      const role = /^declare-(input|output)$/.exec(head?.word ?? "")?.[1] as "input" | "output" | undefined;
      if (!role)
        this.fail(
          part,
          `${head?.word ?? "this"} is not supported; a network has one declare-input and one declare-output`,
        );
      if (this.declared[role]) this.fail(part, `only one ${role} is supported`);
      const [, type, extents] = /^(\w+)\[((?:\d+(?:,\d+)*)?)\]$/.exec(typed?.word ?? "") ?? [];
      if (!own?.word || !type)
        this.fail(part, `expected a name, a type and a shape, as in (declare-${role} X real [1,10])`);
      if (type.toLowerCase() !== "real")
        this.fail(
          typed,
          `the analysis is of real numbers, and is not sound for ${type}; declare the type as real to accept that`,
        );
      if (option) this.fail(option, `${option.word ?? "this"} is not supported`);
      const shape = extents ? extents.split(",").map(Number) : [];
      if (!(sizeOf(shape) >= 1 && sizeOf(shape) <= MOST_VARIABLES))
        this.fail(typed, `a tensor has from 1 to ${MOST_VARIABLES} elements`);
      if (own.word === this.declared.input?.name || own.word === this.declared.output?.name)
        this.fail(own, "the name is taken");
      this.declared[role] = { name: own.word, type, shape, where: part };
    }
  }

  private tame(where: Expression, form: Linear): Linear {
    return isTame(form) ? form : this.fail(where, "the number is too large, too small or too long");
  }

  private variableAt(where: Expression, word: string): number {
    const known = this.flat.get(word);
    if (known !== undefined) return known;
    const [, name, list] = /^(\w+)(?:\[([\d,]*)\])?$/.exec(word) ?? [];
    const role = (["input", "output"] as const).find((own) => this.version === 2 && this.declared[own]?.name === name);
    if (!role) this.fail(where, `${word} is not a number, and is not declared`);
    const [{ shape }, indices] = [
      this.declared[role] as Variable,
      list ? list.split(",").map((index) => Number.parseInt(index, 10)) : [],
    ];
    if (indices.length !== shape.length || !indices.every((index, axis) => index < shape[axis]))
      this.fail(where, `${word} is outside the shape [${shape}]`);
    const index = rowMajor(shape).reduce((total, stride, axis) => total + stride * indices[axis], 0);
    return role === "input" ? index : -1 - index;
  }

  private linear(where: Expression): Linear {
    const { word, items: [head, ...operands] = [] } = where;
    let result: Linear;
    if (word !== undefined)
      result = NUMBER.test(word) ? constant(word.replace(/^\+/, "")) : variable(this.variableAt(where, word));
    else if (operands.length === 0 || !["+", "-", "*"].includes(`${head.word}`))
      this.fail(where, "expected a number, a variable, or +, - or * of some");
    else {
      const parts = operands.map((operand) => this.linear(operand));
      const product = (a: Linear, b: Linear): Linear => {
        if (a.terms.size > 0 && b.terms.size > 0) this.fail(where, "a product of variables is not linear");
        return this.tame(where, a.terms.size > 0 ? scaled(a, b.constant) : scaled(b, a.constant));
      };
      if (head.word === "*") result = parts.reduce(product);
      else
        result = sum(
          parts.map((part, i) => (head.word === "-" && (i > 0 || parts.length === 1) ? scaled(part, -1) : part)),
        );
    }
    return this.tame(where, result);
  }

  /** form ≤ 0, or form < 0. */
  private atMost(where: Expression, form: Linear, isStrict: boolean): Alternatives {
    const [[index, weight] = [], ...others] = form.terms;
    if (index === undefined || !weight) return form.constant.lt(0) || (!isStrict && form.constant.eq(0)) ? [[]] : [];
    if (index >= 0 && others.length === 0) {
      const key = `${isStrict} ${index} ${weight} ${form.constant}`;
      if (!this.limits.has(key)) {
        const root = rootOf(weight, form.constant) ?? this.fail(where, "the bound is too large");
        this.limits.set(key, { id: this.limits.size, input: index, isUpper: weight.gt(0), isStrict, ...root });
      }
      return [[this.limits.get(key) as Limit]];
    }
    if ([...form.terms.keys()].some((own) => own >= 0))
      this.fail(where, "a constraint on an input can hold no other variable: only boxes are supported");
    const key = `${isStrict} ${form.constant} ${[...form.terms]}`;
    const terms = new Map([...form.terms].map(([own, value]) => [-1 - own, value]));
    if (!this.known.has(key)) this.known.set(key, this.conditions.push({ form: { ...form, terms }, isStrict }) - 1);
    return [[this.known.get(key) as number]];
  }

  checkCount(where: Expression, parts: readonly Alternatives[]): void {
    if (parts.reduce((count, { length }) => count * Math.max(1, length), 1) > MOST_ALTERNATIVES)
      this.fail(where, `it has over ${MOST_ALTERNATIVES} cases`);
  }

  /** The parts that have no choice come first in each, so that they are gathered once. */
  private *conjunction(where: Expression, parts: readonly Alternatives[]): Task<Alternatives> {
    yield;
    if (parts.some(({ length }) => length === 0)) return [];
    this.checkCount(where, parts);
    let all = [parts.flatMap((part) => (part.length === 1 ? part[0] : []))];
    for (const part of parts) if (part.length > 1) all = yield* joined(all, part);
    return all;
  }

  private comparison(where: Expression, op: string, [left, right]: readonly Expression[]): Alternatives {
    const difference = this.tame(where, sum([this.linear(left), scaled(this.linear(right), -1)]));
    const side = (sign: number, isStrict: boolean): Alternatives =>
      this.atMost(where, sign > 0 ? difference : scaled(difference, -1), isStrict);
    if (op === "!=") return [...side(1, true), ...side(-1, true)];
    if (op[0] === "=") return finish(joined(side(1, false), side(-1, false)));
    return side(op[0] === "<" ? 1 : -1, op.length === 1);
  }

  *formula(where: Expression): Task<Alternatives> {
    const [head, ...operands] = where.items ?? [];
    const op = head?.word ?? "";
    if (op === "and" || op === "or") {
      const parts: Alternatives[] = [];
      for (const operand of operands) parts.push(yield* this.formula(operand));
      return op === "or" ? parts.flat() : yield* this.conjunction(where, parts);
    }
    if (!/^([<>]=?|==?|!=)$/.test(op) || operands.length !== 2)
      this.fail(where, "expected and, or, or a comparison of two values");
    const key = operands.every(({ word }) => word) && `${op} ${operands[0].word} ${operands[1].word}`;
    const known = key && this.comparisons.get(key);
    if (known) return known;
    yield;
    const alternatives = this.comparison(where, op, operands);
    if (key) this.comparisons.set(key, alternatives);
    return alternatives;
  }
}

export function* parseQuery(text: string, name: string): Task<Query> {
  const source = new Source(text, name);
  const [reader, assertions]: [Reader, Alternatives[]] = [new Reader(source), []];
  for (const command of yield* source.read()) {
    yield;
    const [head, ...operands] = command.items ?? [];
    if (head?.word === "assert" && operands.length === 1) assertions.push(yield* reader.formula(operands[0]));
    else if (head?.word === "declare-const") reader.declareFlat(command, operands);
    else if (head?.word === "declare-network") reader.declareNetwork(command, operands);
    else if (head?.word === "vnnlib-version") {
      if (operands[0]?.word !== "<2.0>")
        source.fail(operands[0] ?? command, "only version <2.0> is supported, and 1.0, which has no such line");
    } else if (!/^(set-logic|set-info|check-sat|get-model|exit)$/.test(`${head?.word}`))
      source.fail(command, "expected a declaration, or an assert of one formula");
  }
  const { input, output } = reader.declared;
  if (!input || !output) return source.fail({ at: 0 }, "the query must declare an input and an output");

  reader.checkCount({ at: 0 }, assertions);
  const cases = yield* Cases.of(assertions, sizeOf(input.shape), (element) =>
    source.fail(input.where, `element ${element} of ${input.name} needs a lower and an upper bound`),
  );
  const [first, second] = [input, output].map(({ where, ...own }) => own);
  return {
    version: reader.version,
    network: reader.network,
    input: first,
    output: second,
    conditions: reader.conditions,
    cases,
  };
}
