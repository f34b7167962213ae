// What the CUDA tests can use on this machine. In CI, a missing tool is a failure and not a skip.

import { spawnSync } from "node:child_process";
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
