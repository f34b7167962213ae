// Checks an installed copy's GPU: it bounds the bundled model there and on the CPU, and compares the numbers.

import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { BackendName, Precision } from "../kernels/device.js";
import { certify } from "./certify.js";
import type { DomainName } from "./domains/index.js";
import { loadModel, type Model } from "./model/model.js";

export interface BoundComparison {
  readonly domain: DomainName;
  readonly precision: Precision;
  /** The largest gap between the two backends' bounds, over 1 + their size. It is absent if either gave none. */
  readonly difference?: number;
  readonly agrees: boolean;
  /** Why there is no bound, if there is none. */
  readonly detail?: string;
  /** `first` includes planning and compiling. */
  readonly seconds: { readonly first: number; readonly gpu: number; readonly cpu: number };
}

const PROPERTY = { kind: "bounds", text: "a warm film", positions: [2], eps: 0.001 } as const;

/** The backends add in different orders, so they agree only up to rounding. */
const CASES = [
  { domain: "interval", precision: "float64", tolerance: 1e-9 },
  { domain: "zonotope", precision: "float64", tolerance: 1e-9 },
  { domain: "zonotope", precision: "float32", tolerance: 1e-5 },
] as const;

/** On a GPU the first launches each kernel, the second records graphs and the third only replays them. */
const RUNS = { cuda: 3, cpu: 2 };

/** This file is one folder deeper once it is built. */
const bundledModel = (): string => {
  const paths = ["../..", ".."].map((root) => fileURLToPath(new URL(`${root}/fixtures/sst-3`, import.meta.url)));
  return paths.find((path) => existsSync(path)) ?? paths[0];
};

async function compareOne(model: Model, device: number, own: (typeof CASES)[number]): Promise<BoundComparison> {
  const { domain, precision, tolerance } = own;
  const runs = async (backend: BackendName & keyof typeof RUNS) => {
    const results = [];
    while (results.length < RUNS[backend])
      results.push(await certify({ model, property: PROPERTY, backend, device, domain, precision }));
    return results;
  };
  const [gpu, cpu] = [await runs("cuda"), await runs("cpu")];
  const seconds = { first: gpu[0].seconds, gpu: gpu[RUNS.cuda - 1].seconds, cpu: cpu[RUNS.cpu - 1].seconds };
  const failed = [...gpu, ...cpu].find(({ lower, upper }) => !(lower && upper));
  if (failed) return { domain, precision, agrees: false, detail: `on ${failed.backend}, ${failed.detail}`, seconds };
  const [expected, ...actual] = [cpu[0], ...gpu].map(({ lower = [], upper = [] }) => [...lower, ...upper]);
  const gaps = actual.flatMap((ends) => expected.map((end, i) => Math.abs(ends[i] - end) / (1 + Math.abs(end))));
  const difference = Math.max(...gaps);
  return { domain, precision, difference, agrees: difference <= tolerance, seconds };
}

/** Rejects with `InputError` if the cuda backend does not start. */
export async function compareWithCpu(device = 0): Promise<BoundComparison[]> {
  const model = await loadModel(bundledModel());
  try {
    const comparisons: BoundComparison[] = [];
    for (const own of CASES) comparisons.push(await compareOne(model, device, own));
    return comparisons;
  } finally {
    model.dispose();
  }
}
