// Small suites on disk, and the built command as a process of its own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, vi } from "vitest";
import { range } from "../../kernels/shape.js";
import { saved } from "./families.js";
import { Writer } from "./onnx.js";

/** Its class is that of the larger input, or with `sign` −1 of the smaller. */
export const scaled = (sign = 1) =>
  ((w) => w.finish(w.op("Mul", [w.input("x", [1, 2]), w.tensor([sign, sign])])))(new Writer());

export const lines = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join("");

/** The even instances hold, and the odd ones do not. */
export function numbered(folder, count) {
  const defaults = { model: "net.onnx", property: { kind: "robustness", input: [1, 0], norm: "inf" } };
  const instances = range(count).map((i) => ({ name: `${i}`, property: { eps: i % 2 ? 0.9 : 0.1 } }));
  saved(folder, { "net.onnx": scaled(), "suite.jsonl": lines([{ defaults }, ...instances]) });
  return { file: join(folder, "suite.jsonl"), out: join(folder, "out") };
}

export const textOf = (out, name = "results.jsonl") =>
  existsSync(join(out, name)) ? readFileSync(join(out, name), "utf8") : "";

export const resultsOf = (out) =>
  textOf(out)
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));

export const verdictsOf = (out) =>
  resultsOf(out)
    .map(({ name, result }) => [Number(name), result?.verdict])
    .sort(([a], [b]) => a - b);

export const expectedVerdicts = (count) => range(count).map((i) => [i, i % 2 ? "falsified" : "certified"]);

export const until = (test) => vi.waitUntil(test, { timeout: 90_000, interval: 10 });

const started = [];
afterEach(() => {
  for (const child of started.splice(0)) child.kill("SIGKILL");
});

export function start(command, args) {
  const child = Object.assign(spawn(command, args), { said: "" });
  for (const stream of [child.stdout, child.stderr])
    stream.on("data", (text) => {
      child.said += text;
    });
  started.push(child);
  return Object.assign(child, { ended: once(child, "close").then(([status]) => status) });
}

export const zonocert = (...args) => start(process.execPath, ["dist/src/cli/main.js", ...args]);
