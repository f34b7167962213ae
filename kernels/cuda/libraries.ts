// Bindings to the CUDA driver, NVRTC and cuBLAS, for CUDA 12 and 13.
//
// Handles and device addresses are 64-bit integers, and results come back through typed arrays.

import { dirname, join } from "node:path";
import { NoGpuError, UnavailableError } from "../errors.js";
import { callOffThread, type Library, loadFirst } from "../native.js";
import { candidates, wheelFolders } from "./search.js";
import { errorOf, type LibraryName, NOT_READY } from "./status.js";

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
  cuStreamSynchronize: "uint64_t",
  cuEventCreate: "void *, unsigned int",
  cuEventRecord: "uint64_t, uint64_t",
  cuEventQuery: "uint64_t",
  cuEventElapsedTime: "void *, uint64_t, uint64_t",
  cuEventDestroy_v2: "uint64_t",
  cuMemGetInfo_v2: "void *, void *",
  cuMemAlloc_v2: "void *, size_t",
  cuMemFree_v2: "uint64_t",
  cuMemsetD8Async: "uint64_t, uint8_t, size_t, uint64_t",
  cuMemcpyHtoDAsync_v2: "uint64_t, void *, size_t, uint64_t",
  cuMemcpyDtoHAsync_v2: "void *, uint64_t, size_t, uint64_t",
  cuModuleLoadData: "void *, void *",
  cuModuleUnload: "uint64_t",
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
  nvrtcGetNumSupportedArchs: "void *",
  nvrtcGetSupportedArchs: "void *",
  nvrtcCreateProgram: "void *, const char *, const char *, int, void *, void *",
  nvrtcCompileProgram: "uint64_t, int, const char **",
  nvrtcGetProgramLogSize: "uint64_t, void *",
  nvrtcGetProgramLog: "uint64_t, void *",
  nvrtcGetCUBINSize: "uint64_t, void *",
  nvrtcGetCUBIN: "uint64_t, void *",
  nvrtcGetPTXSize: "uint64_t, void *",
  nvrtcGetPTX: "uint64_t, void *",
  nvrtcDestroyProgram: "void *",
};

const gemmOf = (matrix: string): string =>
  `uint64_t, int, int, int, int, int, void *, ${matrix}, ${matrix}, void *, ${matrix}, int`;
const [STRIDED, TABLED] = ["uint64_t, int, int64_t", "uint64_t, int"].map(gemmOf);
const CUBLAS = {
  cublasCreate_v2: "void *",
  cublasSetStream_v2: "uint64_t, uint64_t",
  cublasSetWorkspace_v2: "uint64_t, uint64_t, size_t",
  cublasDgemmStridedBatched: STRIDED,
  cublasSgemmStridedBatched: STRIDED,
  cublasDgemmBatched: TABLED,
  cublasSgemmBatched: TABLED,
};

/** It throws on a failure, and otherwise returns its status. */
interface Checked {
  (...args: unknown[]): number;
  offThread(...args: unknown[]): Promise<number>;
}

type Bound<Signatures> = Record<keyof Signatures, Checked>;
export type Driver = Bound<typeof DRIVER>;
export type Nvrtc = Bound<typeof NVRTC>;
export type Cublas = Bound<typeof CUBLAS>;

function bind<Signatures extends Record<string, string>>(
  kind: LibraryName,
  signatures: Signatures,
  library: Library,
): Bound<Signatures> {
  const calls = Object.fromEntries(
    Object.entries(signatures).map(([name, args]) => [name, library.func(`int ${name}(${args})`)]),
  );
  const check = (name: string, status: number): number => {
    if (status === 0 || (name === "cuEventQuery" && status === NOT_READY)) return status;
    const text = [null];
    calls.cuGetErrorName?.(status, text);
    throw errorOf(kind, name, status, text[0] ?? `status ${status}`);
  };
  const checked = Object.entries(calls).map(([name, call]) => {
    const offThread = async (...args: unknown[]): Promise<number> => check(name, await callOffThread(call, args));
    return [name, Object.assign((...args: unknown[]) => check(name, call(...args)), { offThread })];
  });
  return Object.fromEntries(checked) as Bound<Signatures>;
}

export function loadDriver(searchPath: string): Driver {
  let isPresent = false;
  const driver = loadFirst(candidates(["libcuda.so.1"], searchPath), (library) => {
    isPresent = true;
    return bind("driver", DRIVER, library);
  });
  if (driver) return driver;
  if (isPresent) throw new UnavailableError("the NVIDIA driver is too old for CUDA 12");
  throw new NoGpuError(
    "the NVIDIA driver (libcuda.so.1) was not found; the cuda backend needs Linux, an NVIDIA GPU and its driver",
  );
}

/** A driver runs the toolkit of its own major version, and older ones. */
function loadToolkit<T>(
  stem: string,
  searchPath: string,
  driverMajor: number,
  accept: (library: Library, path: string) => T,
): T {
  const files = [13, 12].filter((major) => major <= Math.max(driverMajor, 12)).map((major) => `${stem}.so.${major}`);
  const found = loadFirst(candidates(files, searchPath, wheelFolders()), accept);
  if (found) return found;
  throw new UnavailableError(
    `${files.join(" or ")} was not found, or does not load; install it with pip or the CUDA toolkit, or name its folder in ZONOCERT_CUDA_PATH`,
  );
}

export function versionOf(nvrtc: Nvrtc): [major: number, minor: number] {
  const [major, minor] = [new Int32Array(1), new Int32Array(1)];
  nvrtc.nvrtcVersion(major, minor);
  return [major[0], minor[0]];
}

/** koffi unloads a library that nothing refers to. */
const builtins: Library[] = [];

export const loadNvrtc = (searchPath: string, driverMajor: number): Nvrtc =>
  loadToolkit("libnvrtc", searchPath, driverMajor, (library, path) => {
    const nvrtc = bind("nvrtc", NVRTC, library);
    // NVRTC opens this file by its bare name, and pip's build of 13.0 does not look beside itself.
    const beside = join(dirname(path), `libnvrtc-builtins.so.${versionOf(nvrtc).join(".")}`);
    loadFirst([beside], (own) => builtins.push(own));
    return nvrtc;
  });

export const loadCublas = (searchPath: string, driverMajor: number): Cublas =>
  loadToolkit("libcublas", searchPath, driverMajor, (library) => bind("cublas", CUBLAS, library));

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
