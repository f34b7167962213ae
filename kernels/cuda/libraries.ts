// Bindings to the CUDA driver, NVRTC and cuBLAS, for CUDA 12 and 13.
//
// Handles and device addresses are 64-bit integers, and results come back through typed arrays.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { OutOfMemoryError, UnavailableError } from "../errors.js";
import { callOffThread, loadFirst } from "../native.js";

const DRIVER = {
  cuGetErrorName: "int, _Out_ const char **",
  cuInit: "unsigned int",
  cuDriverGetVersion: "void *",
  cuDeviceGetCount: "void *",
  cuDeviceGet: "void *, int",
  cuDeviceGetName: "void *, int, int",
  cuDeviceGetAttribute: "void *, int, int",
  cuDevicePrimaryCtxRetain: "void *, int",
  cuCtxSetCurrent: "uint64_t",
  cuStreamCreate: "void *, unsigned int",
  cuStreamQuery: "uint64_t",
  cuStreamSynchronize: "uint64_t",
  cuMemGetInfo_v2: "void *, void *",
  cuMemAlloc_v2: "void *, size_t",
  cuMemFree_v2: "uint64_t",
  cuMemcpyHtoDAsync_v2: "uint64_t, void *, size_t, uint64_t",
  cuMemcpyDtoHAsync_v2: "void *, uint64_t, size_t, uint64_t",
  cuModuleLoadData: "void *, void *",
  cuModuleGetFunction: "void *, uint64_t, const char *",
  cuLaunchKernel: `uint64_t, ${"unsigned int, ".repeat(7)}uint64_t, void *, void *`,
  cuStreamBeginCapture_v2: "uint64_t, int",
  cuStreamEndCapture: "uint64_t, void *",
  cuGraphInstantiateWithFlags: "void *, uint64_t, uint64_t",
  cuGraphLaunch: "uint64_t, uint64_t",
  cuGraphExecDestroy: "uint64_t",
  cuGraphDestroy: "uint64_t",
};

const NVRTC = {
  nvrtcVersion: "void *, void *",
  nvrtcCreateProgram: "void *, const char *, const char *, int, void *, void *",
  nvrtcCompileProgram: "uint64_t, int, const char **",
  nvrtcGetProgramLogSize: "uint64_t, void *",
  nvrtcGetProgramLog: "uint64_t, void *",
  nvrtcGetCUBINSize: "uint64_t, void *",
  nvrtcGetCUBIN: "uint64_t, void *",
  nvrtcDestroyProgram: "void *",
};

const MATRIX = "uint64_t, int, int64_t";
const GEMM = `uint64_t, int, int, int, int, int, void *, ${MATRIX}, ${MATRIX}, void *, ${MATRIX}, int`;
const CUBLAS = {
  cublasCreate_v2: "void *",
  cublasSetStream_v2: "uint64_t, uint64_t",
  cublasSetWorkspace_v2: "uint64_t, uint64_t, size_t",
  cublasDgemmStridedBatched: GEMM,
  cublasSgemmStridedBatched: GEMM,
};

/** The driver, NVRTC or cuBLAS reported a failure. */
export class CudaError extends Error {
  override name = "CudaError";
}

/** It throws on a failure, and otherwise returns its status. */
interface Checked {
  (...args: unknown[]): number;
  offThread(...args: unknown[]): Promise<number>;
}

type Bound<Signatures> = Record<keyof Signatures, Checked>;
export type Driver = Bound<typeof DRIVER>;
export type Nvrtc = Bound<typeof NVRTC>;
export type Cublas = Bound<typeof CUBLAS>;

export const NOT_READY = 600;
const OUT_OF_MEMORY = 2;

/** The folders in `ZONOCERT_CUDA_PATH`, then the system's search path, then the toolkit's usual homes. */
function candidates(files: readonly string[], searchPath: string): string[] {
  const inFolders = (folders: string[]): string[] =>
    folders.flatMap((folder) => files.map((file) => join(folder, file))).filter((path) => existsSync(path));
  const { CUDA_HOME, CUDA_PATH, CONDA_PREFIX } = process.env;
  const homes = [CUDA_HOME, CUDA_PATH, CONDA_PREFIX, "/usr/local/cuda"].flatMap((home) =>
    home ? [join(home, "lib64"), join(home, "lib")] : [],
  );
  return [...inFolders(searchPath.split(delimiter).filter(Boolean)), ...files, ...inFolders(homes)];
}

function bind<Signatures extends Record<string, string>>(
  signatures: Signatures,
  paths: readonly string[],
  missing: string,
): Bound<Signatures> {
  const bound = loadFirst(paths, (library) => {
    const calls = Object.fromEntries(
      Object.entries(signatures).map(([name, args]) => [name, library.func(`int ${name}(${args})`)]),
    );
    const check = (name: string, status: number): number => {
      if (status === 0 || (name === "cuStreamQuery" && status === NOT_READY)) return status;
      if (name === "cuMemAlloc_v2" && status === OUT_OF_MEMORY) throw new OutOfMemoryError("the GPU is out of memory");
      const text = [null];
      calls.cuGetErrorName?.(status, text);
      throw new CudaError(`${name} failed with ${text[0] ?? `status ${status}`}`);
    };
    const checked = Object.entries(calls).map(([name, call]) => {
      const offThread = async (...args: unknown[]): Promise<number> => check(name, await callOffThread(call, args));
      return [name, Object.assign((...args: unknown[]) => check(name, call(...args)), { offThread })];
    });
    return Object.fromEntries(checked) as Bound<Signatures>;
  });
  if (!bound) throw new UnavailableError(missing);
  return bound;
}

export function loadDriver(searchPath: string): Driver {
  const missing =
    "the NVIDIA driver (libcuda.so.1) was not found; the cuda backend needs Linux, an NVIDIA GPU and its driver";
  return bind(DRIVER, candidates(["libcuda.so.1"], searchPath), missing);
}

/** A driver runs the toolkit of its own major version, and older ones. */
function loadToolkit<Signatures extends Record<string, string>>(
  signatures: Signatures,
  stem: string,
  searchPath: string,
  driverMajor: number,
): Bound<Signatures> {
  const files = [13, 12].filter((major) => major <= Math.max(driverMajor, 12)).map((major) => `${stem}.so.${major}`);
  const missing = `${files.join(" or ")} was not found; install the CUDA toolkit, or name the library's folder in ZONOCERT_CUDA_PATH`;
  return bind(signatures, candidates(files, searchPath), missing);
}

export const loadNvrtc = (searchPath: string, driverMajor: number): Nvrtc =>
  loadToolkit(NVRTC, "libnvrtc", searchPath, driverMajor);

export const loadCublas = (searchPath: string, driverMajor: number): Cublas =>
  loadToolkit(CUBLAS, "libcublas", searchPath, driverMajor);

/** What `call` writes to a 64-bit result. */
export function result64(call: (out: BigUint64Array) => unknown): bigint {
  const out = new BigUint64Array(1);
  call(out);
  return out[0];
}

export function result32(call: (out: Int32Array) => unknown): number {
  const out = new Int32Array(1);
  call(out);
  return out[0];
}

/** The C string that `call` writes into `size` bytes. */
export function resultText(size: number, call: (out: Buffer) => unknown): string {
  const out = Buffer.alloc(size + 1);
  call(out);
  return out.toString("utf8", 0, out.indexOf(0));
}
