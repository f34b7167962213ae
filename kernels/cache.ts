// Where compiled kernels and downloaded models are kept.

import { homedir } from "node:os";
import { join } from "node:path";

export function cacheRoot(): string {
  return process.env.ZONOCERT_CACHE || join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "zonocert");
}

const MOST_REMEMBERED = 8192;

/** A table that makes each value once, and starts again when it is full. */
export function remembering<T>(): (key: string, make: () => T) => T {
  const known = new Map<string, T>();
  return (key, make) => {
    if (known.size >= MOST_REMEMBERED) known.clear();
    if (!known.has(key)) known.set(key, make());
    return known.get(key) as T;
  };
}
