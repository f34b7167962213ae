// What a backend can run short of.

/** The device cannot hold what was asked of it. */
export class OutOfMemoryError extends Error {
  override name = "OutOfMemoryError";
}

/** A backend cannot start on this machine. The message says what is missing. */
export class UnavailableError extends Error {
  override name = "UnavailableError";
}

/** The machine has no NVIDIA driver, or no GPU that this process may see. Nothing is wrong with it. */
export class NoGpuError extends UnavailableError {}
