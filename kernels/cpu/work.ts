// A launch as plain data, cut into parts that any thread can run.

import { batchOffsets, type Gemm } from "../gemm.js";
import type { Values } from "../tensor.js";
import type { Multiplier } from "./blas.js";
import { compileLoop } from "./print.js";

/** For a loop, each part is its parameters. */
export type Work =
  | { readonly source: string; readonly narrow: readonly boolean[]; readonly parts: readonly (readonly number[])[] }
  | { readonly parts: readonly Gemm[] };

export type Runner = (part: number, operands: readonly Float64Array[]) => void;

export const asFloat32 = ({ buffer }: Float64Array): Float32Array => new Float32Array(buffer);

export function runnerOf(work: Work, { multiply }: Multiplier): Runner {
  if ("source" in work) {
    const [run, parts] = [compileLoop(work.source), work.parts.map((own) => Int32Array.from(own))];
    const typed = (operands: readonly Float64Array[]): Values[] =>
      operands.map((values, i) => (work.narrow[i] ? asFloat32(values) : values));
    return work.narrow.includes(true)
      ? (part, operands) => run(typed(operands), parts[part])
      : (part, operands) => run(operands, parts[part]);
  }
  const offsets = work.parts.map(({ matrices, batch }) => batchOffsets(matrices, batch));
  return (part, operands) => {
    const gemm = work.parts[part];
    const typed = gemm.isNarrow ? operands.map(asFloat32) : operands;
    for (const own of offsets[part]) multiply(gemm, typed, own);
  };
}
