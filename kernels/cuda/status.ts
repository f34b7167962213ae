// What the statuses of the driver, NVRTC and cuBLAS mean. The numbers are those of cuda.h, nvrtc.h and cublas_api.h.

import { NoGpuError, OutOfMemoryError } from "../errors.js";

/** The driver, NVRTC or cuBLAS reported a failure. */
export class CudaError extends Error {
  override name = "CudaError";
}

/** The driver now fails every call in this process. */
export class StickyError extends CudaError {}

export const NOT_READY = 600;
const [STUB_LIBRARY, NO_DEVICE] = [34, 100];
const OUT_OF_MEMORY = { driver: 2, nvrtc: 1, cublas: 3 };
/** Faults of a kernel or of the hardware, such as an illegal address or an uncorrectable memory error. */
const STICKY = new Set([214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]);

export type LibraryName = keyof typeof OUT_OF_MEMORY;

/** `text` is the library's name for `status`. */
export function errorOf(library: LibraryName, call: string, status: number, text: string): Error {
  const message = `${call} failed with ${text}`;
  if (status === OUT_OF_MEMORY[library])
    return new OutOfMemoryError(`${library === "nvrtc" ? "the host" : "the GPU"} is out of memory (${call})`);
  if (library !== "driver") return new CudaError(message);
  if (status === NO_DEVICE || status === STUB_LIBRARY) return new NoGpuError(`the driver finds no GPU: ${message}`);
  if (!STICKY.has(status)) return new CudaError(message);
  return new StickyError(`${message}, which CUDA cannot recover from: restart the process to use the GPU again`);
}
