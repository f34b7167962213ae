// Prints radius, time and peak memory for each model on each backend that works here.

import { execFileSync } from "node:child_process";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { openBackend } from "../kernels/backends.js";
import { type BackendName, doctor } from "../src/index.js";
import type { Measurement } from "./bound.js";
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

function measureModel(model: string, backend: BackendName): string[] {
  const { text, position, peer } = options;
  const { radii, first, warm, search, residentBytes, tensorBytes }: Measurement = JSON.parse(
    node("bound.js", model, backend, text, position),
  );
  const theirs = peerFigure(peer, model);
  const start = performance.now();
  node(
    "../src/cli/main.js",
    "robustness",
    model,
    "--text",
    text,
    "--positions",
    position,
    "--eps",
    `${radii[2]?.certified}`,
    "--backend",
    backend,
  );
  const command = (performance.now() - start) / 1000;
  return [
    basename(model),
    backend,
    ...[radii[2], radii.inf].map((radius) => `${radius?.certified} (${radius?.falsified ?? "none"})`),
    ...[warm, first, command, search].map((seconds) => `${figure(seconds)} s`),
    `${mebibytes(residentBytes)} (${mebibytes(tensorBytes)})`,
    ...(theirs ? [`${figure(theirs)} s`, figure(warm / theirs)] : []),
  ];
}

const backends = (await doctor()).backends.filter(({ name }) => (options.backend ?? name) === name);
for (const { name, available, detail } of backends)
  console.log(`${name}: ${available ? "" : "not measured, as "}${detail}`);
const working = backends.filter(({ available }) => available).map(({ name }) => name);

const peerColumns = options.peer ? ["Peer", "Warm / peer"] : [];
header([
  "Model",
  "Backend",
  "ℓ2 radius (attack)",
  "ℓ∞ radius (attack)",
  "Warm bound",
  "First bound",
  "Command",
  "Radius search",
  "Peak memory (tensors)",
  ...peerColumns,
]);
for (const model of models) for (const backend of working) row(measureModel(model, backend));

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
