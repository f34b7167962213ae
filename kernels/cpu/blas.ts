// GEMM from the system's OpenBLAS or Accelerate.

import type { Gemm } from "../gemm.js";
import { type Library, loadFirst } from "../native.js";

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

const [ROW_MAJOR, PLAIN, TRANSPOSED, UPPER] = [101, 111, 112, 121];

/** On a smaller product, moving the matrices between cores' caches costs more than a second core saves. */
const THREADED_FLOPS = 5e6;

/** Runs a product on one OpenBLAS thread. The setting is the whole process's, so it is put back. */
function singleThreader(library: Library): (product: () => void) => void {
  try {
    const get = library.func("int openblas_get_num_threads()");
    const set = library.func("void openblas_set_num_threads(int)");
    return (product) => {
      const threads = get();
      set(1);
      product();
      set(threads);
    };
  } catch {
    // Other libraries decide for themselves.
    return (product) => product();
  }
}

function mirrorUpper(matrix: Float64Array, size: number, leading: number): void {
  for (let i = 1; i < size; i++)
    for (let j = 0, row = i * leading; j < i; j++) matrix[row + j] = matrix[j * leading + i];
}

/** Loads `path`, or else the system's library. Either must have CBLAS's interface with 32-bit integers. */
export function loadBlas(path?: string): Multiplier | undefined {
  return loadFirst(path ? [path] : (SYSTEM_LIBRARIES[process.platform] ?? []), (library, name) => {
    const dgemm = library.func(
      "void cblas_dgemm(int, int, int, int, int, int, double, void *, int, void *, int, double, void *, int)",
    );
    const dsyrk = library.func("void cblas_dsyrk(int, int, int, int, int, double, void *, int, double, void *, int)");
    const onOneThread = singleThreader(library);
    const compute: Multiply = ({ m, n, k, matrices: [a, b, c] }, operands, offsets) => {
      const [left, right, result] = operands.map((values, i) => values.subarray(offsets[i]));
      const [opA, opB] = [a, b].map(({ transposed }) => (transposed ? TRANSPOSED : PLAIN));
      // A matrix times its own transpose takes half the work.
      if (
        operands[0] === operands[1] &&
        offsets[0] === offsets[1] &&
        a.leading === b.leading &&
        opA !== opB &&
        m === n
      ) {
        dsyrk(ROW_MAJOR, UPPER, opA, n, k, 1, left, a.leading, 0, result, c.leading);
        mirrorUpper(result, n, c.leading);
      } else dgemm(ROW_MAJOR, opA, opB, m, n, k, 1, left, a.leading, right, b.leading, 0, result, c.leading);
    };
    const multiply: Multiply = (gemm, operands, offsets) => {
      if (2 * gemm.m * gemm.n * gemm.k < THREADED_FLOPS) onOneThread(() => compute(gemm, operands, offsets));
      else compute(gemm, operands, offsets);
    };
    return { name: name.split("/").at(-1) as string, flops: 5e10, multiply };
  });
}
