// What is particular to the cpu backend: its arena, its choice of BLAS, and the edges of its vector kernels.

import { execFileSync } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { Arena, isInArena } from "../../kernels/cpu/arena.js";
import { coreTypeFor } from "../../kernels/cpu/blas.js";
import { CpuDevice } from "../../kernels/cpu/device.js";
import { einsum } from "../../kernels/einsum.js";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { FUNCTION_ERROR } from "../../src/domains/rounding.js";
import { uniform } from "../../src/search/random.js";
import { overflowing } from "../support/cpu.js";
import { hasCompiler } from "../support/cuda.js";
import { expectClose, noise, random, run, scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const builtin = new CpuDevice("none");

it("never gives out one byte twice, and joins what is freed", () => {
  const [arena, next, held] = [new Arena(), uniform(1), new Map()];
  const first = arena.allocate(1);
  arena.release(first);
  for (const mark of range(600)) {
    held.set(arena.allocate(Math.ceil(40_000 * next() ** 4)).fill(mark + 1), mark + 1);
    if (next() > 0.45) continue;
    const values = [...held.keys()][Math.floor(next() * held.size)];
    expect(values.every((value) => value === held.get(values))).toBe(true);
    held.delete(values);
    arena.release(values);
    arena.release(values);
  }
  for (const [values, mark] of held) {
    expect(values.every((value) => value === mark)).toBe(true);
    arena.release(values);
  }
  expect(arena.allocate(2 ** 24).byteOffset).toBe(first.byteOffset);
});

it.runIf(process.platform === "linux")("gives a freed buffer's pages back to the system", () => {
  const arena = new Arena();
  const values = arena.allocate(2 ** 24).fill(1);
  const before = process.memoryUsage.rss();
  arena.release(values);
  expect(before - process.memoryUsage.rss()).toBeGreaterThan(0.75 * values.byteLength);
});

it("computes at addresses past 2 GiB, and with buffers past the arena's end", async () => {
  const [a, b] = [random([70, 300], 1), random([300, 400], 2)];
  const outputs = {
    y: einsum("ij,jk->ik", a.apply("erf"), b.rows(range(300).reverse()))
      .apply("tanh")
      .sum(0),
  };
  const { y } = await run(outputs, {}, builtin);
  // Nothing writes to the filling, so it takes no memory.
  const { arena } = builtin;
  const filling = [arena.allocate(3 * 2 ** 27)];
  expect((await run(outputs, {}, new CpuDevice("none"))).y).toEqual(y);
  for (let size = 2 ** 27; size >= 2 ** 12; size /= 2)
    for (let values = arena.allocate(size); values; values = arena.allocate(size)) filling.push(values);
  const past = new CpuDevice("none");
  expect(isInArena(past.allocate(2 ** 12).memory)).toBe(false);
  expectClose((await run(outputs, {}, past)).y, y, 1e-12);
  for (const values of filling) arena.release(values);
});

it.each([
  [67, 769, 257],
  [130, 385, 513],
  [1, 800, 300],
  [5, 1, 600],
])("multiplies %i by %i over %i exactly across panels, in both precisions", async (m, n, k) => {
  const [a, b] = [m * k, k * n].map((size, i) => noise(size, i + 1).map((x) => Math.round(3 * x)));
  for (const spec of ["ij,jk->ik", "ji,jk->ik", "ij,kj->ik", "ji,kj->ik"]) {
    const [isLeftTurned, isRightTurned] = [spec[0] === "j", spec[3] === "k"];
    const expected = new Float64Array(m * n);
    for (let i = 0; i < m; i++)
      for (let q = 0; q < k; q++) {
        const left = a[isLeftTurned ? q * m + i : i * k + q];
        for (let j = 0; j < n; j++) expected[i * n + j] += left * b[isRightTurned ? j * k + q : q * n + j];
      }
    const operands = [Tensor.data(a, isLeftTurned ? [k, m] : [m, k]), Tensor.data(b, isRightTurned ? [n, k] : [k, n])];
    for (const device of [builtin, overflowing(1), overflowing(2)])
      for (const narrowing of [undefined, "charged"]) {
        const { y } = await run({ y: einsum(spec, ...operands, { isCharged: true }) }, {}, device, narrowing);
        expect(y.findIndex((value, i) => value !== expected[i])).toBe(-1);
      }
  }
});

it("takes exp to both ends of the range", async () => {
  const x = Float64Array.of(...range(2835).map((i) => i / 2 - 707.3), 709.78, -0, 1e-320);
  const { y } = await run({ y: Tensor.data(x).apply("exp") }, {}, builtin);
  expect(Math.max(...x.map((own, i) => Math.abs(y[i] / Math.exp(own) - 1)))).toBeLessThanOrEqual(FUNCTION_ERROR / 4);
  const far = await run(
    { y: Tensor.data(Float64Array.of(709.79, 1e300, -745, -746, -1e300)).apply("exp") },
    {},
    builtin,
  );
  expect([...far.y]).toEqual([1 / 0, 1 / 0, Number.MIN_VALUE, 0, 0]);
});

it("reads long columns a block at a time, with the same results", async () => {
  const [size, values] = [200, noise(2 * 200 * 200, 3)];
  const x = Tensor.data(values, [2, size, size]);
  const product = x.mul(x.view(x.shape, [size * size, 1, size]));
  const { whole, rows, columns } = await run(
    { whole: product, rows: product.sum(2), columns: product.sum(1) },
    {},
    builtin,
  );
  const expected = values.map((own, i) => {
    const at = i % size ** 2;
    return own * values[i - at + (at % size) * size + Math.floor(at / size)];
  });
  expect(whole.findIndex((value, i) => value !== expected[i])).toBe(-1);
  const sums = range(2 * size).map((row) => expected.subarray(row * size, (row + 1) * size).reduce((p, q) => p + q));
  for (const own of [rows, columns]) expectClose(own, sums, 1e-12);
});

it("asks OpenBLAS for AVX-512 only where the processor has it all, and the user has not chosen", () => {
  const cpuinfo = (flags) => `model\t: 2\nflags\t\t: fpu avx2 fma bmi2 ${flags}\nbugs\t\t: none\n`;
  const all = cpuinfo("avx512f avx512dq avx512cd avx512bw avx512vl");
  expect(coreTypeFor(all, undefined)).toBe("SkylakeX");
  expect([coreTypeFor(all, "Haswell"), coreTypeFor(cpuinfo("avx512f avx512cd")), coreTypeFor("")]).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});

/** Right, unless `FAULT` holds for an element. */
const PLAIN_BLAS = `
template <class T> void gemm(int ta, int tb, int m, int n, int k, T *a, int lda, T *b, int ldb, T *c, int ldc) {
  for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) {
    T sum = FAULT;
    for (int q = 0; q < k; q++) sum += a[ta == 111 ? i * lda + q : q * lda + i] * b[tb == 111 ? q * ldb + j : j * ldb + q];
    c[i * ldc + j] = sum;
  }
}
#define BLAS(P, T) \\
  extern "C" void cblas_##P##gemm(int, int ta, int tb, int m, int n, int k, T, T *a, int lda, T *b, int ldb, T, T *c, int ldc) { \\
    gemm(ta, tb, m, n, k, a, lda, b, ldb, c, ldc); } \\
  extern "C" void cblas_##P##gemv(int, int t, int rows, int columns, T, T *a, int lda, T *x, int step, T, T *y, int) { \\
    gemm(112, 223 - t, 1, t == 111 ? rows : columns, t == 111 ? columns : rows, x, step, a, lda, y, 0); }
BLAS(d, double) BLAS(s, float)`;

it.runIf(hasCompiler).each([
  ["0", true],
  ["(j==400)", false],
  ["(sizeof(T)==4&&ta==112&&k>400&&i==9)", false],
])("uses a BLAS only if its products are right: off by %s", (fault, isUsed) => {
  const home = mkdtempSync(join(folder, "blas"));
  const [source, library] = ["blas.cpp", "libblas.so"].map((name) => join(home, name));
  writeFileSync(source, PLAIN_BLAS);
  execFileSync("c++", ["-O1", "-shared", "-fPIC", `-DFAULT=${fault}`, "-o", library, source]);
  const { hasBlas, description } = new CpuDevice(library);
  expect([hasBlas, description.includes("libblas.so gives wrong products")]).toEqual([isUsed, !isUsed]);
});
