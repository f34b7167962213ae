// GEMM from the system's OpenBLAS or Accelerate, or else the built-in one.

import { UnavailableError } from "../errors.js";
import type { Gemm } from "../gemm.js";
import { type Library, loadFirst } from "../native.js";
import type { Values } from "../tensor.js";
import { builtinGemm } from "./builtin.js";

/** Computes one matrix of a batch: the one whose operands start at `offsets`. */
export type Multiply = (gemm: Gemm, operands: readonly Values[], offsets: readonly number[]) => void;

export interface Multiplier {
  readonly name: string;
  /** Its rough rate on one core, in floating-point operations a second. */
  readonly flops: number;
  readonly multiply: Multiply;
  /** Runs `work`, in which each of several threads may multiply on its own. Without it, the library does the threading. */
  readonly concurrently?: (work: () => void) => void;
}

const SYSTEM_LIBRARIES: Partial<Record<NodeJS.Platform, string[]>> = {
  linux: ["libopenblas.so.0", "libopenblas.so"],
  darwin: ["/System/Library/Frameworks/Accelerate.framework/Accelerate"],
  win32: ["libopenblas.dll", "openblas.dll"],
};

const [ROW_MAJOR, PLAIN, TRANSPOSED] = [101, 111, 112];

/** Of OpenBLAS's builds, this is the one that is sure to lock its buffers. */
const POSIX_THREADS = 1;

/** OpenBLAS's own threads would compete with ours. Their number is the whole process's setting, so it is put back. */
function concurrencyOf(library: Library): Multiplier["concurrently"] {
  try {
    if (library.func("int openblas_get_parallel()")() !== POSIX_THREADS) return undefined;
  } catch {
    return undefined;
  }
  const get = library.func("int openblas_get_num_threads()");
  const set = library.func("void openblas_set_num_threads(int)");
  return (work) => {
    const threads = get();
    set(1);
    try {
      work();
    } finally {
      set(threads);
    }
  };
}

function bind(library: Library, name: string): Multiplier {
  const [wide, narrow] = Object.entries({ d: "double", s: "float" }).map(([letter, real]) => {
    const operands = `${real}, void *, int, void *, int, ${real}, void *, int`;
    return {
      gemm: library.func(`void cblas_${letter}gemm(int, int, int, int, int, int, ${operands})`),
      gemv: library.func(`void cblas_${letter}gemv(int, int, int, int, ${operands})`),
    };
  });
  const multiply: Multiply = ({ m, n, k, matrices: [a, b, c], isNarrow }, operands, offsets) => {
    const [left, right, result] = operands.map((values, i) => values.subarray(offsets[i]));
    const { gemm, gemv } = isNarrow ? narrow : wide;
    const op = (isTransposed: boolean): number => (isTransposed ? TRANSPOSED : PLAIN);
    if (m > 1)
      gemm(
        ROW_MAJOR,
        op(a.transposed),
        op(b.transposed),
        m,
        n,
        k,
        1,
        left,
        a.leading,
        right,
        b.leading,
        0,
        result,
        c.leading,
      );
    else {
      // GEMM would copy the whole matrix first. Some versions of GEMV scale the old result by 0, which keeps a NaN.
      const [rows, columns] = b.transposed ? [n, k] : [k, n];
      result.fill(0, 0, n);
      gemv(
        ROW_MAJOR,
        op(!b.transposed),
        rows,
        columns,
        1,
        right,
        b.leading,
        left,
        a.transposed ? a.leading : 1,
        1,
        result,
        1,
      );
    }
  };
  return { name: name.split("/").at(-1) as string, flops: 3.5e10, multiply, concurrently: concurrencyOf(library) };
}

/** `choice` is `none`, nothing for the system's library, or the path of one with CBLAS's interface and 32-bit integers. */
export function chooseMultiplier(choice: string | undefined): Multiplier {
  if (choice === "none") return builtinGemm;
  const blas = loadFirst(choice ? [choice] : (SYSTEM_LIBRARIES[process.platform] ?? []), bind);
  if (choice && !blas) throw new UnavailableError(`ZONOCERT_BLAS is ${choice}, which is not a CBLAS library`);
  return blas ?? builtinGemm;
}
