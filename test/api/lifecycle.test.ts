// Stopping, memory, leaks and concurrency.

import tf from "@tensorflow/tfjs-core";
import { expect, it, vi } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { range } from "../../kernels/shape.js";
import { decideData } from "../../src/dataset.js";
import { certify, InputError, loadModel } from "../../src/index.js";
import { EXAMPLE, noise } from "../support/run.js";
import { transformer } from "../support/transformers.js";

const device = openBackend("auto");
const { bytes } = transformer({ activation: "relu" });
const tiny = (seed, eps) => ({
  kind: "robustness",
  input: { data: noise(24, seed), shape: [4, 6] },
  positions: [1 + (seed % 2)],
  eps,
});
const search = {
  model: EXAMPLE.model,
  property: { kind: "robustness", text: EXAMPLE.text, positions: [4], maxRadius: true },
};

it("leaks nothing over a thousand calls, whatever their end", async () => {
  const [before, tensors] = [device.numDataIds(), tf.engine().state.numTensors];
  const model = await loadModel(bytes);
  const [held, ends] = [[], new Set()];
  for (const i of range(1000)) {
    const stop = new AbortController();
    const onProgress = ({ stage }) => i % 50 === 7 && stage === "bound" && stop.abort("stopped");
    const options = {
      model,
      property: tiny(i % 250, i % 50 === 9 ? 50 : 1e-3),
      signal: stop.signal,
      onProgress,
      maxMemory: i % 50 === 8 ? 1 : undefined,
    };
    ends.add(await certify(options).then(({ verdict }) => verdict, String));
    held.push(device.numDataIds());
  }
  expect([...ends]).toEqual(expect.arrayContaining(["certified", "falsified", "unknown", "stopped"]));
  expect(Math.max(...held.slice(500))).toBeLessThanOrEqual(Math.max(...held.slice(0, 500)));
  model.dispose();
  await certify({ model: bytes, property: tiny(0, 1e-3) });
  expect([device.numDataIds(), tf.engine().state.numTensors]).toEqual([before, tensors]);
  await expect(certify({ model, property: tiny(0, 0) })).rejects.toThrow(InputError);
});

it("gives concurrent calls the results that they get alone, even if one is aborted and the model disposed", async () => {
  const before = device.numDataIds();
  const model = await loadModel(bytes);
  const call = async (i, signal) => ({
    ...(await certify({ model, property: tiny(i, 10 ** ((i % 4) - 3)), signal })),
    seconds: 0,
  });
  const alone = [];
  for (const i of range(12)) alone.push(await call(i));
  const stop = new AbortController();
  const [aborted, together] = [call(3, stop.signal), Promise.all(range(12).map((i) => call(i)))];
  setImmediate(() => stop.abort(new Error("stopped")));
  model.dispose();
  await expect(aborted).rejects.toThrow("stopped");
  expect(await together).toEqual(alone);
  expect(device.numDataIds()).toBe(before);
});

it("compiles once for calls that come together, and gives them the launches of one", async () => {
  const model = await loadModel(bytes);
  const [launches, stages] = [vi.spyOn(device, "bind"), []];
  const onProgress = ({ stage }) => stages.push(stage);
  const call = (maxMemory) => certify({ model, property: tiny(0, 1e-3), domain: "zonotope", onProgress, maxMemory });
  const count = async (calls) => {
    launches.mockClear();
    for (const { verdict } of await Promise.all(range(calls).map(() => call()))) expect(verdict).toBe("certified");
    return [launches.mock.calls.length, stages.splice(0).filter((stage) => stage === "prepare").length];
  };
  const [together, alone] = [await count(4), await count(1)];
  // The plans are those of the values, the heads' weights and the bound.
  expect([together, alone[1]]).toEqual([[alone[0], 3], 0]);
  launches.mockRestore();
  // One call's limit is not the others'.
  const ends = await Promise.all([call(1), call(), call()]);
  expect(ends.map(({ verdict, reason }) => reason ?? verdict)).toEqual(["memory", "certified", "certified"]);
  model.dispose();
});

it("decides rows side by side as it does in turn, and gives an undecided one its whole time", async () => {
  const model = await loadModel(EXAMPLE.model);
  const data = ["good film", "bad film", "", "dull cast", "fine cast"];
  const property = { kind: "robustness", data, positions: [1], eps: 0.01 };
  const outcomes = async (width, shared = 600) => {
    const decide = (row, _, most) => certify({ model, property: row, timeout: most && shared });
    const { rows } = await decideData(model, property, { decide, onProgress() {}, width });
    return rows.map(({ verdict, margin, error }) => error ?? [verdict, margin.lower.toFixed(9)]);
  };
  const inTurn = await outcomes(1);
  expect(inTurn.flat().filter((word) => word === "certified")).toHaveLength(4);
  expect([await outcomes(4), await outcomes(4, 1e-3)]).toEqual([inTurn, inTurn]);
  model.dispose();
});

it("prints no warning when many calls share a signal", async () => {
  const [model, warn, { signal }] = [await loadModel(bytes), vi.spyOn(process, "emitWarning"), new AbortController()];
  await Promise.all(range(16).map(() => certify({ model, property: tiny(0, 0), signal })));
  expect(warn).not.toHaveBeenCalled();
  model.dispose();
});

it("leaves the application's tfjs backend alone", async () => {
  const backends = [tf.getBackend(), tf.engine().backendNames()];
  await certify({ model: bytes, property: tiny(0, 0) });
  expect([tf.getBackend(), tf.engine().backendNames()]).toEqual(backends);
});

it("rejects with the signal's reason, before it starts and in mid-run", async () => {
  const reason = new Error("enough");
  await expect(certify({ ...search, signal: AbortSignal.abort(reason) })).rejects.toBe(reason);
  for (const when of ["prepare", "bound"]) {
    const stop = new AbortController();
    await expect(
      certify({ ...search, signal: stop.signal, onProgress: ({ stage }) => stage === when && stop.abort(reason) }),
    ).rejects.toBe(reason);
  }
});

it("resolves as unknown on a timeout", async () => {
  expect(await certify({ ...search, timeout: 1e-3 })).toMatchObject({
    verdict: "unknown",
    reason: "timeout",
    radius: { certified: 0 },
  });
});

it("keeps the radius that was proved before a timeout", async ({ onTestFinished }) => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  let proved = 0;
  const onProgress = ({ radius }) => {
    proved = radius?.certified ?? proved;
    if (proved > 0) vi.runAllTimers();
  };
  const result = await certify({ model: bytes, property: { ...tiny(1), maxRadius: true }, onProgress });
  expect(result).toMatchObject({ verdict: "certified", reason: "timeout" });
  expect([result.radius.certified >= proved, result.radius.falsified]).toEqual([true, undefined]);
});

it.each(["1KiB", "8MiB"])("finds out that a bound does not fit in %s before it starts", async (maxMemory) => {
  const stages = new Set();
  const property = { kind: "robustness", text: EXAMPLE.text, eps: 0.001 };
  const result = await certify({
    model: EXAMPLE.model,
    property,
    domain: "zonotope",
    maxMemory,
    onProgress: ({ stage }) => stages.add(stage),
  });
  expect(result).toMatchObject({
    verdict: "unknown",
    reason: "memory",
    detail: expect.stringMatching(/needs (over )?[\d.]+ MiB/),
  });
  expect(stages).not.toContain("bound");
});
