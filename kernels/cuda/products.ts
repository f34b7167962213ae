// Runs a GEMM through cuBLAS, which is column-major: there C = AB reads Cᵀ = BᵀAᵀ.

import { batchOffsets, type Gemm, UNIT } from "../gemm.js";
import { sizeOf } from "../shape.js";
import type { Grid } from "./grid.js";
import type { Cublas } from "./libraries.js";
import { kernelOf } from "./print.js";

/** Some builds of cuBLAS fail past 65,535 matrices. A multiple of 16 keeps each part as aligned as the first. */
const MOST_MATRICES = 65_520;
const MOST_AXES = 8;
const TABLE_THREADS = 128;
/** cuBLAS cannot see the addresses in a table, and may read from them 16 bytes at a time. */
const ALIGNMENT = 16;
const POINTER_BYTES = 8;

export const TABLE_BYTES = 3 * MOST_MATRICES * POINTER_BYTES;

/**
 * Writes the addresses of A, B and C for some of a batch. As a launch it can be captured, which an upload cannot, and
 * one table serves every product, since the stream runs them in turn.
 */
export const TABLE_KERNEL = kernelOf(
  `char **table; char *starts[3]; unsigned first, count, bytes, rank; struct { unsigned extent; int strides[3]; } axes[${MOST_AXES}];`,
  `const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
if (index >= a.count) return;
long long offsets[3] = {0, 0, 0};
unsigned left = a.first + index;
#pragma unroll 1
for (unsigned axis = 0; axis < a.rank; left /= a.axes[axis++].extent)
  for (int i = 0; i < 3; i++) offsets[i] += (long long)(left % a.axes[axis].extent) * a.axes[axis].strides[i];
for (int i = 0; i < 3; i++) a.table[i * ${MOST_MATRICES} + index] = a.starts[i] + offsets[i] * a.bytes;`,
  TABLE_THREADS,
);

const WIDE = { bytes: 8, one: Float64Array.of(1), zero: Float64Array.of(0) };
const NARROW = { bytes: 4, one: Float32Array.of(1), zero: Float32Array.of(0) };

export class Products {
  /** `table` has `TABLE_BYTES`, and `fillTable` launches `TABLE_KERNEL`. */
  constructor(
    private readonly cublas: Cublas,
    private readonly handle: bigint,
    private readonly table: bigint,
    private readonly fillTable: (grid: Grid, addresses: readonly bigint[]) => void,
  ) {}

  run(gemm: Gemm, operands: readonly bigint[]): void {
    const { matrices, batch, isNarrow } = gemm;
    const { bytes } = isNarrow ? NARROW : WIDE;
    const steps = [...matrices.map(({ offset }) => offset), ...batch.flatMap(({ strides }) => strides)];
    // A table is a launch itself, so it gains nothing over two calls.
    const pays = sizeOf(batch.slice(1).map(({ extent }) => extent)) > 2;
    if (pays && batch.length <= MOST_AXES && steps.every((step) => (step * bytes) % ALIGNMENT === 0))
      this.runTabled(gemm, operands);
    else this.runStrided(gemm, operands);
  }

  /** cuBLAS steps along the longest batch axis, and the host along any others. */
  private runStrided({ m, n, k, matrices, batch, isNarrow }: Gemm, operands: readonly bigint[]): void {
    const [{ extent, strides } = UNIT, ...outer] = batch;
    const [opA, opB] = matrices.map(({ transposed }) => Number(transposed));
    const { bytes, one, zero } = isNarrow ? NARROW : WIDE;
    const multiply = isNarrow ? this.cublas.cublasSgemmStridedBatched : this.cublas.cublasDgemmStridedBatched;
    for (const offsets of batchOffsets(matrices, outer)) {
      for (let first = 0; first < extent; first += MOST_MATRICES) {
        const [a, b, c] = matrices.map(({ leading }, i) => [
          operands[i] + BigInt((offsets[i] + first * strides[i]) * bytes),
          leading,
          strides[i],
        ]);
        multiply(this.handle, opB, opA, n, m, k, one, ...b, ...a, zero, ...c, Math.min(MOST_MATRICES, extent - first));
      }
    }
  }

  private runTabled({ m, n, k, matrices, batch, isNarrow }: Gemm, operands: readonly bigint[]): void {
    const [opA, opB] = matrices.map(({ transposed }) => Number(transposed));
    const { bytes, one, zero } = isNarrow ? NARROW : WIDE;
    const multiply = isNarrow ? this.cublas.cublasSgemmBatched : this.cublas.cublasDgemmBatched;
    const starts = matrices.map(({ offset }, i) => operands[i] + BigInt(offset * bytes));
    const [a, b, c] = matrices.map(({ leading }, i) => [
      this.table + BigInt(i * MOST_MATRICES * POINTER_BYTES),
      leading,
    ]);
    const axes = batch.flatMap(({ extent, strides }) => [extent, ...strides]);
    const total = sizeOf(batch.map(({ extent }) => extent));
    for (let first = 0; first < total; first += MOST_MATRICES) {
      const count = Math.min(MOST_MATRICES, total - first);
      const integers = [first, count, bytes, batch.length, ...axes];
      const grid = { blocks: Math.ceil(count / TABLE_THREADS), threads: TABLE_THREADS, integers };
      this.fillTable(grid, [this.table, ...starts]);
      multiply(this.handle, opB, opA, n, m, k, one, ...b, ...a, zero, ...c, count);
    }
  }
}
