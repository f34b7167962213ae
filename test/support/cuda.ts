// What the CUDA tests can use on this machine. In CI, a missing tool is a failure and not a skip.

import { execFileSync, spawnSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import koffi from "koffi";
import { UnavailableError } from "../../kernels/errors.js";

const isRequired = Boolean(process.env.ZONOCERT_REQUIRE_TOOLS);

export const hasCompiler = isRequired || (process.platform === "linux" && spawnSync("c++", ["--version"]).status === 0);

/** What `open` returns, unless it is unavailable here. */
export function ifAvailable(open, isNeeded = isRequired) {
  try {
    return open();
  } catch (error) {
    if (isNeeded || !(error instanceof UnavailableError)) throw error;
    return undefined;
  }
}

/** Builds the stand-in libraries in `folder`. Returns a reader of their counters. */
export function buildHostCuda(folder) {
  const driver = join(folder, "libcuda.so.1");
  const source = new URL("cuda-host.cpp", import.meta.url).pathname;
  execFileSync("c++", [
    "-std=gnu++17",
    "-O2",
    "-shared",
    "-fPIC",
    `-DFOLDER="${folder}"`,
    "-o",
    driver,
    decodeURIComponent(source),
    "-ldl",
  ]);
  for (const name of ["libnvrtc.so.13", "libcublas.so.13"]) symlinkSync(driver, join(folder, name));
  return koffi.load(driver).func("int hostCount(const char *)");
}
