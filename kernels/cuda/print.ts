// Prints a loop as a CUDA C kernel.

import { createHash } from "node:crypto";
import { cursorParameter, type Loop, parametersOf, printOperand, printStatement } from "../loop.js";
import { REDUCTIONS } from "../primitives.js";
import { range, sizeOf } from "../shape.js";

const WARP = 32;

export interface CudaKernel {
  /** A hash of the source, so equal loops share one compiled kernel. */
  readonly name: string;
  /** It takes one struct: the buffers' addresses, then the loop's parameters. */
  readonly source: string;
  readonly threads: number;
}

/** A warp shares one output when the reduced axis is the contiguous one, or when outputs are too few to fill the GPU. */
function lanesOf(loop: Loop, outputs: number): number {
  const length = sizeOf(loop.extents) / outputs;
  return length >= WARP / 2 && (loop.reduced.at(-1) || outputs < 4096) ? WARP : 1;
}

/** Declares the counters of `axes` from their flat index. */
function counters(axes: readonly number[], flat: string): string[] {
  if (axes.length === 0) return [];
  const inner = axes.slice(1).reverse();
  return [
    `unsigned ${flat}Left = ${flat};`,
    ...inner.map(
      (axis) => `const int i${axis} = ${flat}Left % (unsigned)a.n[${axis}]; ${flat}Left /= (unsigned)a.n[${axis}];`,
    ),
    `const int i${axes[0]} = ${flat}Left;`,
  ];
}

export function printKernel(loop: Loop): CudaKernel {
  const { extents, reduced, cursors, accumulators } = loop;
  const [kept, folded] = [false, true].map((flag) => range(extents.length).filter((axis) => reduced[axis] === flag));
  const count = (axes: number[]): string => ["1u", ...axes.map((axis) => `a.n[${axis}]`)].join(" * ");
  const outputs = sizeOf(kept.map((axis) => extents[axis]));
  const lanes = lanesOf(loop, outputs);
  const positions = cursors.map(({ strides }, c) => {
    const at = cursorParameter(loop, c);
    const terms = range(extents.length).flatMap((axis) =>
      strides[axis] === 0 ? [] : `i${axis} * a.n[${at + 1 + axis}]`,
    );
    return `const int p${c} = ${[`a.n[${at}]`, ...terms].join(" + ")};`;
  });
  const fold = (value: (i: number) => string): string[] =>
    accumulators.map(
      ({ op }, i) => `{ const double next = ${value(i)}; total${i} = ${REDUCTIONS[op].combine(`total${i}`, "next")}; }`,
    );

  const body = [
    "const unsigned long long thread = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;",
    `if (thread / ${lanes} >= ${count(kept)}) return;`,
    `const unsigned output = thread / ${lanes}, lane = thread % ${lanes};`,
    ...loop.narrow.map((isNarrow, i) => `auto *__restrict__ b${i} = (${isNarrow ? "float" : "double"} *)a.b[${i}];`),
    ...counters(kept, "output"),
    ...accumulators.map(({ op }, i) => `double total${i} = ${printOperand(REDUCTIONS[op].start)};`),
    `for (unsigned term = lane; term < ${count(folded)}; term += ${lanes}) {`,
    ...counters(folded, "term"),
    ...positions,
    ...loop.statements.map((statement) => printStatement(statement, "const double", (value) => `(int)${value}`)),
    ...fold((i) => printOperand(accumulators[i].value)),
    "}",
    ...(lanes === 1
      ? []
      : [
          `for (int gap = ${WARP / 2}; gap > 0; gap /= 2) {`,
          ...fold((i) => `__shfl_down_sync(0xffffffffu, total${i}, gap)`),
          "}",
        ]),
    ...accumulators.map(
      ({ buffer, cursor }, i) =>
        `if (lane == 0) b${buffer}[a.n[${cursorParameter(loop, cursor)}] + output] = total${i};`,
    ),
  ].join("\n");
  const fields = `void *b[${loop.narrow.length}]; int n[${parametersOf(loop).length}];`;
  const name = `k${createHash("sha256")
    .update(fields + body)
    .digest("hex")
    .slice(0, 24)}`;
  const source = `struct ${name}_args { ${fields} };\nextern "C" __global__ void ${name}(const ${name}_args a) {\n${body}\n}\n`;
  return { name, source, threads: outputs * lanes };
}
