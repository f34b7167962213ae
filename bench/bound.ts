// Measures one model on one backend. It runs in a process of its own, so that its peak memory is its own.
// usage: bound.js MODEL BACKEND TEXT POSITION

import { openBackend } from "../kernels/backends.js";
import { range } from "../kernels/shape.js";
import { type BackendName, type CertifyOptions, certify, loadModel, type RobustnessProperty } from "../src/index.js";
import { MOST_COPIES } from "../src/search/company.js";

export interface Searched {
  readonly certified?: number;
  readonly falsified?: number;
  readonly seconds: number;
}

export interface Measurement {
  readonly searches: Record<"two" | "infinity" | "float32" | "auto", Searched>;
  /** Seconds for the first call, which compiles, and the medians of warm ones. */
  readonly first: number;
  readonly warm: number;
  readonly float32: number;
  /** Bounds a second, from many calls at once. */
  readonly together: number;
  /** After the first bounds: the process's peak resident bytes, and those of the backend's tensors. */
  readonly residentBytes: number;
  readonly tensorBytes: number;
}

const [WARM_UP, TIMED] = [5, 9];

const [path, backend, text, position] = process.argv.slice(2) as [string, BackendName, string, string];
const model = await loadModel(path);

type Options = Pick<CertifyOptions, "domain" | "precision">;

async function check(claim: Partial<RobustnessProperty>, options?: Options): Promise<Searched> {
  const property = { kind: "robustness", text, positions: [Number(position)], ...claim } as const;
  const { verdict, detail, radius, seconds } = await certify({
    model,
    backend,
    domain: "zonotope",
    ...options,
    property,
  });
  if (verdict !== "certified") throw new Error(`${path} is not certified: ${detail}`);
  return { ...radius, seconds };
}

// A bound takes the same time at any radius. A tiny one holds, so that no attack follows.
const bound = (options?: Options): Promise<Searched> => check({ eps: 1e-6 }, options);

/** The seconds of the first of many runs, and the median of the warm ones. */
async function time(run: () => Promise<unknown>, warmUp = WARM_UP, timed = TIMED): Promise<[number, number]> {
  const seconds: number[] = [];
  for (const _ of range(warmUp + timed)) {
    const start = performance.now();
    await run();
    seconds.push((performance.now() - start) / 1000);
  }
  return [seconds[0], seconds.slice(warmUp).sort((a, b) => a - b)[timed >> 1]];
}

const [first, warm] = await time(bound);
const memory = {
  residentBytes: process.resourceUsage().maxRSS * 1024,
  tensorBytes: openBackend(backend).memory().numBytes,
};
const [, float32] = await time(() => bound({ precision: "float32" }));
const [, many] = await time(() => Promise.all(range(MOST_COPIES).map(() => bound())), 2, 1);
const search = { maxRadius: true };
const searches = {
  two: await check(search),
  infinity: await check({ ...search, norm: "inf" }),
  float32: await check(search, { precision: "float32" }),
  auto: await check(search, { domain: "auto" }),
};
const measurement: Measurement = { searches, first, warm, float32, together: MOST_COPIES / many, ...memory };
console.log(JSON.stringify(measurement));
