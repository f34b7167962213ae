// Workers that hold several instances: which ones share, and that none pays for another.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, it } from "vitest";
import { runSuite } from "../../dist/src/index.js";
import { Dispatcher } from "../../src/suite/dispatch.js";
import { saved } from "../support/families.js";
import { noise, scratchFolder } from "../support/run.js";
import { expectedVerdicts, lines, numbered, resultsOf, verdictsOf } from "../support/suites.js";
import { transformer } from "../support/transformers.js";

const folder = scratchFolder();

const taskOf = (key, model = "m", property = { kind: "robustness" }) => ({
  key,
  hashes: { model },
  entry: { property },
});

/** Runs tasks on a worker that ends all that it holds at once. `isHeldBack` is given their keys. */
async function dispatch(tasks, { stack = 3, memory = undefined, isHeldBack = () => false } = {}) {
  const [held, waves] = [[], []];
  const worker = { run: ({ key }, limit) => new Promise((end) => held.push({ key, limit, end })) };
  const dispatcher = new Dispatcher([worker], stack, memory);
  const outcomes = Promise.all(tasks.map((task) => dispatcher.run(task)));
  while (held.length > 0) {
    const keys = held.map(({ key }) => key);
    waves.push(held.map(({ key, limit = "" }) => key + limit).join(""));
    const ending = isHeldBack(keys) ? { outcome: { error: "died" }, isHeldBack: true } : { outcome: {} };
    for (const { end } of held.splice(0)) end(ending);
    await setImmediate();
  }
  return { waves, outcomes: await outcomes };
}

it("stacks neighbours of one model, and runs queries and data sets alone", async () => {
  const { waves } = await dispatch([
    ...[..."abcd"].map((key) => taskOf(key)),
    taskOf("e", "n"),
    taskOf("f", "n", { kind: "bounds" }),
    taskOf("g", "n", { kind: "vnnlib" }),
    taskOf("h", "n", { kind: "robustness", data: "texts.txt" }),
    taskOf("i", "n"),
  ]);
  expect(waves).toEqual(["abc", "d", "ef", "g", "h", "i"]);
});

it("blames a crash only on the instance that crashes alone", async () => {
  const tasks = [..."abc"].map((key) => taskOf(key));
  const { waves, outcomes } = await dispatch(tasks, { isHeldBack: (keys) => keys.includes("b") });
  expect([waves.sort(), outcomes]).toEqual([
    ["a", "abc", "b", "c"],
    [{}, { error: "died" }, {}],
  ]);
});

it("lifts a shared limit on memory from an instance that it held back", async () => {
  expect((await dispatch([taskOf("a")], { memory: 8, isHeldBack: () => true })).waves).toEqual(["a8", "a"]);
});

it.runIf(process.platform === "linux")("loses no instance to a worker that dies while it holds several", async () => {
  const { file, out } = numbered(join(folder, "killed"), 24);
  const onProgress = ({ rows }) => {
    if (rows.done !== 4) return;
    const worker = Number(readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, "utf8"));
    // While it is stopped, it is given as many as it may hold.
    process.kill(worker, "SIGSTOP");
    setTimeout(() => process.kill(worker, "SIGKILL"), 300);
  };
  expect((await runSuite({ file, out, stack: 4, onProgress })).errors).toEqual([]);
  expect(verdictsOf(out)).toEqual(expectedVerdicts(24));
  expect(resultsOf(out).map(({ stacked }) => stacked)).toEqual(expect.arrayContaining([4, undefined]));
  expect((await runSuite({ file, out })).resumed).toBe(24);
});

it("records a shortage only from a run alone, even one that the result does not show", async () => {
  const { bytes } = transformer({ activation: "relu" });
  const property = { kind: "bounds", input: { data: [...noise(24, 1)], shape: [4, 6] }, positions: [1], eps: 0.01 };
  const limits = [0, 15.5, 16, 16.5, 20].map((bits) => ({ name: `${bits}`, maxMemory: 2 ** bits }));
  const listed = [{ defaults: { model: "net.onnx", property } }, ...limits, { name: "late", timeout: 1e-9 }];
  const own = saved(join(folder, "short"), { "net.onnx": bytes, "suite.jsonl": lines(listed) });
  await runSuite({ file: join(own, "suite.jsonl"), out: own, stack: 8 });
  const seen = resultsOf(own).map(({ result, stacked }) => `${result.reason} ${stacked ? "shared" : "alone"}`);
  expect(new Set(seen)).toEqual(new Set(["memory alone", "timeout alone", "undefined alone", "undefined shared"]));
});
