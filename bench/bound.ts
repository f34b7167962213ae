// Measures one model on one backend. It runs in a process of its own, so that its peak memory is its own.
// usage: bound.js MODEL BACKEND TEXT POSITION

import { openBackend } from "../kernels/backends.js";
import { range } from "../kernels/shape.js";
import { type BackendName, certify, loadModel, type RobustnessProperty, type RobustnessResult } from "../src/index.js";

export interface Measurement {
  readonly radii: Record<"2" | "inf", RobustnessResult["radius"]>;
  /** Seconds for the first call, which compiles, and the median of the warm ones. */
  readonly first: number;
  readonly warm: number;
  readonly search: number;
  /** After the ℓ2 bounds: the process's peak resident bytes, and those of the backend's tensors. */
  readonly residentBytes: number;
  readonly tensorBytes: number;
}

const [WARM_UP, TIMED] = [5, 9];

const [path, backend, text, position] = process.argv.slice(2) as [string, BackendName, string, string];
const model = await loadModel(path);
const check = (claim: Partial<RobustnessProperty>): Promise<RobustnessResult> =>
  certify({
    model,
    backend,
    domain: "zonotope",
    property: { kind: "robustness", text, positions: [Number(position)], ...claim },
  });

const seconds: number[] = [];
for (const _ of range(WARM_UP + TIMED)) {
  // A bound takes the same time at any radius. A tiny one holds, so that no attack follows.
  const result = await check({ eps: 1e-6 });
  if (result.verdict !== "certified") throw new Error(`${path} is not certified: ${result.detail}`);
  seconds.push(result.seconds);
}
const memory = {
  residentBytes: process.resourceUsage().maxRSS * 1024,
  tensorBytes: openBackend(backend).memory().numBytes,
};
const [two, infinity] = [await check({ maxRadius: true }), await check({ maxRadius: true, norm: "inf" })];
const measurement: Measurement = {
  radii: { 2: two.radius, inf: infinity.radius },
  first: seconds[0],
  warm: seconds.slice(WARM_UP).sort((a, b) => a - b)[TIMED >> 1],
  search: two.seconds,
  ...memory,
};
console.log(JSON.stringify(measurement));
