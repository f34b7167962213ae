// The kernels under NVIDIA's own compiler, which needs no GPU.

import { expect, it } from "vitest";
import { Compiler } from "../../kernels/cuda/compiler.js";
import { loadNvrtc } from "../../kernels/cuda/libraries.js";
import { printKernel } from "../../kernels/cuda/print.js";
import { TABLE_KERNEL } from "../../kernels/cuda/products.js";
import { gradient } from "../../kernels/gradient.js";
import { compile } from "../../kernels/plan.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { METHODS } from "../../src/domains/index.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { ifAvailable } from "../support/cuda.js";
import { graphOf, scratchFolder } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const folder = scratchFolder();
const nvrtc = ifAvailable(() => loadNvrtc(process.env.ZONOCERT_CUDA_PATH ?? "", 13));

it.skipIf(!nvrtc)("compiles the kernels of every rule, norm and gradient with NVRTC", async () => {
  const kernels = new Map([[TABLE_KERNEL.name, TABLE_KERNEL]]);
  for (const [i, spec] of Object.values(ZOO).entries()) {
    const { root, x } = await graphOf(transformer({ ...spec, d: 32, layers: 1 }).bytes);
    const region = {
      centre: x,
      radius: Tensor.input("radius", []),
      positions: i < 3 ? [1] : [1, 2],
      norm: [1, 2, "inf"][i % 3],
    };
    const methods = Object.values(METHODS).filter(
      (method) => i === 0 || method === METHODS.interval || method === METHODS.zonotope,
    );
    for (const y of [
      gradient(finish(evaluate(root, x)), x),
      ...methods.map((method) =>
        finish(method.bound(root, region, { room: 1 / 0 }))
          .box()
          .lower(),
      ),
    ]) {
      const loops = finish(compile({ y }, i === 1 ? "charged" : undefined)).steps.filter(({ kind }) => kind === "loop");
      for (const kernel of loops.map(({ loop }) => printKernel(loop))) kernels.set(kernel.name, kernel);
    }
  }
  const compiler = new Compiler(nvrtc, 90, folder);
  const halves = [0, 1].map((half) => compiler.compile([...kernels.values()].filter((_, i) => i % 2 === half)));
  for (const { image, names } of await Promise.all(halves)) {
    expect(image.subarray(1, 4).toString()).toBe("ELF");
    expect(names.filter((name) => !image.includes(name))).toEqual([]);
  }
});

it.skipIf(!nvrtc)("gives a newer GPU PTX that the driver may not fuse, and that keeps what shows a NaN", async () => {
  const [x, y] = ["x", "y"].map((name) => Tensor.input(name, [4, 50]));
  const { steps } = finish(compile({ z: x.mul(y).add(y).max(x).sum(1) }));
  const { image } = await new Compiler(nvrtc, 990, folder).compile(steps.map(({ loop }) => printKernel(loop)));
  const ptx = image.toString();
  expect([image.at(-1), ptx]).toEqual([0, expect.stringMatching(/\.target sm_\d+0\b/)]);
  // The driver may fuse only operations that name no rounding.
  expect(new Set(ptx.match(/\b(add|sub|mul|fma|mad|max)\.\S*f64/g))).toEqual(
    new Set(["add.rn.f64", "sub.rn.f64", "mul.rn.f64"]),
  );
  expect(ptx.match(/sub\.rn\.f64\s+%\w+, (%\w+), \1;/g)).toHaveLength(2);
  expect(ptx).not.toContain(".local");
});

it.skipIf(!nvrtc)("refuses a GPU that is older than any that NVRTC knows", () => {
  expect(() => new Compiler(nvrtc, 35, folder)).toThrow(/no longer compiles for sm_35/);
});
