// Makes of a plan one that runs it on several sets of inputs, in about as many launches as one set takes.
//
// Every tensor but the constants gets a new first axis, so each set's values lie one after another in its buffer.

import { repeatGemm } from "./gemm.js";
import { type Cursor, coalesce, type Loop, type Statement } from "./loop.js";
import type { Buffer, Plan, Step } from "./plan.js";
import { range } from "./shape.js";

/** Sets that wrote to one state would overwrite each other. */
export const isStackable = ({ steps, buffers }: Plan): boolean =>
  steps.every(({ writes }) => writes.every((buffer) => !buffers[buffer].values));

/** `spans` has each buffer's distance between two sets. `startsOf` adds a buffer that lists its multiples, and gives its place. */
function repeatLoop(loop: Loop, copies: number, spans: readonly number[], startsOf: (span: number) => number): Loop {
  const cursors: Cursor[] = [];
  const known = new Map<string, number>();
  const cursorOf = ({ offset, strides }: Cursor, span: number): number => {
    const key = `${offset} ${span} ${strides}`;
    if (!known.has(key)) known.set(key, cursors.push({ offset, strides: [span, ...strides] }) - 1);
    return known.get(key) as number;
  };
  const moved = <T extends { buffer: number; cursor: number }>(access: T): T => ({
    ...access,
    cursor: cursorOf(loop.cursors[access.cursor], spans[access.buffer]),
  });
  const narrow = [...loop.narrow];
  const statements = loop.statements.flatMap((statement): Statement[] => {
    if (statement.kind === "load" || statement.kind === "store") return [moved(statement)];
    if (statement.kind !== "gather" || spans[statement.buffer] === 0) return [statement];
    const [start, position] = [`${statement.name}Start`, `${statement.name}At`];
    const cursor = cursorOf({ offset: 0, strides: loop.extents.map(() => 0) }, 1);
    narrow.push(false);
    return [
      { kind: "load", name: start, buffer: startsOf(spans[statement.buffer]), cursor },
      { kind: "map", name: position, op: "add", args: [start, ...statement.args] },
      { ...statement, args: [position] },
    ];
  });
  const accumulators = loop.accumulators.map(moved);
  const nest = coalesce({ extents: [copies, ...loop.extents], reduced: [false, ...loop.reduced], cursors });
  return { ...nest, statements, accumulators, narrow, work: loop.work * copies };
}

/** Its inputs and outputs are those of `copies` runs of `plan`, end to end. */
export function stack<Output extends string>(plan: Plan<Output>, copies: number): Plan<Output> {
  const buffers = plan.buffers.map((own): Buffer => (own.values ? own : { ...own, size: own.size * copies }));
  const steps = plan.steps.map((step): Step => {
    const spans = step.buffers.map((buffer, i) => (plan.buffers[buffer].values ? 0 : step.sizes[i]));
    const [used, sizes] = [[...step.buffers], step.sizes.map((size, i) => spans[i] * copies || size)];
    if (step.kind === "gemm") return { ...step, sizes, gemm: repeatGemm(step.gemm, copies, spans) };
    const loop = repeatLoop(step.loop, copies, spans, (span) => {
      sizes.push(copies);
      return (
        used.push(buffers.push({ size: copies, values: Float64Array.from(range(copies), (i) => i * span) }) - 1) - 1
      );
    });
    return { ...step, loop, sizes, buffers: used };
  });
  const outputs = new Map([...plan.outputs].map(([name, own]) => [name, { ...own, size: own.size * copies }]));
  return { ...plan, steps, buffers, outputs };
}
