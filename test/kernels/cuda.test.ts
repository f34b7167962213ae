// What is particular to the cuda backend: its libraries, the disk cache, the stream, failures, and the whole command.

import { spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterEach, beforeAll, describe, expect, it, vi } from "vitest";
import { CudaDevice } from "../../kernels/cuda/device.js";
import { divisorOf, gridOf } from "../../kernels/cuda/grid.js";
import { Modules } from "../../kernels/cuda/modules.js";
import { wheelFolders } from "../../kernels/cuda/search.js";
import { einsum } from "../../kernels/einsum.js";
import { OutOfMemoryError } from "../../kernels/errors.js";
import { compile } from "../../kernels/plan.js";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { compareWithCpu } from "../../src/comparison.js";
import { certify } from "../../src/index.js";
import { resolveOptions } from "../../src/options.js";
import { hasCompiler } from "../support/cuda.js";
import { buildHostCuda } from "../support/cuda-host.js";
import { EXAMPLE, expectClose, load, noise, random, run, scratchFolder } from "../support/run.js";

const folder = scratchFolder();
afterEach(() => vi.unstubAllEnvs());

it("finds the folders of pip's wheels, in both layouts", () => {
  const wheels = [
    "target/nvidia/cu13/lib",
    "venv/lib64/python3.12/site-packages/nvidia/cuda_nvrtc/lib",
    "venv/lib64/python3.12/site-packages/nvidia/cublas/lib",
    "conda/lib/python3.13/site-packages/nvidia/cu13/lib",
    "conda/lib/python3.9/site-packages/nvidia/cu13/lib",
    "system/lib/python3/dist-packages/nvidia/cublas/lib",
    "home/.local/lib/python3.11/site-packages/nvidia/cu13/lib",
  ].map((path) => join(folder, path));
  for (const path of [...wheels, join(folder, "system/bin/python3")]) mkdirSync(path, { recursive: true });
  const names = { PYTHONPATH: "target", VIRTUAL_ENV: "venv", CONDA_PREFIX: "conda", PATH: "system/bin", HOME: "home" };
  for (const [name, path] of Object.entries(names)) vi.stubEnv(name, join(folder, path));
  vi.stubEnv("PYTHONUSERBASE", "");
  expect(wheelFolders().slice(0, wheels.length)).toEqual(wheels);
});

it("divides every 32-bit index by a multiplication", () => {
  for (const d of [...range(130).slice(1), 641, 768, 50_257, 2 ** 16 + 1, 2 ** 30, 2 ** 31 - 1]) {
    const [, factor, shift] = divisorOf(d).map(BigInt);
    const last = 2 ** 32 - 1 - ((2 ** 32 - 1) % d);
    const indices = [0, d - 1, d, 2 ** 31, last - 1, last, 2 ** 32 - 1].map(BigInt);
    expect(factor).toBeLessThan(2n ** 32n);
    expect(indices.map((x) => (((x * factor) >> 32n) + x) >> shift)).toEqual(indices.map((x) => x / BigInt(d)));
  }
});

it("gives small loops small blocks, and a long sum a whole block", () => {
  const grid = (y) => gridOf(finish(compile({ y })).steps[0].loop, 132);
  expect(grid(Tensor.input("x", [9, 512]).mul(2))).toMatchObject({ blocks: 144, threads: 32 });
  expect(grid(Tensor.input("x", [512, 512]).mul(2))).toMatchObject({ blocks: 1024, threads: 256 });
  expect(grid(Tensor.input("x", [9, 16_384]).sum(1))).toMatchObject({ blocks: 9, threads: 1024 });
});

