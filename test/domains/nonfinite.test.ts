// A NaN or an infinity, wherever it arises, never ends in a proof.

import { afterEach, describe, expect, it, vi } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { CpuDevice } from "../../kernels/cpu/device.js";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { METHODS } from "../../src/domains/index.js";
import { certify, loadModel } from "../../src/index.js";
import { graphOf, load, noise } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const POISONS = [Number.NaN, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];

afterEach(() => vi.restoreAllMocks());

describe.each(["einsum, filled mask, ReLU", "nothing fused"])("%s", (name) => {
  it.each(Object.keys(METHODS))("in any result of any kernel, it reaches the bound: %s", async (domain) => {
    const { root, x, centre } = await graphOf(transformer({ ...ZOO[name], n: 4, d: 4 }).bytes);
    const region = { centre: x, radius: Tensor.of(1e-6), positions: [1], norm: 2 };
    const launches = [];
    const device = new CpuDevice();
    const bind = device.bind.bind(device);
    device.bind = (step, blocks) => {
      launches.push({ call: bind(step, blocks), step, blocks });
      return launches.at(-1).call;
    };
    const program = load(
      {
        lower: finish(METHODS[domain].bound(root, region, { room: 1 / 0 }))
          .box()
          .lower(),
      },
      device,
    );
    expect((await program.run({ x: centre })).lower.every(Number.isFinite)).toBe(true);

    const { steps, outputs } = program.plan;
    expect(launches).toHaveLength(steps.length);
    const memory = new Map(
      steps.flatMap(({ buffers }, i) => buffers.map((buffer, j) => [buffer, launches[i].blocks[j].memory])),
    );
    const { buffer: result, size } = outputs.get("lower");
    const survivors = [];
    for (const [at, { writes }] of steps.entries()) {
      const buffer = writes[at % writes.length];
      for (const [i, { call }] of launches.entries()) {
        call();
        if (i === at) memory.get(buffer).fill(POISONS[at % 3]);
      }
      if (memory.get(result).subarray(0, size).some(Number.isFinite)) survivors.push(at);
    }
    expect(survivors).toEqual([]);
  });
});

it.each(POISONS)("a bound of %f, at any stage, is not certified", async (poison) => {
  const model = await loadModel(transformer({ activation: "relu" }).bytes);
  const options = {
    model,
    backend: "cpu",
    domain: "zonotope",
    property: { kind: "robustness", input: { data: noise(24, 1), shape: [4, 6] }, eps: 1e-4 },
  };
  const device = openBackend("cpu");
  const runLoop = device.runLoop.bind(device);
  let [count, target] = [0, -1];
  vi.spyOn(device, "runLoop").mockImplementation((loop, operands) => {
    runLoop(loop, operands);
    const { buffer } = loop.statements.find(({ kind }) => kind === "store") ?? loop.accumulators[0];
    if (count++ === target) operands[buffer].fill(poison);
  });
  expect((await certify(options)).verdict).toBe("certified");
  const total = count;
  for (const at of range(24).map((i) => Math.floor((i * (total - 1)) / 23))) {
    [count, target] = [0, at];
    const { verdict, margin } = await certify(options);
    expect([verdict, margin.lower]).toEqual(["unknown", undefined]);
  }
});

it("plain bounds are not certified beside a nominal value that is not finite", async () => {
  vi.spyOn(openBackend("cpu"), "download").mockImplementationOnce((_, size) => new Float64Array(size).fill(Number.NaN));
  const property = { kind: "bounds", input: { data: noise(24, 1), shape: [4, 6] }, eps: 1e-4 };
  const result = await certify({ model: transformer().bytes, backend: "cpu", property });
  expect(result).toMatchObject({ verdict: "unknown", reason: "numeric" });
});

it("a device error rejects", async () => {
  vi.spyOn(openBackend("cpu"), "download").mockImplementation(() => {
    throw new Error("device lost");
  });
  const property = { kind: "robustness", input: { data: noise(24, 1), shape: [4, 6] }, eps: 0 };
  await expect(certify({ model: transformer().bytes, backend: "cpu", property })).rejects.toThrow("device lost");
});
