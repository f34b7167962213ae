// Builds and controls the stand-in for the CUDA driver, NVRTC and cuBLAS. The benchmarks use it too.

import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import koffi from "koffi";
// It sets the sizes of koffi's stacks, which the first library to load fixes.
import "../../kernels/native.js";

export const HOST_SOURCE = fileURLToPath(new URL("cuda-host.cpp", import.meta.url.replace("/dist/test/", "/test/")));

/** `cuda-host.cpp` lists the names. */
export interface HostCuda {
  count(name: string): number;
  set(name: string, value: number): void;
  answer(values: Float64Array, count: number): void;
}

export function openHostCuda(folder: string): HostCuda {
  const library = koffi.load(join(folder, "libcuda.so.1"));
  return {
    count: library.func("int hostCount(const char *)"),
    set: library.func("void hostSet(const char *, double)"),
    answer: library.func("void hostAnswer(void *, int)"),
  };
}

export function buildHostCuda(folder: string): HostCuda {
  const driver = join(folder, "libcuda.so.1");
  const flags = ["-std=gnu++17", "-O2", "-ftree-vectorize", "-shared", "-fPIC", `-DFOLDER="${folder}"`];
  execFileSync("c++", [...flags, "-o", driver, HOST_SOURCE, "-ldl"]);
  for (const name of ["libnvrtc.so.13", "libcublas.so.13"]) symlinkSync(driver, join(folder, name));
  return openHostCuda(folder);
}
