// Times a GPU's GEMM on its own clock. The float64 rates of NVIDIA's cards differ by a factor of 100.

import { BYTES_PER_VALUE } from "../device.js";
import { OutOfMemoryError } from "../errors.js";
import { flopsOf, type Gemm } from "../gemm.js";
import { type Driver, result64 } from "./libraries.js";

/** It goes up these until one product takes long enough, so a slow card is not kept waiting. */
const SIZES = [256, 512, 1024, 2048];
const ENOUGH_MILLISECONDS = 2;
/** The first loads cuBLAS's kernel, and any may share the GPU with another process, so the fastest counts. */
const RUNS = 3;
/** Repeated, it is an ordinary number in both precisions. */
const BYTE = 0x3f;

type Multiply = (gemm: Gemm, operands: readonly bigint[]) => void;

function millisecondsOf(driver: Driver, stream: bigint, gemm: Gemm, multiply: Multiply): number {
  const bytes = gemm.m * gemm.n * BYTES_PER_VALUE;
  const memory = result64((out) => driver.cuMemAlloc_v2(out, 2 * bytes));
  const [start, end] = [0, 1].map(() => result64((out) => driver.cuEventCreate(out, 0)));
  try {
    driver.cuMemsetD8Async(memory, BYTE, bytes, stream);
    const elapsed = new Float32Array(1);
    const times = Array.from({ length: RUNS }, () => {
      driver.cuEventRecord(start, stream);
      multiply(gemm, [memory, memory, memory + BigInt(bytes)]);
      driver.cuEventRecord(end, stream);
      driver.cuStreamSynchronize(stream);
      driver.cuEventElapsedTime(elapsed, start, end);
      return elapsed[0];
    });
    return Math.min(...times);
  } finally {
    driver.cuStreamSynchronize(stream);
    for (const event of [start, end]) driver.cuEventDestroy_v2(event);
    driver.cuMemFree_v2(memory);
  }
}

/** Operations a second, to the nearest power of two, so that a card makes the same choices from one run to the next. */
export function measureRate(driver: Driver, stream: bigint, isNarrow: boolean, multiply: Multiply): number {
  let rate = 0;
  for (const size of SIZES) {
    const matrix = { offset: 0, transposed: false, leading: size };
    const shape = { m: size, n: size, k: size, batch: [], swapped: false, isNarrow };
    const gemm: Gemm = { ...shape, matrices: [matrix, matrix, matrix] };
    try {
      // Events resolve about a microsecond.
      const milliseconds = Math.max(1e-3, millisecondsOf(driver, stream, gemm, multiply));
      rate = Math.max(rate, (1000 * flopsOf(gemm)) / milliseconds);
      if (milliseconds >= ENOUGH_MILLISECONDS) break;
    } catch (error) {
      if (!(error instanceof OutOfMemoryError && rate > 0)) throw error;
      break;
    }
  }
  return 2 ** Math.round(Math.log2(rate));
}
