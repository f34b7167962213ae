// Runs a competition benchmark, a process for each instance, and sets each half of it beside the official results.

import { spawnSync } from "node:child_process";
import { appendFileSync, mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { compare } from "../src/index.js";
import { readInstances } from "../src/suite/records.js";
import { figure, header, row } from "./table.js";

const program = new Command("competition")
  .argument("<instances>", "an instances.csv")
  .argument("<official>", "α,β-CROWN's results.csv for it")
  .option("--timeout <seconds>", "a cap on each instance's own", Number, Number.POSITIVE_INFINITY)
  .option("--every <count>", "run one pair of rows in this many", Number, 1)
  .parse();
const [[file, official], { timeout: cap, every }] = [program.args, program.opts()];
const script = fileURLToPath(new URL("../../bench/vnncomp/run_instance.sh", import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "zonocert-"));
const halves = ["even", "odd"];

let overrun = 0;
for (const [i, { onnx, vnnlib, timeout = 600 }] of (await readInstances(file)).entries()) {
  if ((i >> 1) % every !== 0) continue;
  const [answer, limit, start] = [join(folder, "answer"), Math.min(timeout, cap), performance.now()];
  const paths = [onnx, vnnlib].map((name) => resolve(dirname(file), name));
  spawnSync(script, ["v1", "", ...paths, answer, `${limit}`]);
  const seconds = (performance.now() - start) / 1000;
  overrun = Math.max(overrun, seconds - limit);
  const [word] = readFileSync(answer, "utf8").split("\n", 1);
  appendFileSync(join(folder, `${halves[i % 2]}.csv`), `${["bench", onnx, vnnlib, 0, word, seconds]}\n`);
}

header(["Rows", "Instances", "Ours", "Theirs", "Contradictions", "Our median", "Theirs, on the same"]);
for (const half of halves) {
  const { matched, solved, contradictions, times } = await compare(join(folder, `${half}.csv`), official);
  const medians = [times?.ours, times?.theirs].map((seconds) => (seconds ? `${figure(seconds)} s` : ""));
  row([half, ...[matched, solved.ours, solved.theirs, contradictions.length].map(String), ...medians]);
}
console.log(`\nNo process outlived its limit by more than ${figure(overrun)} s. The results are in ${folder}.`);
