// Where compiled kernels and downloaded models are kept.

import { homedir } from "node:os";
import { join } from "node:path";

export function cacheRoot(): string {
  return process.env.ZONOCERT_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "zonocert");
}
