// Prints a loop as a CUDA C kernel.
//
// NVRTC spends about as long on the shortest kernel as on a typical one, so as many loops as possible share a kernel:
// its source has the statements and the number of axes, and all else comes in its argument.

import { createHash } from "node:crypto";
import { type Loop, printOperand, printStatement } from "../loop.js";
import { REDUCTIONS } from "../primitives.js";
import { range } from "../shape.js";

export const WARP = 32;

/** A block of 1,024 leaves each thread 64 registers, which a longer body could spill. */
const SHORT_BODY = 32;

export interface CudaKernel {
  /** A hash of the source, so equal loops share one compiled kernel. */
  readonly name: string;
  /** It takes one struct: the buffers' addresses, then 32-bit integers. */
  readonly source: string;
}

const outOfLine = (
  fn: string,
): string => `static __device__ __noinline__ double ${fn}Once(double x) { return ${fn}(x); }
#define ${fn}(x) ${fn}Once(x)`;

/** Combines the lanes' totals in lane 0: within each warp, and then, through `parts`, among the warps of a block. */
const acrossLanes = ([op, { combine }]: [string, (typeof REDUCTIONS)["sum"]]): string => `
static __device__ __noinline__ double ${op}OfLanes(double total, unsigned lanes, double *parts) {
  #pragma unroll 1
  for (int gap = lanes == 1 ? 0 : ${WARP / 2}; gap > 0; gap /= 2) {
    const double next = __shfl_down_sync(0xffffffffu, total, gap);
    total = ${combine("total", "next")};
  }
  if (lanes <= ${WARP}) return total;
  if (threadIdx.x % ${WARP} == 0) parts[threadIdx.x / ${WARP}] = total;
  __syncthreads();
  #pragma unroll 1
  for (unsigned warp = 1; threadIdx.x == 0 && warp < lanes / ${WARP}; warp++) {
    const double next = parts[warp];
    total = ${combine("total", "next")};
  }
  return total;
}`;

/** What comes before the kernels of a module. */
export const PRELUDE = [
  ...["sqrt", "exp", "log", "tanh", "erf", "sin", "cos"].map(outOfLine),
  ...Object.entries(REDUCTIONS).map(acrossLanes),
  "",
].join("\n");

export function kernelOf(fields: string, body: string, mostThreads: number): CudaKernel {
  const name = `k${createHash("sha256").update(`${fields}${body}${mostThreads}`).digest("hex").slice(0, 24)}`;
  const head = `extern "C" __global__ void __launch_bounds__(${mostThreads}) ${name}(const ${name}_args a)`;
  return { name, source: `struct ${name}_args { ${fields} };\n${head} {\n${body}\n}\n` };
}

/** The loop's axes in the kernel's order, outermost first. */
export function axesOf({ reduced }: Loop): Record<"kept" | "folded", number[]> {
  const [kept, folded] = [false, true].map((flag) => range(reduced.length).filter((axis) => reduced[axis] === flag));
  return { kept, folded };
}

export const mostThreadsOf = ({ statements, accumulators }: Loop): number =>
  statements.length + accumulators.length <= SHORT_BODY ? 1024 : 256;

/** Where the integers of `gridOf` are: three counts, three for each axis, then each cursor's offset and strides. */
const [OUTPUTS, TERMS, LANE_BITS, FIRST_AXIS] = range(4);

/** Declares the counters of `count` axes from their flat index. It divides as `divisorOf` says. */
function counters(first: number, count: number, flat: string): string[] {
  if (count === 0) return [];
  const lines = [`unsigned i${first + count - 1} = ${flat};`];
  for (let axis = first + count - 1; axis > first; axis--) {
    const [extent, factor, shift] = range(3).map((i) => `a.n[${FIRST_AXIS + 3 * axis + i}]`);
    lines.push(
      `unsigned i${axis - 1} = ((unsigned long long)__umulhi(i${axis}, ${factor}) + i${axis}) >> ${shift};`,
      `i${axis} -= i${axis - 1} * ${extent};`,
    );
  }
  return lines;
}

export function printKernel(loop: Loop): CudaKernel {
  const { cursors, accumulators } = loop;
  const { kept, folded } = axesOf(loop);
  const rank = kept.length + folded.length;
  const mostThreads = mostThreadsOf(loop);
  const offsetOf = (cursor: number): number => FIRST_AXIS + 3 * rank + cursor * (rank + 1);
  const used = new Set(loop.statements.flatMap((statement) => ("cursor" in statement ? statement.cursor : [])));
  const positions = [...used].map((c) => {
    const terms = range(rank).map((axis) => ` + i${axis} * a.n[${offsetOf(c) + 1 + axis}]`);
    return `const int p${c} = a.n[${offsetOf(c)}]${terms.join("")};`;
  });
  const iteration = [
    ...positions,
    ...loop.statements.map((statement) => printStatement(statement, "const double", (value) => `(int)${value}`)),
  ];
  const isPlain = folded.length === 0 && accumulators.length === 0;
  const reduction = (): string[] => [
    `const unsigned lanes = 1u << a.n[${LANE_BITS}], lane = thread & (lanes - 1);`,
    `__shared__ double parts[${Math.max(1, accumulators.length)}][${mostThreads / WARP}];`,
    ...accumulators.map(({ op }, i) => `double total${i} = ${printOperand(REDUCTIONS[op].start)};`),
    "#pragma unroll 1",
    `for (unsigned term = lane; term < a.n[${TERMS}]; term += lanes) {`,
    ...counters(kept.length, folded.length, "term"),
    ...iteration,
    ...accumulators.map(
      ({ op, value }, i) =>
        `{ const double next = ${printOperand(value)}; total${i} = ${REDUCTIONS[op].combine(`total${i}`, "next")}; }`,
    ),
    "}",
    ...accumulators.map(({ op }, i) => `total${i} = ${op}OfLanes(total${i}, lanes, parts[${i}]);`),
    "if (lane > 0) return;",
    ...accumulators.map(({ buffer, cursor }, i) => `b${buffer}[a.n[${offsetOf(cursor)}] + output] = total${i};`),
  ];
  const body = [
    "const unsigned long long thread = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;",
    `const unsigned output = thread${isPlain ? "" : ` >> a.n[${LANE_BITS}]`};`,
    `if (output >= a.n[${OUTPUTS}]) return;`,
    ...loop.narrow.map((isNarrow, i) => `auto *__restrict__ b${i} = (${isNarrow ? "float" : "double"} *)a.b[${i}];`),
    ...counters(0, kept.length, "output"),
    ...(isPlain ? iteration : reduction()),
  ];
  return kernelOf(
    `void *b[${loop.narrow.length}]; unsigned n[${offsetOf(cursors.length)}];`,
    body.join("\n"),
    mostThreads,
  );
}