describe("calls that want kernels at the same time", () => {
  const kernels = range(1000).map((i) => ({ name: `k${i}`, source: "" }));
  const start = (fails = () => false) => {
    const compiled = [];
    const compile = async (own) => {
      await new Promise(setImmediate);
      if (fails()) throw new Error("refused");
      compiled.push(...own);
      return { names: own.map(({ name }) => name) };
    };
    return { compiled, modules: new Modules({ find() {}, compile }, ({ names }) => names.map(() => 1n)) };
  };

  it("compile each once, though the first of them aborts", async () => {
    const [{ compiled, modules }, stop] = [start(), new AbortController()];
    const calls = [
      modules.require(kernels.slice(0, 700), stop.signal),
      modules.require(kernels),
      modules.require(kernels),
    ];
    stop.abort();
    expect((await Promise.allSettled(calls)).map(({ reason }) => reason)).toEqual([
      stop.signal.reason,
      undefined,
      undefined,
    ]);
    expect(compiled).toEqual(kernels);
  });

  it("leave undone what none of them still wants, until one does", async () => {
    const [{ compiled, modules }, stop] = [start(), new AbortController()];
    const call = modules.require(kernels, stop.signal);
    stop.abort();
    await expect(call).rejects.toBe(stop.signal.reason);
    await modules.require([{ name: "last", source: "" }]);
    expect(compiled.length).toBeLessThan(kernels.length / 2);
    await modules.require(kernels);
    expect(compiled).toHaveLength(kernels.length + 1);
  });

  it("all learn of a failure, which is not remembered", async () => {
    let isFailing = true;
    const { modules } = start(() => isFailing);
    await Promise.all([0, 1].map(() => expect(modules.require(kernels.slice(0, 3))).rejects.toThrow("refused")));
    isFailing = false;
    await modules.require(kernels.slice(0, 3));
    expect(modules.functionOf("k2")).toBe(1n);
  });
});

