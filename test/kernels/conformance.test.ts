// One suite for every backend.

import erf from "@stdlib/math-base-special-erf";
import tf from "@tensorflow/tfjs-core";
import { beforeAll, describe, expect, it } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { CpuDevice } from "../../kernels/cpu/device.js";
import { CudaDevice } from "../../kernels/cuda/device.js";
import { einsum } from "../../kernels/einsum.js";
import { gradient } from "../../kernels/gradient.js";
import { PRIMITIVES } from "../../kernels/primitives.js";
import { Program } from "../../kernels/program.js";
import { selfTest } from "../../kernels/selftest.js";
import { range, rowMajor, sizeOf } from "../../kernels/shape.js";
import { stack } from "../../kernels/stack.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { Approx } from "../../src/domains/approx.js";
import { METHODS } from "../../src/domains/index.js";
import { FUNCTION_ERROR } from "../../src/domains/rounding.js";
import { drawTokens } from "../../src/graph/draw.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { overflowing } from "../support/cpu.js";
import { hasCompiler, ifAvailable } from "../support/cuda.js";
import { buildHostCuda } from "../support/cuda-host.js";
import { abs, exact, FUNCTIONS, times } from "../support/exact.js";
import { expectClose, graphOf, load, noise, random, run, scratchFolder } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const folder = scratchFolder();
const reference = new CpuDevice("none");
const system = new CpuDevice();
const gpu = ifAvailable(() => openBackend("cuda"), Boolean(process.env.ZONOCERT_REQUIRE_GPU));
const tensorflow = ifAvailable(() => openBackend("tensorflow"), Boolean(process.env.ZONOCERT_REQUIRE_TENSORFLOW));

const BACKENDS = {
  "cpu with the built-in GEMM": () => reference,
  "cpu outside its arena": () => overflowing(1),
  "cpu with BLAS": (system.hasBlas || process.env.ZONOCERT_REQUIRE_TOOLS) && (() => system),
  "cuda on the host":
    hasCompiler && (() => buildHostCuda(folder) && new CudaDevice({ searchPath: folder, cacheFolder: folder })),
  "cuda on a GPU": gpu && (() => gpu),
  tensorflow: tensorflow && (() => tensorflow),
};

function naiveEinsum(spec, extents, operands) {
  const [inputs, output] = spec.split("->");
  const labels = Object.keys(extents);
  const shapeOf = (term) => [...term].map((label) => extents[label]);
  const result = new Float64Array(sizeOf(shapeOf(output)));
  const steps = rowMajor(shapeOf(labels));
  const terms = [...inputs.split(","), output].map((term) => [
    [...term].map((label) => labels.indexOf(label)),
    rowMajor(shapeOf(term)),
  ]);
  for (let i = 0; i < sizeOf(shapeOf(labels)); i++) {
    const [a, b, c] = terms.map(([axes, strides]) =>
      axes.reduce((sum, axis, j) => sum + (Math.floor(i / steps[axis]) % extents[labels[axis]]) * strides[j], 0),
    );
    result[c] += operands[0][a] * operands[1][b];
  }
  return result;
}

