// What is particular to the cuda backend: real compilation, the disk cache, graphs, the pool, and the whole command.

import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, it, vi } from "vitest";
import { Compiler } from "../../kernels/cuda/compiler.js";
import { CudaDevice } from "../../kernels/cuda/device.js";
import { loadNvrtc } from "../../kernels/cuda/libraries.js";
import { printKernel } from "../../kernels/cuda/print.js";
import { OutOfMemoryError } from "../../kernels/errors.js";
import { gradient } from "../../kernels/gradient.js";
import { compile } from "../../kernels/plan.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { METHODS } from "../../src/domains/index.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { certify } from "../../src/index.js";
import { buildHostCuda, hasCompiler, ifAvailable } from "../support/cuda.js";
import { EXAMPLE, graphOf, load, run, scratchFolder } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const folder = scratchFolder();
const nvrtc = ifAvailable(() => loadNvrtc(process.env.ZONOCERT_CUDA_PATH ?? "", 13));

it.skipIf(!nvrtc)("compiles the kernels of every rule, norm and gradient with NVRTC", async () => {
  const kernels = new Map();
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
  for (const { cubin, names } of await Promise.all(halves)) {
    expect(cubin.subarray(1, 4).toString()).toBe("ELF");
    expect(names.filter((name) => !cubin.includes(name))).toEqual([]);
  }
});

describe.skipIf(!hasCompiler)("on the host", () => {
  let count;
  const open = (cache, options) => new CudaDevice({ searchPath: folder, cacheFolder: join(folder, cache), ...options });
  const doubled = () => ({ y: Tensor.input("x", [2]).mul(2) });
  const x = Float64Array.of(1, 2);
  beforeAll(() => {
    count = buildHostCuda(folder);
  });

  it("compiles once for all processes, and again if the cache is damaged", async () => {
    const compilations = async (cache) => {
      const before = count("compilations");
      expect([...(await run(doubled(), { x }, open(cache))).y]).toEqual([2, 4]);
      return count("compilations") - before;
    };
    expect([await compilations("kept"), await compilations("kept")]).toEqual([1, 0]);
    const cubin = readdirSync(join(folder, "kept"), { recursive: true }).find((file) => file.endsWith(".cubin"));
    writeFileSync(join(folder, "kept", cubin), "damaged");
    expect([await compilations("kept"), await compilations("kept")]).toEqual([1, 0]);
    writeFileSync(join(folder, "unwritable"), "");
    expect(await compilations("unwritable")).toBe(1);
  });

  it("replays repeated passes from a graph, and reuses freed memory", async () => {
    const device = open("shared");
    const program = load(doubled(), device);
    for (let pass = 0; pass < 2; pass++) await program.run({ x });
    const [launches, allocations] = [count("launches"), count("allocations")];
    expect([...(await program.run({ x: Float64Array.of(5, 6) })).y]).toEqual([10, 12]);
    expect([count("launches"), count("graphs")]).toEqual([launches, 1]);
    program.dispose();
    await run(doubled(), { x }, device);
    expect([count("allocations"), count("graphs")]).toEqual([allocations, 0]);
  });

  it("reports a full GPU as such, and keeps nothing", () => {
    const device = open("shared");
    expect(() =>
      load(
        {
          y: Tensor.input("x", [2])
            .sum(0)
            .expand([2 ** 28])
            .copy(),
        },
        device,
      ),
    ).toThrow(OutOfMemoryError);
    expect(device.numDataIds()).toBe(0);
  });

  it("refuses a GPU that is not there, and emulated float64", () => {
    expect(() => open("shared", { device: 1 })).toThrow(/no GPU 1/);
    vi.stubEnv("CUBLAS_EMULATE_DOUBLE_PRECISION", "1");
    expect(() => open("shared")).toThrow(/IEEE arithmetic/);
    vi.unstubAllEnvs();
  });

  it("is what auto takes, and certifies the example as the cpu backend does", async () => {
    mkdirSync(join(folder, "command"));
    const env = { ...process.env, ZONOCERT_CUDA_PATH: folder, ZONOCERT_CACHE: join(folder, "command") };
    const flags = ["--text", EXAMPLE.text, "--positions", "4", "--eps", "0.03", "--json"];
    const onCuda = JSON.parse(
      execFileSync(process.execPath, ["dist/src/cli/main.js", "robustness", EXAMPLE.model, ...flags], { env }),
    );
    const property = { kind: "robustness", text: EXAMPLE.text, positions: [4], eps: 0.03 };
    const onCpu = await certify({ model: EXAMPLE.model, property, backend: "cpu" });
    expect(onCuda).toMatchObject({ verdict: "certified", backend: "cuda" });
    expect(onCuda.margin.lower).toBeCloseTo(onCpu.margin.lower, 9);
  });

  it("is passed over by auto, and else refused, if it fails its self-test", () => {
    // Without a path, the stand-in has no compiler for its kernels.
    const env = { ...process.env, PATH: folder, ZONOCERT_CUDA_PATH: folder, ZONOCERT_CACHE: join(folder, "failing") };
    const args = ["dist/src/cli/main.js", "robustness", EXAMPLE.model, "--text", "fine", "--eps", "0", "--json"];
    const on = (backend) => spawnSync(process.execPath, [...args, "--backend", backend], { env, encoding: "utf8" });
    expect(JSON.parse(on("auto").stdout)).toMatchObject({ verdict: "certified", backend: "cpu" });
    expect(on("cuda")).toMatchObject({ status: 2, stderr: expect.stringContaining("could not compile") });
  });
});
