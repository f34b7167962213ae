// Which backends work on this machine, and how to get the others.

import { openBackend } from "../kernels/backends.js";
import { CpuDevice } from "../kernels/cpu/device.js";
import { BACKENDS, type BackendName } from "../kernels/device.js";
import { selfTest } from "../kernels/selftest.js";
import { type BoundComparison, compareWithCpu } from "./comparison.js";
import { messageOf } from "./errors.js";
import { checkOptions, resolveOptions } from "./options.js";
import { expectFields, expectThat } from "./validate.js";

export interface BackendReport {
  readonly name: BackendName;
  readonly available: boolean;
  /** What it runs on, or what is missing. */
  readonly detail: string;
  readonly advice?: string;
}

export interface Diagnosis {
  readonly node: string;
  readonly backends: BackendReport[];
  /** The backend that `auto` takes. */
  readonly auto?: BackendName;
  readonly comparisons?: BoundComparison[];
}

export interface DoctorOptions {
  readonly device?: number;
  /** Also bounds the bundled model on the GPU and on the CPU. It rejects with `InputError` if no GPU works. */
  readonly compare?: boolean;
}

const HOW_TO_GET: Partial<Record<BackendName, string>> = {
  cuda: "It needs Linux, an NVIDIA GPU with its driver, and NVRTC and cuBLAS from CUDA 12 or 13 (see docs/backends.md).",
  tensorflow: "It is optional, and slower than the others (see docs/backends.md).",
};
const GET_BLAS =
  "OpenBLAS makes it two to three times as fast: apt-get install libopenblas0, or set ZONOCERT_BLAS to the library's path.";

async function examine(name: BackendName, index?: number): Promise<BackendReport> {
  try {
    const device = openBackend(name, index);
    await selfTest(device, "float64");
    return {
      name,
      available: true,
      detail: device.description,
      advice: device instanceof CpuDevice && !device.hasBlas ? GET_BLAS : undefined,
    };
  } catch (error) {
    return { name, available: false, detail: messageOf(error), advice: HOW_TO_GET[name] };
  }
}

export async function doctor(options: DoctorOptions = {}): Promise<Diagnosis> {
  expectFields(options, "the argument of doctor()", ["device", "compare"]);
  checkOptions(options);
  const { device, compare = false } = options;
  expectThat(typeof compare === "boolean", "compare", "true or false", compare);
  const backends: BackendReport[] = [];
  for (const name of BACKENDS) backends.push(await examine(name, device));
  const chosen = await resolveOptions({ device }).catch(() => undefined);
  const auto = chosen?.device.name;
  return { node: process.version, backends, auto, ...(compare && { comparisons: await compareWithCpu(device) }) };
}
