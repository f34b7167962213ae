// Which backends work on this machine, and how to get the others.

import { openBackend } from "../kernels/backends.js";
import { CpuDevice } from "../kernels/cpu/device.js";
import type { BackendName, Device } from "../kernels/device.js";
import { einsum } from "../kernels/einsum.js";
import { compile } from "../kernels/plan.js";
import { Program } from "../kernels/program.js";
import { finish } from "../kernels/task.js";
import { Tensor } from "../kernels/tensor.js";
import { messageOf } from "./errors.js";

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
}

const GET_CUDA =
  "It needs Linux, an NVIDIA GPU with its driver, and NVRTC and cuBLAS from CUDA 12 or 13 (see docs/backends.md).";
const GET_BLAS =
  "OpenBLAS makes it several times faster: apt-get install libopenblas0, or set ZONOCERT_BLAS to the library's path.";

/** A product, a loop and a reduction, run plainly and then replayed. The answer needs more digits than float32 has. */
async function selfTest(device: Device): Promise<void> {
  const [size, entry] = [16, 1 + 2 ** -30];
  const x = Tensor.input("x", [size, size]);
  const program = new Program(
    finish(compile({ y: einsum("ij,jk->ik", x, Tensor.eye(size)).mul(2).sum(0, 1) })),
    device,
  );
  try {
    for (const scale of [1, 2]) {
      const { y } = await program.run({ x: new Float64Array(size * size).fill(scale * entry) });
      if (y[0] !== 2 * size * size * scale * entry) throw new Error(`its self-test gave the wrong answer, ${y[0]}`);
    }
  } finally {
    program.dispose();
  }
}

async function examine(name: BackendName, index?: number): Promise<BackendReport> {
  try {
    const device = openBackend(name, index);
    await selfTest(device);
    return {
      name,
      available: true,
      detail: device.description,
      advice: device instanceof CpuDevice && !device.hasBlas ? GET_BLAS : undefined,
    };
  } catch (error) {
    return { name, available: false, detail: messageOf(error), advice: name === "cuda" ? GET_CUDA : undefined };
  }
}

export async function doctor({ device }: { readonly device?: number } = {}): Promise<Diagnosis> {
  const backends = [await examine("cuda", device), await examine("cpu")];
  return { node: process.version, backends, auto: backends.find(({ available }) => available)?.name };
}
