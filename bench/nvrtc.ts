// The CPU time that NVRTC takes before a model's first bound. It needs NVRTC, and no GPU.
// usage: nvrtc.js [MODEL [TEXT [POSITION [ARCHITECTURE]]]]

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { openBackend } from "../kernels/backends.js";
import { Compiler } from "../kernels/cuda/compiler.js";
import { loadNvrtc } from "../kernels/cuda/libraries.js";
import { Modules } from "../kernels/cuda/modules.js";
import { printKernel } from "../kernels/cuda/print.js";
import { TABLE_KERNEL } from "../kernels/cuda/products.js";
import type { Loop } from "../kernels/loop.js";
import { selfTest } from "../kernels/selftest.js";
import { certify } from "../src/index.js";

const RUNS = 3;
const [model = "fixtures/sst-3", text = "a warm , funny , engaging film .", position = "4", architecture = "90"] =
  process.argv.slice(2);
const nvrtc = loadNvrtc(process.env.ZONOCERT_CUDA_PATH ?? "", 13);

// The CPU runs the plans that a GPU would, and its programs say which loops they need.
const programs: (readonly Loop[])[] = [];
const cpu = openBackend("cpu");
const prepare = cpu.prepare.bind(cpu);
cpu.prepare = (loops, signal) => {
  programs.push(loops);
  return prepare(loops, signal);
};
await selfTest(cpu, "float64");
const property = { kind: "robustness", text, positions: [Number(position)], eps: 1e-6 } as const;
await certify({ model, property, backend: "cpu", domain: "zonotope" });
const kernels = programs.map((loops) => [TABLE_KERNEL, ...loops.map(printKernel)]);

const seconds: string[] = [];
let version = "";
for (let run = 0; run < RUNS; run++) {
  const cache = mkdtempSync(join(tmpdir(), "zonocert-"));
  try {
    const compiler = new Compiler(nvrtc, Number(architecture), cache);
    version = compiler.version;
    const modules = new Modules(compiler, ({ names }) => names.map(() => 0n));
    const start = process.cpuUsage();
    for (const own of kernels) await modules.require(own);
    const { user, system } = process.cpuUsage(start);
    seconds.push(((user + system) / 1e6).toFixed(2));
  } finally {
    rmSync(cache, { recursive: true });
  }
}
const distinct = new Set(kernels.flat().map(({ name }) => name)).size;
console.log(
  `NVRTC ${version}: ${distinct} kernels for ${programs.flat().length} loops, ${seconds.join(", ")} CPU-seconds`,
);
