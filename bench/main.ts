// Prints radius, time and peak memory for each model on each backend that works here.

import { execFileSync } from "node:child_process";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { openBackend } from "../kernels/backends.js";
import { type BackendName, doctor } from "../src/index.js";
import type { Measurement, Searched } from "./bound.js";
import { measureKernels } from "./kernels.js";
import { figure, header, mebibytes, peerFigure, row } from "./table.js";

const program = new Command("bench")
  .argument("[models...]", "model folders", ["fixtures/sst-3"])
  .option("--text <text>", "the input", "a warm , funny , engaging film .")
  .option("--position <n>", "the token that moves", "4")
  .option("--backend <name>", "only this backend")
  .option("--peer <command>", "a command that bounds the model in $MODEL, and prints its seconds a bound last")
  .parse();
const [models] = program.processedArgs as [string[]];
const options = program.opts<{ text: string; position: string; backend?: string; peer?: string }>();

function node(script: string, ...args: string[]): string {
  const path = fileURLToPath(new URL(script, import.meta.url));
  return execFileSync(process.execPath, [path, ...args], { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
}

/** Each figure, by its name. */
function measureModel(model: string, backend: BackendName): Record<string, string> {
  const { text, position, peer } = options;
  const { searches, first, warm, float32, together, residentBytes, tensorBytes }: Measurement = JSON.parse(
    node("bound.js", model, backend, text, position),
  );
  const theirs = peerFigure(peer, model);
  const flags = ["--text", text, "--positions", position, "--eps", `${searches.two.certified}`, "--backend", backend];
  const start = performance.now();
  node("../src/cli/main.js", "robustness", model, ...flags);
  const command = (performance.now() - start) / 1000;
  const radius = ({ certified, falsified, seconds }: Searched): string =>
    `${certified} (${falsified ?? "none"}) in ${figure(seconds)} s`;
  return {
    "": `${basename(model)} on ${backend}`,
    "ℓ2 radius (attack), `auto`": radius(searches.auto),
    "ℓ2 radius (attack)": radius(searches.two),
    "ℓ∞ radius (attack)": radius(searches.infinity),
    "ℓ2 radius (attack), float32": radius(searches.float32),
    Command: `${figure(command)} s`,
    "First bound": `${figure(first)} s`,
    "Warm bound": `${figure(warm)} s`,
    "Warm bound, float32": `${figure(float32)} s`,
    "Bounds a second, from many calls at once": figure(together),
    "Peak memory (tensors)": `${mebibytes(residentBytes)} (${mebibytes(tensorBytes)})`,
    ...(theirs && { "The peer's bound (ours over that)": `${figure(theirs)} s (${figure(warm / theirs)})` }),
  };
}

const backends = (await doctor()).backends.filter(({ name }) => (options.backend ?? name) === name);
for (const { name, available, detail } of backends)
  console.log(`${name}: ${available ? "" : "not measured, as "}${detail}`);
const working = backends.filter(({ available }) => available).map(({ name }) => name);

const columns = models.flatMap((model) => working.map((backend) => measureModel(model, backend)));
for (const [i, name] of Object.keys(columns[0] ?? {}).entries())
  (i === 0 ? header : row)([name, ...columns.map((column) => column[name])]);

header(["Backend", "Large GEMM", "128³ GEMMs", "Fused reduction", "Launch"]);
for (const backend of working) {
  const { largeGemm, smallGemm, bandwidth, launch } = await measureKernels(openBackend(backend));
  row([
    backend,
    `${figure(largeGemm / 1e9)} GFLOP/s`,
    `${figure(smallGemm / 1e9)} GFLOP/s`,
    `${figure(bandwidth / 1e9)} GB/s`,
    `${figure(launch * 1e6)} µs`,
  ]);
}
