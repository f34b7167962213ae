// Finds shared libraries.

import koffi from "koffi";

export type Library = ReturnType<typeof koffi.load>;

/** C code runs on koffi's own stack, whose default of 2 MiB is too small for NVRTC and threaded BLAS. */
const STACK_BYTES = 16 << 20;

try {
  koffi.config({ ...koffi.config(), sync_stack_size: STACK_BYTES });
} catch {
  // The application has loaded a library through koffi already, which fixes the settings.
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
