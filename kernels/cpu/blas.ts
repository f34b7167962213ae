// GEMM from the system's OpenBLAS or Accelerate.

import type { Gemm } from "../gemm.js";
import { loadFirst } from "../native.js";

/** Computes one matrix of a batch: the one whose operands start at `offsets`. */
export type Multiply = (gemm: Gemm, operands: readonly Float64Array[], offsets: readonly number[]) => void;

export interface Multiplier {
  readonly name: string;
  /** Its rough rate, in floating-point operations a second. */
  readonly flops: number;
  readonly multiply: Multiply;
}

const SYSTEM_LIBRARIES: Partial<Record<NodeJS.Platform, string[]>> = {
  linux: ["libopenblas.so.0", "libopenblas.so"],
  darwin: ["/System/Library/Frameworks/Accelerate.framework/Accelerate"],
  win32: ["libopenblas.dll", "openblas.dll"],
};

const [ROW_MAJOR, PLAIN, TRANSPOSED] = [101, 111, 112];

/** Loads `path`, or else the system's library. Either must have CBLAS's interface with 32-bit integers. */
export function loadBlas(path?: string): Multiplier | undefined {
  return loadFirst(path ? [path] : (SYSTEM_LIBRARIES[process.platform] ?? []), (library, name) => {
    const dgemm = library.func(
      "void cblas_dgemm(int, int, int, int, int, int, double, void *, int, void *, int, double, void *, int)",
    );
    const multiply: Multiply = ({ m, n, k, matrices: [a, b, c] }, operands, offsets) => {
      const [left, right, result] = operands.map((values, i) => values.subarray(offsets[i]));
      const [opA, opB] = [a, b].map(({ transposed }) => (transposed ? TRANSPOSED : PLAIN));
      dgemm(ROW_MAJOR, opA, opB, m, n, k, 1, left, a.leading, right, b.leading, 0, result, c.leading);
    };
    return { name: name.split("/").at(-1) as string, flops: 5e10, multiply };
  });
}
