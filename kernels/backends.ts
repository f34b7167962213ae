// Opens backends by name, once a process.

import { CpuDevice } from "./cpu/device.js";
import { CudaDevice } from "./cuda/device.js";
import { CudaError } from "./cuda/status.js";
import type { BackendName, Device } from "./device.js";
import { NoGpuError, OutOfMemoryError, UnavailableError } from "./errors.js";
import { TensorflowDevice } from "./tensorflow/device.js";

const opened = new Map<string, Device>();
const fallbacks = new Map<number, string>();

/** Why `auto` did not take this GPU, if it was there and did not start. */
export const fallbackOf = (index = 0): string | undefined => fallbacks.get(index);

function start(name: BackendName, index: number): Device {
  try {
    if (name === "tensorflow" && index > 0)
      throw new UnavailableError("it chooses its own GPU; pick one with CUDA_VISIBLE_DEVICES");
    if (name === "tensorflow") return new TensorflowDevice();
    return name === "cpu" ? new CpuDevice() : new CudaDevice({ device: index });
  } catch (cause) {
    if (!(cause instanceof CudaError || cause instanceof OutOfMemoryError)) throw cause;
    throw new UnavailableError(`no usable GPU: ${cause.message}`, { cause });
  }
}

/** Throws `UnavailableError` if the backend cannot start. `auto` takes cuda where it starts, and cpu otherwise. */
export function openBackend(name: BackendName | "auto", index = 0): Device {
  const key = name === "cpu" ? name : `${name}:${index}`;
  let device = opened.get(key);
  if (device) return device;
  if (name !== "auto") device = start(name, index);
  else {
    try {
      device = openBackend("cuda", index);
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
      if (!(error instanceof NoGpuError)) fallbacks.set(index, error.message);
      device = openBackend("cpu");
    }
  }
  opened.set(key, device);
  return device;
}
