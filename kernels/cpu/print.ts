// Prints a loop as a JavaScript function.

import erf from "@stdlib/math-base-special-erf";
import { cursorParameter, type Loop, printNumber } from "../loop.js";
import { REDUCTIONS } from "../primitives.js";
import { range } from "../shape.js";

export type CompiledLoop = (buffers: readonly Float64Array[], parameters: Int32Array) => void;

const FUNCTIONS = { fabs: Math.abs, sqrt: Math.sqrt, exp: Math.exp, log: Math.log, tanh: Math.tanh, erf };

/** Axes stay in storage order. A reduction over the innermost one runs in a register, and any other in memory. */
function printLoop(loop: Loop): string {
  const { extents, reduced, cursors, accumulators } = loop;
  const inner = extents.length - 1;
  const lines = range(loop.buffers).map((i) => `const b${i} = buffers[${i}];`);
  for (const axis of range(extents.length)) lines.push(`const n${axis} = parameters[${axis}];`);
  cursors.forEach(({ strides }, c) => {
    const at = cursorParameter(loop, c);
    lines.push(`const o${c} = parameters[${at}];`);
    for (const axis of range(extents.length))
      if (strides[axis] !== 0) lines.push(`const s${c}_${axis} = parameters[${at + 1 + axis}];`);
  });
  const outputs = ["1", ...range(extents.length).flatMap((axis) => (reduced[axis] ? [] : `n${axis}`))].join(" * ");
  for (const { op, buffer } of accumulators)
    lines.push(`b${buffer}.fill(${printNumber(REDUCTIONS[op].start)}, 0, ${outputs});`);

  for (const axis of range(inner)) lines.push(`for (let i${axis} = 0; i${axis} < n${axis}; i${axis}++) {`);
  const steps = ["i++"];
  cursors.forEach(({ strides }, c) => {
    const terms = range(inner).flatMap((axis) => (strides[axis] === 0 ? [] : `Math.imul(i${axis}, s${c}_${axis})`));
    lines.push(`let p${c} = (${[`o${c}`, ...terms].join(" + ")}) | 0;`);
    if (strides[inner] !== 0) steps.push(`p${c} = (p${c} + ${strides[inner] === 1 ? 1 : `s${c}_${inner}`}) | 0`);
  });
  const cells = accumulators.map(({ buffer, cursor }) => `b${buffer}[p${cursor}]`);
  const totals = reduced[inner] ? cells.map((_, i) => `total${i}`) : cells;
  if (reduced[inner]) lines.push(...cells.map((cell, i) => `let ${totals[i]} = ${cell};`));
  lines.push(`for (let i = 0; i < n${inner}; ${steps.join(", ")}) {`);
  lines.push(loop.body.replaceAll("REAL ", "const ").replace(/INDEX\((.*)\)\]/g, "$1 | 0]"));
  lines.push(
    ...accumulators.map(({ op, value }, i) => `${totals[i]} = ${REDUCTIONS[op].combine(totals[i], value)};`),
    "}",
  );
  if (reduced[inner]) lines.push(...cells.map((cell, i) => `${cell} = ${totals[i]};`));
  return `return function loop(buffers, parameters) {\n${lines.join("\n")}\n${"}".repeat(inner + 1)}`;
}

const compiled = new Map<string, CompiledLoop>();

export function compileLoop(loop: Loop): CompiledLoop {
  const source = printLoop(loop);
  if (!compiled.has(source))
    compiled.set(source, new Function(...Object.keys(FUNCTIONS), source)(...Object.values(FUNCTIONS)));
  return compiled.get(source) as CompiledLoop;
}