describe.skipIf(!hasCompiler)("on the host", () => {
  let host;
  const count = (name) => host.count(name);
  /** Runs `work` with one setting of the stand-in changed. */
  const given = async (name, value, work, usual = 0) => {
    host.set(name, value);
    try {
      return await work();
    } finally {
      host.set(name, usual);
    }
  };
  const command = (args, env) =>
    spawnSync(process.execPath, ["dist/src/cli/main.js", ...args], {
      env: { ...process.env, ZONOCERT_CUDA_PATH: folder, ZONOCERT_CACHE: join(folder, "command"), ...env },
      encoding: "utf8",
    });
  const open = (cache, options) => new CudaDevice({ searchPath: folder, cacheFolder: join(folder, cache), ...options });
  const doubled = () => ({ y: Tensor.input("x", [2]).mul(2) });
  const x = Float64Array.of(1, 2);
  beforeAll(() => {
    host = buildHostCuda(folder);
  });

  it("compiles once for all processes, and again if the cache is damaged", async () => {
    const compilations = async (cache) => {
      const before = count("compilations");
      expect([...(await run(doubled(), { x }, open(cache))).y]).toEqual([2, 4]);
      return count("compilations") - before;
    };
    expect([await compilations("kept"), await compilations("kept")]).toEqual([1, 0]);
    const cubin = readdirSync(join(folder, "kept"), { recursive: true }).find((file) => file.endsWith(".module"));
    writeFileSync(join(folder, "kept", cubin), "damaged");
    expect([await compilations("kept"), await compilations("kept")]).toEqual([1, 0]);
    writeFileSync(join(folder, "unwritable"), "");
    expect(await compilations("unwritable")).toBe(1);
  });

  it("replays repeated passes from a graph, and reuses freed memory", async () => {
    const device = open("shared");
    const program = load(doubled(), device);
    for (let pass = 0; pass < 2; pass++) await program.run({ x });
    const [launches, allocations] = [count("cuLaunchKernel"), count("allocations")];
    expect([...(await program.run({ x: Float64Array.of(5, 6) })).y]).toEqual([10, 12]);
    expect([count("cuLaunchKernel"), count("graphs")]).toEqual([launches, 1]);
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

  it("compiles once for calls that start together", async () => {
    const [device, before] = [open("together"), count("compilations")];
    const results = await Promise.all(range(4).map(() => run(doubled(), { x }, device)));
    expect([results.map(({ y }) => y[1]), count("compilations") - before]).toEqual([[4, 4, 4, 4], 1]);
  });

  it("waits for its own work only, and no longer than its signal allows", async () => {
    const [device, stop] = [open("shared"), new AbortController()];
    const [quick, slow] = [load(doubled(), device), load(doubled(), device)];
    for (const program of [quick, slow]) await program.run({ x });
    // A warm run launches before its first pause.
    const first = quick.run({ x: Float64Array.of(3, 4) });
    const second = given("delay", 3600, () => slow.run({ x }, { signal: stop.signal }));
    expect([...(await first).y]).toEqual([6, 8]);
    stop.abort();
    await expect(second).rejects.toBe(stop.signal.reason);
    expect(count("pending")).toBeGreaterThan(0);
    expect([...(await slow.run({ x: Float64Array.of(5, 6) })).y]).toEqual([10, 12]);
    for (const program of [quick, slow]) program.dispose();
  });

  it.each([
    ["cuModuleLoadData", 2],
    ["cuModuleGetFunction", 2],
    ["cuLaunchKernel", 2],
    ["cublasDgemmStridedBatched", 3],
    ["cuGraphInstantiateWithFlags", 2],
    ["cuGraphLaunch", 2],
  ])("runs out of memory in %s, and works afterwards", async (call, status) => {
    const device = open("shared");
    const program = load({ y: einsum("ij,jk->ik", random([40, 40], 1).mul(2), random([40, 40], 2)) }, device);
    const twice = async () => [await program.run({}), await program.run({})];
    await expect(given(call, status, twice)).rejects.toThrow(OutOfMemoryError);
    const [first, second] = await twice();
    expect([first.y.every(Number.isFinite), second]).toEqual([true, first]);
    program.dispose();
  });

  it("empties its pool before it gives up on a graph", async () => {
    const device = open("shared");
    const program = load(doubled(), device);
    await program.run({ x });
    device.disposeData(device.allocate(1000));
    const [allocations, tries] = [count("allocations"), count("cuGraphInstantiateWithFlags")];
    await expect(given("cuGraphInstantiateWithFlags", 2, () => program.run({ x }))).rejects.toThrow(OutOfMemoryError);
    expect([count("allocations"), count("cuGraphInstantiateWithFlags")]).toEqual([allocations - 1, tries + 2]);
  });

  it("says that the process must restart after a sticky error, even where cuBLAS meets it first", async () => {
    const device = open("shared");
    const program = load(doubled(), device);
    for (const _ of range(2)) await program.run({ x });
    const [{ gemm }] = finish(compile({ y: einsum("ij,jk->ik", random([40, 40], 1), random([40, 40], 2)) })).steps;
    await given("sticky", 700, async () => {
      await expect(program.run({ x })).rejects.toThrow(/restart the process/);
      expect(() => device.runGemm(gemm, [0n, 0n, 0n])).toThrow(/restart the process/);
      program.dispose();
    });
    expect(device.numDataIds()).toBe(0);
  });

  it.each([2 ** 33, 2 ** 39, 2 ** 45])("measures a rate of %d", async (rate) => {
    const device = await given("skips", 1, () => given("rate", rate, () => open("shared"), 1e10));
    expect([device.flops, device.flopsIn("float32")]).toEqual([rate, 2 * rate]);
  });

  it.each([
    ["a nested batch in one call", [3, 4, 5], 2, [1, 0]],
    ["a call for each row of a batch that is not aligned", [3, 4], 1, [0, 4]],
    ["a long batch in parts", [70_000], 2, [0, 2]],
    ["a long nested batch in parts", [300, 250], 2, [2, 0]],
  ])("makes %s, plainly and in a graph", async (_, extents, width, calls) => {
    const device = open("shared");
    await device.prepare([]);
    const total = extents.reduce((a, b) => a * b);
    const strideOf = (axes) => width * axes.reduce((a, b) => a * b, 1);
    // C = a B for each scalar a and row B, where a is stored with its axes reversed.
    const batch = extents.map((extent, i) => {
      const [before, after] = [strideOf(extents.slice(0, i)), strideOf(extents.slice(i + 1))];
      return { extent, strides: [before, after, after] };
    });
    const matrix = { offset: 0, transposed: false, leading: width };
    const gemm = { m: 1, n: width, k: 1, matrices: [matrix, matrix, matrix], batch };
    const [a, b] = [1, 2].map((seed) => noise(total * width, seed));
    const expected = b.map((value, at) => {
      const indices = batch.map(({ extent, strides }) => (Math.floor(at / strides[1]) % extent) * strides[0]);
      return value * a[indices.reduce((sum, own) => sum + own)];
    });
    const blocks = range(3).map(() => device.allocate(a.length));
    const launch = device.bind({ kind: "gemm", gemm }, blocks);
    const made = () => ["cublasDgemmBatched", "cublasDgemmStridedBatched"].map(count);
    const before = made();
    const replay = device.record(launch);
    expect(made().map((own, i) => own - before[i])).toEqual(calls);
    for (const start of [launch, replay.run]) {
      for (const [i, values] of [a, b, new Float64Array(a.length)].entries()) device.upload(blocks[i], values);
      start();
      await device.idle();
      expectClose(device.download(blocks[2], a.length), expected, 0);
    }
    replay.dispose();
  });

  it("refuses a GPU that is not there, and emulated float64", () => {
    expect(() => open("shared", { device: 1 })).toThrow(/no GPU 1/);
    vi.stubEnv("CUBLAS_EMULATE_DOUBLE_PRECISION", "1");
    expect(() => open("shared")).toThrow(/IEEE arithmetic/);
  });

  it("is what auto takes, and certifies the example as the cpu backend does", async () => {
    const flags = ["--text", EXAMPLE.text, "--positions", "4", "--eps", "0.03", "--json"];
    const onCuda = JSON.parse(command(["robustness", EXAMPLE.model, ...flags]).stdout);
    const property = { kind: "robustness", text: EXAMPLE.text, positions: [4], eps: 0.03 };
    const onCpu = await certify({ model: EXAMPLE.model, property, backend: "cpu" });
    expect(onCuda).toMatchObject({ verdict: "certified", backend: "cuda" });
    expect(onCuda.margin.lower).toBeCloseTo(onCpu.margin.lower, 9);
  });

  it.runIf(process.env.ZONOCERT_TEST_EXTENDED)("is compared with the cpu backend by doctor", () => {
    const { status, stdout } = command(["doctor", "--compare"]);
    expect([status, stdout.match(/the GPU and the CPU agree to .*\n.* ms on the CPU/g)?.length]).toEqual([0, 3]);
  });

  it("fails that comparison if it gives other numbers, and answers unknown if a module does not fit", async () => {
    vi.stubEnv("ZONOCERT_CUDA_PATH", folder);
    vi.stubEnv("ZONOCERT_CACHE", join(folder, "skipping"));
    await resolveOptions({ backend: "cuda", precision: "float32" });
    await given("skips", 1, async () => {
      const property = { kind: "robustness", text: "fine", eps: 0.001 };
      const result = await given("cuModuleLoadData", 2, () => certify({ model: EXAMPLE.model, property }));
      expect(result).toMatchObject({ verdict: "unknown", reason: "memory", backend: "cuda" });
      expect((await compareWithCpu()).map(({ agrees }) => agrees)).toEqual([false, false, false]);
    });
  });

  const trivial = ["robustness", EXAMPLE.model, "--text", "fine", "--eps", "0"];

  it("is passed over by auto, and else refused, if it fails its self-test", () => {
    // Without a path, the stand-in has no compiler for its kernels.
    const env = { PATH: folder, ZONOCERT_CACHE: join(folder, "failing") };
    const fallback = expect.stringContaining("could not compile");
    const on = (backend) => command([...trivial, "--json", "--backend", backend], env);
    expect(JSON.parse(on("auto").stdout)).toMatchObject({ verdict: "certified", backend: "cpu", fallback });
    expect(on("cuda")).toMatchObject({ status: 2, stderr: fallback });
  });

  it("is named in the output if it does not start, unless the driver has no GPU", () => {
    const quick = ["bounds", ...trivial.slice(1), "--domain", "interval"];
    const said = /the GPU was not used: .*cuInit/;
    const suite = join(folder, "suite.json");
    const property = { kind: "robustness", text: "fine", eps: 0 };
    writeFileSync(suite, JSON.stringify([{ model: resolve(EXAMPLE.model), property, domain: "interval" }]));
    expect(command(["suite", suite, "--out", join(folder, "out")], { HOST_INIT_STATUS: "803" }).stderr).toMatch(said);
    expect(command(quick, { HOST_INIT_STATUS: "803" }).stdout).toMatch(said);
    expect(command(quick, { HOST_INIT_STATUS: "100" }).stdout).toMatch(/on cpu .*\n$/);
  });
});
