// Prints a loop as a JavaScript function, for the loops and the buffers that the vector kernels do not take.

import { remembering } from "../cache.js";
import { cursorParameter, type Loop, printOperand, printStatement } from "../loop.js";
import { REDUCTIONS } from "../primitives.js";
import { range } from "../shape.js";
import type { Values } from "../tensor.js";
import { FUNCTIONS, TABLES } from "./functions.js";

export type CompiledLoop = (buffers: readonly Values[], parameters: Int32Array) => void;

const functionOf = (body: string): ((x: number) => number) =>
  new Function("fabs", "timesSign", ...Object.keys(TABLES), `return (x) => {${body}}`)(
    Math.abs,
    (value: number, x: number) => (x < 0 ? -value : value),
    ...Object.values(TABLES),
  );

/** V8's own tanh is several times slower than the table's. */
const GLOBALS = {
  fabs: Math.abs,
  sqrt: Math.sqrt,
  exp: Math.exp,
  log: Math.log,
  tanh: functionOf(FUNCTIONS.tanh),
  sin: Math.sin,
  cos: Math.cos,
  erf: functionOf(FUNCTIONS.erf),
};

/**
 * V8 reloads every array's address and length on each turn of a loop, and a reduction waits on its running total.
 * So a long loop with a short body is unrolled, with a total for each copy. Others are not worth compiling larger.
 */
function copiesOf({ work, extents, statements }: Loop): number {
  // V8 inlines only so much, and a call that it does not inline boxes its result.
  const calls = statements.some((own) => own.kind === "map" && (own.op === "tanh" || own.op === "erf"));
  if (calls || work < 20_000 || extents[extents.length - 1] < 16 || statements.length > 32) return 1;
  return statements.length > 8 || extents[extents.length - 1] < 64 ? 4 : 8;
}

/** The innermost loop. A reduction over its axis runs in registers, and any other in memory. */
function printInnermost(loop: Loop): string[] {
  const { extents, reduced, cursors, statements, accumulators } = loop;
  const inner = extents.length - 1;
  const strideOf = (cursor: number): number => cursors[cursor].strides[inner];
  const [still, moving]: string[][] = [[], []];
  for (const statement of statements) {
    const isStill = statement.kind === "load" && strideOf(statement.cursor) === 0;
    (isStill ? still : moving).push(printStatement(statement, "const", (value) => `${value} | 0`));
  }
  const advance = range(cursors.length)
    .filter((c) => strideOf(c) !== 0)
    .map((c) => `p${c} = (p${c} + ${strideOf(c) === 1 ? 1 : `s${c}_${inner}`}) | 0;`);
  const fold = (i: number, total: string, value: string): string =>
    `${total} = ${REDUCTIONS[accumulators[i].op].combine(total, value)};`;
  const iteration = (total: (i: number) => string): string =>
    [
      "{",
      ...moving,
      ...accumulators.map(({ value }, i) => fold(i, total(i), printOperand(value))),
      ...advance,
      "}",
    ].join("\n");
  const cell = (i: number): string => `b${accumulators[i].buffer}[p${accumulators[i].cursor}]`;
  const copies = range(copiesOf(loop));
  const inRegisters = reduced[inner] ? accumulators : [];
  const totals = inRegisters.flatMap(({ op }, i) => copies.map((copy) => ({ op, i, name: `total${i}_${copy}` })));
  const [first, ...others] = copies.map((copy) => iteration(reduced[inner] ? (i) => `total${i}_${copy}` : cell));
  const unrolled = [`for (; i < n${inner} - ${others.length}; i += ${copies.length}) {`, first, ...others, "}"];
  return [
    ...still,
    ...totals.map(({ op, name }) => `let ${name} = ${printOperand(REDUCTIONS[op].start)};`),
    "let i = 0;",
    ...(others.length > 0 ? unrolled : []),
    `for (; i < n${inner}; i++)`,
    first,
    ...totals.map(({ i, name }) => fold(i, cell(i), name)),
  ];
}

/** Axes stay in storage order. */
export function printLoop(loop: Loop): string {
  const { extents, reduced, cursors, accumulators } = loop;
  const [axes, outer] = [range(extents.length), range(extents.length - 1)];
  const outputs = ["1", ...axes.flatMap((axis) => (reduced[axis] ? [] : `n${axis}`))].join(" * ");
  const lines = [
    // V8 specialises a function to the types of its arrays, so those of another type get a text of their own.
    ...loop.narrow.map((isNarrow, i) => `const b${i} = buffers[${i}];${isNarrow ? " // float32" : ""}`),
    ...axes.map((axis) => `const n${axis} = parameters[${axis}];`),
    ...cursors.flatMap(({ strides }, c) => {
      const at = cursorParameter(loop, c);
      const used = axes.filter((axis) => strides[axis] !== 0);
      return [
        `const o${c} = parameters[${at}];`,
        ...used.map((axis) => `const s${c}_${axis} = parameters[${at + 1 + axis}];`),
      ];
    }),
    ...accumulators.map(
      ({ op, buffer, cursor }) =>
        `b${buffer}.fill(${printOperand(REDUCTIONS[op].start)}, o${cursor}, o${cursor} + ${outputs});`,
    ),
    ...outer.map((axis) => `for (let i${axis} = 0; i${axis} < n${axis}; i${axis}++)`),
    "{",
    ...cursors.map(({ strides }, c) => {
      const terms = outer.flatMap((axis) => (strides[axis] === 0 ? [] : `Math.imul(i${axis}, s${c}_${axis})`));
      return `let p${c} = (${[`o${c}`, ...terms].join(" + ")}) | 0;`;
    }),
    ...printInnermost(loop),
    "}",
  ];
  return `return function loop(buffers, parameters) {\n${lines.join("\n")}\n}`;
}

const compiled = remembering<CompiledLoop>();

export const compileLoop = (source: string): CompiledLoop =>
  compiled(source, () => new Function(...Object.keys(GLOBALS), source)(...Object.values(GLOBALS)));
