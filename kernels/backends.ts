// Opens backends by name, once a process.

import { CpuDevice } from "./cpu/device.js";
import { CudaDevice } from "./cuda/device.js";
import { CudaError } from "./cuda/libraries.js";
import type { BackendName, Device } from "./device.js";
import { OutOfMemoryError, UnavailableError } from "./errors.js";
import { TensorflowDevice } from "./tensorflow/device.js";

const opened = new Map<string, Device>();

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
      device = openBackend("cpu");
    }
  }
  opened.set(key, device);
  return device;
}