for (const [name, open] of Object.entries(BACKENDS)) {
  describe.skipIf(!open)(name, () => {
    let device;
    beforeAll(() => {
      device = open();
    });

    it("computes each smooth function within its stated error", async () => {
      const signed = Float64Array.of(...noise(24, 1).map((x) => 2.5 * x), 1e-9, -1e-30, 0.84375, 5.9, 1.57, -3.15);
      const points = (fn) => (fn === "sqrt" || fn === "log" ? noise(12, 2).map((x) => 0.2 + Math.abs(x)) : signed);
      const names = Object.keys(FUNCTIONS);
      const results = await run(
        Object.fromEntries(names.map((fn) => [fn, Tensor.data(points(fn)).apply(fn)])),
        {},
        device,
      );
      for (const fn of names) {
        for (const [i, x] of points(fn).entries()) {
          const truth = FUNCTIONS[fn](exact(x));
          // A quarter of what the bounds allow.
          expect(
            abs(exact(results[fn][i]) - truth) <= times(abs(truth), exact(FUNCTION_ERROR / 4)),
            `${fn}(${x})`,
          ).toBe(true);
        }
      }
    });

    it("agrees with the reference implementations over the whole range of each function", async () => {
      const x = noise(30_000, 5).map((value, i) => (value / 3) * [1e-4, 0.05, 3, 12, 40][i % 5]);
      const references = { erf, tanh: Math.tanh, exp: Math.exp, sin: Math.sin, cos: Math.cos };
      for (const [fn, reference] of Object.entries(references)) {
        const { y } = await run({ y: Tensor.data(x).apply(fn) }, {}, device);
        const errors = x.map((value, i) => Math.abs(y[i] / reference(value) - 1));
        expect(
          errors.reduce((a, b) => Math.max(a, b)),
          fn,
        ).toBeLessThanOrEqual(FUNCTION_ERROR / 4);
      }
    });

    it("lets no primitive, reduction or product hide a NaN or an infinity", async () => {
      const bad = Tensor.data(Float64Array.of(Number.NaN, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY));
      const zero = Tensor.data(new Float64Array(3));
      const outputs = { min: zero.min(bad), div: zero.div(bad) };
      for (const [op, print] of Object.entries(PRIMITIVES)) {
        const orders =
          print.length === 1
            ? [[bad]]
            : [
                [bad, zero],
                [zero, bad],
              ];
        for (const [i, args] of orders.entries()) outputs[`${op}${i}`] = Tensor.from({ kind: "map", op }, args, [3]);
      }
      for (const [length, at] of [
        [3, 0],
        [3, 2],
        [70, 0],
        [70, 37],
        [70, 69],
        [5000, 0],
        [5000, 4095],
      ]) {
        const values = noise(3 * length, 3);
        for (const [row, value] of [Number.NaN, 1 / 0, -1 / 0].entries()) values[row * length + at] = value;
        const rows = Tensor.data(values, [3, length]);
        for (const op of ["sum", "max"]) outputs[`${op} ${length} ${at}`] = rows.reduce(op, [1]);
        outputs[`gemm ${length} ${at}`] = einsum(
          "ij,jk->ik",
          rows,
          Tensor.data(new Float64Array(length * 40), [length, 40]),
        );
      }
      for (const [op, values] of Object.entries(await run(outputs, {}, device)))
        expect(values.some(Number.isFinite), op).toBe(false);
    });

    it("reduces along every set of axes", async () => {
      const shape = [5, 37, 35];
      const values = noise(sizeOf(shape), 4);
      const sets = [[0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]];
      const cases = sets.flatMap((axes) => ["sum", "max"].map((op) => [op, axes]));
      const results = await run(
        Object.fromEntries(cases.map(([op, axes]) => [op + axes, Tensor.data(values, shape).sub(9).reduce(op, axes)])),
        {},
        device,
      );
      for (const [op, axes] of cases) {
        const kept = shape.map((extent, axis) => (axes.includes(axis) ? 1 : extent));
        const expected = new Float64Array(sizeOf(kept)).fill(op === "sum" ? 0 : -1 / 0);
        values.forEach((value, i) => {
          const at = rowMajor(shape).reduce(
            (sum, step, axis) => sum + (Math.floor(i / step) % kept[axis]) * rowMajor(kept)[axis],
            0,
          );
          expected[at] = op === "sum" ? expected[at] + (value - 9) : Math.max(expected[at], value - 9);
        });
        expectClose(results[op + axes], expected, 1e-13);
      }
    });

    it.each([
      ["ij,jk->ik", { i: 67, j: 259, k: 7 }],
      ["ji,jk->ki", { i: 3, j: 9, k: 515 }],
      ["ij,kj->ik", { i: 1, j: 40, k: 30 }],
      ["ji,kj->ik", { i: 30, j: 40, k: 1 }],
      ["iha,jha->hij", { i: 9, j: 7, h: 3, a: 8 }],
      ["ieha,jha->hije", { i: 4, e: 6, j: 7, h: 3, a: 8 }],
      ["ijhg,jhbga->ihbga", { i: 8, j: 8, h: 2, g: 3, b: 4, a: 5 }],
      ["ajb,bka->jk", { a: 4, b: 5, j: 6, k: 7 }],
      ["iab,iba->i", { i: 3, a: 20, b: 20 }],
      ["haha,hb->ab", { h: 3, a: 4, b: 2 }],
      ["ia,ib->iba", { i: 3, a: 4, b: 5 }],
    ])("computes %s", async (spec, extents) => {
      const shapes = spec
        .split("->")[0]
        .split(",")
        .map((term) => [...term].map((label) => extents[label]));
      const operands = shapes.map((shape, i) => noise(sizeOf(shape), 5 + i));
      const { y } = await run(
        { y: einsum(spec, ...operands.map((values, i) => Tensor.data(values, shapes[i]))) },
        {},
        device,
      );
      expectClose(y, naiveEinsum(spec, extents, operands), 1e-12);
    });

    it.each(["pji,pjk->pik", "pij,pkj->pik", "pij,pjk->pik"])("multiplies a tensor by itself: %s", async (spec) => {
      const values = noise(3 * 40 * 40, 8);
      const x = Tensor.data(values, [3, 40, 40]);
      const { y } = await run({ y: einsum(spec, x, x) }, {}, device);
      expectClose(y, naiveEinsum(spec, { p: 3, i: 40, j: 40, k: 40 }, [values, values]), 1e-12);
    });

    it.each([undefined, "charged"])(
      "computes half of a symmetric product, and copies the rest: %s",
      async (narrowing) => {
        const x = random([2, 200, 5], 9);
        const [half, whole] = [{ mirrors: "ik" }, {}].map((own) =>
          einsum("pij,pkj->pik", x, x, { ...own, isCharged: true }),
        );
        const program = load({ half }, device, narrowing);
        expect(program.plan.steps.filter(({ kind }) => kind === "gemm")).toHaveLength(3);
        expectClose(
          (await program.run({})).half,
          (await run({ whole }, {}, reference)).whole,
          narrowing ? 1e-5 : 1e-13,
        );
        program.dispose();
      },
    );

    it("runs in float32 the products that allow it, within the charge, and no others", async () => {
      await selfTest(device, "float32");
      const [a, b] = [Tensor.input("a", [40, 301]), random([301, 33], 2)];
      for (const scale of [1, 1e-25, 1e-42, 1e-60]) {
        const inputs = { a: noise(40 * 301, 1).map((x) => (x / 3) * scale) };
        const product = Approx.einsum("AB,BC->AC", a, b.mul(Math.sqrt(scale)));
        const outputs = { plain: einsum("ab,bc->ac", a, b), value: product.value, error: product.errorAlong([-1, -2]) };
        const [wide, narrow] = [await run(outputs, inputs, device), await run(outputs, inputs, device, "charged")];
        const distance = Math.hypot(...narrow.value.map((value, i) => value - wide.value[i]));
        expect(distance).toBeGreaterThan(wide.error[0]);
        expect(distance).toBeLessThan(narrow.error[0] / 10);
        expect(narrow.plain).toEqual(wide.plain);
      }
      const huge = await run(
        { y: Approx.einsum("AB,BC->AC", a, b).value },
        { a: new Float64Array(40 * 301).fill(1e39) },
        device,
        "charged",
      );
      expect(huge.y.some(Number.isFinite)).toBe(false);
    });

    it("holds weights as float32 for work that proves nothing", async () => {
      const weight = random([301, 33], 2);
      const outputs = { y: einsum("ab,bc->ac", random([40, 301], 1).apply("tanh"), weight), sum: weight.sum(0) };
      const [wide, narrow] = [await run(outputs, {}, device), await run(outputs, {}, device, "weights")];
      expectClose(narrow.y, wide.y, 1e-4);
      expect([narrow.y.every((value) => value === Math.fround(value)), narrow.sum]).toEqual([true, wide.sum]);
    });

    it("multiplies operands that both repeat along a batch axis", async () => {
      const y = einsum("pij,jk->pik", random([1, 40, 40], 1).expand([3, 40, 40]), random([40, 40], 2));
      expectClose((await run({ y }, {}, device)).y, (await run({ y }, {}, reference)).y, 1e-13);
    });

    it.each([27, 130])(
      "draws each of %i tokens on its own stretch of [0, 1), and nothing from a NaN",
      async (width) => {
        const logits = noise(3 * width, width).fill(Number.NaN, 2 * width + 5, 2 * width + 6);
        const weights = logits.subarray(width, 2 * width).map((logit) => Math.exp(logit / 0.7));
        const shares = [...weights].map((weight) => weight / weights.reduce((a, b) => a + b));
        const starts = shares.map((_, token) => shares.slice(0, token).reduce((a, b) => a + b, 0));
        const uniforms = starts.flatMap((start, token) => [start + 1e-12, start + shares[token] - 1e-12]);
        const rows = [...uniforms.map(() => 1), 2];
        const { tokens, probabilities } = await run(
          drawTokens(Tensor.data(logits, [3, width]), {
            rows: Tensor.data(Float64Array.from(rows)),
            uniforms: Tensor.data(Float64Array.from(rows, (_, i) => uniforms[i] ?? 0.5)),
            temperature: 0.7,
          }),
          {},
          device,
        );
        expect([...tokens]).toEqual(rows.map((row, i) => (row === 1 ? i >> 1 : Number.NaN)));
        expectClose(
          probabilities.subarray(0, 2 * width),
          uniforms.map((_, i) => shares[i >> 1]),
          1e-14,
        );
        expect(probabilities.subarray(2 * width).some(Number.isFinite)).toBe(false);
      },
    );

    it("joins tensors, with a gradient", async () => {
      const x = Tensor.input("x", [2, 2]);
      const joined = Tensor.join([x.transpose(), Tensor.of(7).expand([1, 1]), x.mul(x).rows([1])]);
      const { y, slope } = await run(
        { y: joined, slope: gradient(joined, x) },
        { x: Float64Array.of(1, 2, 3, 4) },
        device,
      );
      expect([[...y], [...slope]]).toEqual([
        [1, 3, 2, 4, 7, 7, 9, 16],
        [1, 1, 7, 9],
      ]);
    });

    it("keeps what is written to a state, from one program to the next", async () => {
      const name = new Float64Array();
      const held = device.constant({ values: name, size: 4 });
      const write = (positions, values) => {
        const stored = Tensor.state(name, [4]).scatter(
          Tensor.data(Float64Array.from(positions)),
          Tensor.input("x", [2]).mul(2),
        );
        return run({ y: stored.add(1) }, { x: Float64Array.from(values) }, device);
      };
      await write([3, 0], [1, 2]);
      expect([...(await write([1, 2], [3, 4])).y]).toEqual([5, 7, 9, 3]);
      device.disposeData(held);
    });

    it("gives the same results when it is cut into segments", async () => {
      const hurried = Object.create(device, { flops: { value: 1.5e5 } });
      const products = {
        looped: random([23, 5, 20], 1).apply("tanh").sum(2),
        across: random([23, 5, 20], 1).rows([4, 0, 9, 9, 2, 22, 7]).reduce("max", [1]),
        plain: einsum("ij,jk->ik", random([41, 20], 1), random([20, 33], 2)),
        turned: einsum("pji,pkj->pik", random([3, 20, 41], 1), random([3, 33, 20], 2)),
      };
      const [cut, whole] = [await run(products, {}, hurried), await run(products, {}, reference)];
      for (const key of Object.keys(products)) expectClose(cut[key], whole[key], 1e-13);
    });

    it("moves elements exactly, and their gradients back", async () => {
      const x = Tensor.data(Float64Array.from(range(12)), [4, 3]);
      const outputs = {
        picked: x.rows([3, 0, 3]),
        strided: x.rows([1, 3]).transpose().reshape([6]),
        eye: Tensor.eye(2),
        diagonal: x.rows([0, 1, 2]).mul(2).diagonal(),
      };
      const input = Tensor.input("x", [4, 2, 2]);
      const { counts } = await run({ counts: gradient(input.rows([3, 0, 3]), input) }, { x: noise(16, 1) }, device);
      expect([...counts]).toEqual([1, 0, 0, 2].flatMap((count) => [count, count, count, count]));
      const results = await run(outputs, {}, device);
      expect(Object.values(results).map((values) => [...values])).toEqual([
        [9, 10, 11, 0, 1, 2, 9, 10, 11],
        [3, 9, 4, 10, 5, 11],
        [1, 0, 0, 1],
        [0, 8, 16],
      ]);
    });

    it("replays a program on new inputs, and frees all that it took", async () => {
      const before = device.numDataIds();
      const program = load({ y: einsum("ij,jk->ik", Tensor.input("x", [16, 16]), Tensor.eye(16)).mul(3) }, device);
      for (const seed of range(4))
        expect((await program.run({ x: noise(256, seed) })).y).toEqual(noise(256, seed).map((x) => 3 * x));
      program.dispose();
      expect(device.numDataIds()).toBe(before);
      expect(tf.getKernelsForBackend(`zonocert-${device.name}`)).toHaveLength(2);
    });

    it.each([undefined, "charged"])(
      "runs a stack as it runs each of its sets, with narrowing %s",
      async (narrowing) => {
        const { root, x } = await graphOf(transformer({ layers: 1 }).bytes);
        const region = { centre: x, radius: Tensor.input("radius", []), positions: [1], norm: 2 };
        const [y, wide] = [finish(evaluate(root, x)), einsum("ij,jk->ik", x, random([x.shape[1], 200], 1))];
        const outputs = {
          slope: gradient(y, x),
          bound: finish(METHODS.joint.bound(root, region, { room: 1 / 0 }))
            .box()
            .lower(),
          strips: Approx.einsum("iA,iB->AB", wide, wide, true).value,
          fixed: random([3], 2).mul(2),
        };
        const sets = range(3).map((i) => ({ x: noise(sizeOf(x.shape), i), radius: Float64Array.of(1e-3 * (i + 1)) }));
        const ends = (parts, key) => Float64Array.from(parts.flatMap((part) => [...part[key]]));
        const single = load(outputs, device, narrowing);
        const stacked = new Program(stack(single.plan, sets.length), device);
        const [actual, expected] = [await stacked.run({ x: ends(sets, "x"), radius: ends(sets, "radius") }), []];
        for (const inputs of sets) expected.push(await single.run(inputs));
        for (const key of Object.keys(outputs)) expectClose(actual[key], ends(expected, key), narrowing ? 1e-5 : 1e-12);
        for (const program of [single, stacked]) program.dispose();
      },
    );

    it.each(["pre-norm, causal, packed projections", "nothing fused"])(
      "evaluates, differentiates and bounds alike: %s",
      async (model) => {
        const { root, x, centre } = await graphOf(transformer({ ...ZOO[model], layers: 1 }).bytes);
        const y = finish(evaluate(root, x));
        const outputs = { y, slope: gradient(y, x) };
        const region = { centre: x, radius: Tensor.of(1e-3), positions: [0, 2], norm: 2 };
        for (const method of Object.values(METHODS))
          outputs[method.name] = finish(method.bound(root, region, { room: 1 / 0 }))
            .box()
            .lower();
        const [actual, expected] = [
          await run(outputs, { x: centre }, device),
          await run(outputs, { x: centre }, reference),
        ];
        for (const key of Object.keys(outputs)) expectClose(actual[key], expected[key], 1e-9);
      },
    );
  });
}
