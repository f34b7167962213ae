// The rates of a backend's kernels, which are the limits for everything above them.

import Benchmark from "benchmark";
import type { Device } from "../kernels/device.js";
import { einsum } from "../kernels/einsum.js";
import { compile } from "../kernels/plan.js";
import { Program } from "../kernels/program.js";
import { range } from "../kernels/shape.js";
import { finish } from "../kernels/task.js";
import { Tensor } from "../kernels/tensor.js";
import { uniform } from "../src/search/random.js";

export interface Rates {
  /** Operations a second at best, for one large product and for a batch of small ones. */
  readonly largeGemm: number;
  readonly smallGemm: number;
  /** Bytes a second that a fused map and reduction reads. */
  readonly bandwidth: number;
  /** Seconds a launch. */
  readonly launch: number;
}

const data = (shape: number[]): Tensor =>
  Tensor.data(Float64Array.from({ length: shape.reduce((a, b) => a * b) }, uniform(1)), shape);

/** Long enough for the cpu backend to start its threads. */
const WARM_UP_MILLISECONDS = 1500;

/** The least seconds of a warm run. Only one row is read back. */
async function secondsOf(y: Tensor, device: Device): Promise<number> {
  const program = new Program(finish(compile({ y: y.view([1], [0]) })), device);
  for (const end = performance.now() + WARM_UP_MILLISECONDS; performance.now() < end; ) await program.run({});
  const fn = (deferred: { resolve(): void }): Promise<void> => program.run({}).then(() => deferred.resolve());
  const benchmark = new Benchmark({ fn, defer: true, maxTime: 1, minSamples: 5 });
  await new Promise((resolve) => benchmark.on("complete", resolve).run());
  program.dispose();
  return Math.min(...benchmark.stats.sample);
}

export async function measureKernels(device: Device): Promise<Rates> {
  const [large, batch, small, launches] = [device.processor === "gpu" ? 8192 : 2048, 64, 128, 200];
  const [square, stack] = [data([large, large]), data([batch, small, small])];
  const chain = range(launches).reduce((x) => x.mul(0.5).sum(0).expand([2, 8]), data([2, 8]));
  return {
    largeGemm: (2 * large ** 3) / (await secondsOf(einsum("ij,jk->ik", square, square), device)),
    smallGemm: (2 * batch * small ** 3) / (await secondsOf(einsum("pij,pjk->pik", stack, stack), device)),
    bandwidth: (8 * large ** 2) / (await secondsOf(square.apply("square").sum(1), device)),
    launch: (await secondsOf(chain, device)) / (2 * launches),
  };
}
