// Rounding terms against exact arithmetic, on inputs that cancel.

import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { Approx } from "../../src/domains/approx.js";
import { Ellipsoid, mergeFactors, topEigenvalue } from "../../src/domains/zonotope/ellipsoid.js";
import { certify } from "../../src/index.js";
import { exact, FUNCTIONS, ONE, over, times } from "../support/exact.js";
import { DOUBLE, Writer } from "../support/onnx.js";
import { noise, run } from "../support/run.js";

const SIZE = 8;

/** Full 53-bit values of very different sizes. */
const rough = (seed) => noise(SIZE * SIZE, seed).map((value, i) => (value / 3) * 10 ** (((i * seed) % 13) - 4));
const square = (values) => Tensor.data(values, [SIZE, SIZE]);
const exactly = (values) => Array.from(values, exact);
const product = (a, b) =>
  range(SIZE * SIZE).map((i) =>
    range(SIZE).reduce((sum, k) => sum + times(a[i - (i % SIZE) + k], b[k * SIZE + (i % SIZE)]), 0n),
  );

/** Also checks that rounding did happen, or the test would show nothing. */
async function expectEncloses(approx, truth) {
  const { lower, value, upper } = await run({ lower: approx.lower(), value: approx.value, upper: approx.upper() });
  expect(range(truth.length).filter((i) => !(exact(lower[i]) <= truth[i] && truth[i] <= exact(upper[i])))).toEqual([]);
  expect(truth.some((real, i) => real !== exact(value[i]))).toBe(true);
}

describe.each(range(6).map((i) => i + 1))("seed %i", (seed) => {
  const [a, b, c] = [rough(seed), rough(seed + 10), rough(seed + 20)];
  const [A, B, C] = [a, b, c].map(exactly);

  it.each([[[]], [[-1]], [[-1, -2]]])("encloses a·b + c less its own computed value, pooled along %j", (axes) => {
    const computed = a.map((value, i) => value * b[i] + c[i]);
    const approx = Approx.of(square(a))
      .pool(...axes)
      .mul(square(b))
      .add(square(c))
      .sub(square(computed))
      .mul(square(b));
    return expectEncloses(
      approx,
      A.map((value, i) => times(times(value, B[i]) + C[i] - exact(computed[i]), B[i])),
    );
  });

  it.each(["ij,jk->ik", "iJ,Jk->ik", "IJ,JK->IK"])("encloses (ab less its computed value)·c as %s", async (spec) => {
    const ab = Approx.einsum(spec, square(a), square(b));
    const { computed } = await run({ computed: ab.value });
    const residue = product(A, B).map((value, i) => value - exact(computed[i]));
    await expectEncloses(Approx.einsum(spec, ab.sub(square(computed)), square(c)), product(residue, C));
    await expectEncloses(Approx.einsum(spec, square(c), ab.sub(square(computed))), product(C, residue));
  });

  it("encloses a sum that cancels", () => {
    const values = a.map((value, i) => (i % SIZE < 5 ? value : -a[i - 5] * (1 + 2 ** -50)));
    const sums = range(SIZE).map((row) =>
      exactly(values.subarray(row * SIZE, (row + 1) * SIZE)).reduce((x, y) => x + y),
    );
    return expectEncloses(Approx.of(square(values)).sum(-1), sums);
  });

  it.each(Object.keys(FUNCTIONS))("encloses %s of a value that has lost digits", (fn) => {
    const x = noise(6, seed).map((value) => 0.3 + Math.abs(value) / 3);
    return expectEncloses(Approx.of(Tensor.data(x)).add(1e9).sub(1e9).apply(fn), exactly(x).map(FUNCTIONS[fn]));
  });

  it("gives merge factors whose reciprocals add to at most 1", async () => {
    const { factors } = await run({ factors: mergeFactors(Tensor.data(a).abs(), 0) });
    expect(exactly(factors).reduce((sum, factor) => sum + over(ONE, factor), 0n) <= ONE).toBe(true);
  });

  it("keeps a flat ellipsoid around its segment, in directions where the computed matrix cancels", async () => {
    const v = a.slice(0, SIZE);
    const segment = Approx.einsum("iA,iB->iAB", Tensor.data(v, [1, SIZE]), Tensor.data(v, [1, SIZE]));
    const { matrix, top } = await run({
      matrix: Ellipsoid.settled({ matrix: segment }).matrix.value,
      top: topEigenvalue(segment),
    });
    const [V, Q] = [v, matrix].map(exactly);
    for (const [i, j] of range(SIZE).flatMap((i) => range(i).map((j) => [i, j]))) {
      // The direction vⱼeᵢ − vᵢeⱼ is exactly orthogonal to v.
      expect(
        V[j] ** 2n * Q[i * SIZE + i] - 2n * V[i] * V[j] * Q[i * SIZE + j] + V[i] ** 2n * Q[j * SIZE + j] >= 0n,
      ).toBe(true);
    }
    expect(exact(top[0]) >= V.reduce((sum, value) => sum + times(value, value), 0n)).toBe(true);
  });
});

it("keeps an error term that underflows before a huge factor", async () => {
  const [x, w] = [1e-310, 1.0206185567010308e300];
  const [left, right] = [x, w].map((value) => Tensor.data(Float64Array.of(value), [1, 1]));
  for (const approx of [Approx.einsum("ij,jk->ik", left, right), Approx.of(right).mul(left)]) {
    await expectEncloses(approx.sub(x * w), [times(exact(x), exact(w)) - exact(x * w)]);
  }
});

it.each(["interval", "zonotope"])("does not certify a lead that only rounding gives: %s", async (domain) => {
  // In float64, (x − 1 + 2^60) − 2^60 is 0 and the first class leads by 0.25. Really it trails by 0.25.
  const w = new Writer({ type: DOUBLE });
  const x = w.op("Add", [w.input("x", [1, 2]), w.tensor([-1, 0])]);
  const lifted = w.op("Add", [x, w.tensor([2 ** 60, 0])]);
  const model = w.finish(w.op("Add", [w.op("Sub", [lifted, w.tensor([2 ** 60, 0])]), w.tensor([0.25, 0])]));
  const result = await certify({ model, domain, property: { kind: "robustness", input: [[0.5, 0]], eps: 0 } });
  expect(result).toMatchObject({ label: 0, scores: [0.25, 0], verdict: "unknown" });
  expect(result.margin.lower).toBeLessThan(-0.25);
});
