// Finds shared libraries.

import { promisify } from "node:util";
import koffi from "koffi";

export type Library = ReturnType<typeof koffi.load>;

export type Foreign = ReturnType<Library["func"]>;

/** C code runs on koffi's own stacks. A compiler recurses deeply, so it gets the largest that koffi allows. */
const STACK_BYTES = 16 << 20;

try {
  koffi.config({ ...koffi.config(), sync_stack_size: STACK_BYTES, async_stack_size: STACK_BYTES });
} catch {
  // The application has loaded a library through koffi already, which fixes the settings.
}

/** Calls `fn` on a worker thread, unless the stacks there are too small for it. */
export async function callOffThread(fn: Foreign, args: readonly unknown[]): Promise<number> {
  return koffi.config().async_stack_size === STACK_BYTES ? promisify(fn.async)(...args) : fn(...args);
}

/** The first of `candidates` that loads and that `accept` can bind, with its name. */
export function loadFirst<T>(
  candidates: readonly string[],
  accept: (library: Library, name: string) => T,
): T | undefined {
  for (const name of candidates) {
    try {
      return accept(koffi.load(name), name);
    } catch {
      // Absent, or without the functions that we call: try the next.
    }
  }
  return undefined;
}
