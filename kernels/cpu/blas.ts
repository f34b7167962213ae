// GEMM from the system's OpenBLAS or Accelerate, or else the built-in one.

import { existsSync, readFileSync } from "node:fs";
import { UnavailableError } from "../errors.js";
import type { Gemm } from "../gemm.js";
import { type Library, loadFirst } from "../native.js";
import type { Values } from "../tensor.js";
import type { Workspace } from "./arena.js";
import { multipliesRightly } from "./verify.js";
import { vectorGemm } from "./wasm/gemm.js";

/** Computes one matrix of a batch: the one whose operands start at `offsets`. */
export type Multiply = (gemm: Gemm, operands: readonly Values[], offsets: readonly number[]) => void;

export interface Multiplier {
  readonly name: string;
  /** The file that it was loaded from. The built-in one has none. */
  readonly path?: string;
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

const AVX512_CORES = ["SkylakeX", "Cooperlake", "SapphireRapids"];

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
  const file = name.split("/").at(-1) as string;
  const core = coreOf(library);
  const concurrently = concurrencyOf(library);
  const flops = AVX512_CORES.includes(`${core}`) ? 6e10 : 3.5e10;
  return { name: core ? `${file} (${core})` : file, path: name, flops, multiply, concurrently };
}

function coreOf(library: Library): string | undefined {
  try {
    return library.func("const char *openblas_get_corename()")();
  } catch {
    return undefined;
  }
}

const CPUINFO = "/proc/cpuinfo";

/** What OpenBLAS's SkylakeX kernels use. Linux lists an instruction set only if programs may use it. */
const SKYLAKE_X = ["avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl", "avx2", "fma", "bmi2"];

/** The kernels to ask OpenBLAS for, given Linux's description of the processor and the user's own setting. */
export function coreTypeFor(cpuinfo: string, setting: string | undefined): string | undefined {
  const flags = /^flags\s*:(.*)$/m.exec(cpuinfo)?.[1].split(" ");
  return setting === undefined && SKYLAKE_X.every((flag) => flags?.includes(flag)) ? "SkylakeX" : undefined;
}

/** OpenBLAS takes slow kernels on a processor that it does not know. It reads the setting once, as it loads. */
function withBestKernels<T>(load: () => T): T {
  const core = coreTypeFor(existsSync(CPUINFO) ? readFileSync(CPUINFO, "latin1") : "", process.env.OPENBLAS_CORETYPE);
  if (!core) return load();
  process.env.OPENBLAS_CORETYPE = core;
  try {
    return load();
  } finally {
    delete process.env.OPENBLAS_CORETYPE;
  }
}

const builtin = (workspace: Workspace, name = "WebAssembly SIMD"): Multiplier => ({
  name,
  flops: 2e10,
  multiply: vectorGemm(workspace),
  concurrently: (work) => work(),
});

/** The multiplier that another thread has chosen, by its `path`. */
export const sameMultiplier = (path: string | undefined, workspace: Workspace): Multiplier =>
  path ? (loadFirst([path], bind) as Multiplier) : builtin(workspace);

/** `choice` is `none`, nothing for the system's library, or the path of one with CBLAS's interface and 32-bit integers. */
export function chooseMultiplier(choice: string | undefined, workspace: Workspace): Multiplier {
  if (choice === "none") return builtin(workspace);
  const blas = withBestKernels(() => loadFirst(choice ? [choice] : (SYSTEM_LIBRARIES[process.platform] ?? []), bind));
  if (choice && !blas) throw new UnavailableError(`ZONOCERT_BLAS is ${choice}, which is not a CBLAS library`);
  if (!blas) return builtin(workspace);
  let isRight = false;
  const check = (): void => {
    isRight = multipliesRightly(blas.multiply);
  };
  if (blas.concurrently) blas.concurrently(check);
  else check();
  return isRight ? blas : builtin(workspace, `WebAssembly SIMD, since ${blas.name} gives wrong products`);
}
