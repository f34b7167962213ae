// The skeleton and the backward pass: at any point of the region, every row is what the skeleton says, and no bound passes it.

import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { backward, objectiveOf, overRegion, tighten } from "../../src/domains/backward/pass.js";
import { skeletonOf } from "../../src/domains/backward/skeleton.js";
import { METHODS } from "../../src/domains/index.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { furthest } from "../../src/search/balls.js";
import { uniform } from "../../src/search/random.js";
import { Writer } from "../support/onnx.js";
import { graphOf, load, noise, run } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

function residual(seed) {
  const w = new Writer({ seed });
  const block = (x) => w.op("Add", [x, w.dense(w.op("Relu", [w.dense(x, 3, 5)]), 5, 3)]);
  return w.finish(w.mean(block(w.op("Relu", [block(w.input("x", [2, 3]))])), 0));
}

const CASES = {
  "a residual network": [residual, 0.6],
  "a transformer": [(seed) => transformer({ ...ZOO["einsum, filled mask, ReLU"], preNorm: true, seed }).bytes, 0.03],
};

describe.each(Object.entries(CASES))("%s", (_, [make, radius]) => {
  it.each(range(6))("is bounded from below for any slopes, seed %i", async (seed) => {
    const { root, x, centre } = await graphOf(make(seed), seed);
    const balls = { positions: [0, 1], norm: [2, "inf", 1][seed % 3] };
    const around = { ...balls, centre, width: x.shape[1] };
    const { tape } = finish(
      METHODS.backward.bound(root, { ...balls, centre: x, radius: Tensor.of(radius) }, { room: 1 / 0 }),
    );
    const recorded = await Promise.all(tape.map((entry) => run(entry, { x: centre })));
    const skeleton = skeletonOf(recorded.slice(0, -1), recorded.at(-1), range(2 * around.width), 2 * around.width);

    const least = (pass) => overRegion(pass, skeleton, balls);
    const [{ choices }, random] = [tighten(skeleton, least), uniform(seed)];
    const loose = choices.map((choice, k) => ({
      ...choice,
      alpha: Tensor.data(Float64Array.from(range(skeleton.layers[k].size), random)),
    }));
    const passes = [1, -1].flatMap((sign) =>
      [choices, loose].map((own) => [sign, backward(skeleton, objectiveOf(skeleton.margins, sign), own)]),
    );
    const forward = load({ y: finish(evaluate(root, x)) });
    for (const [sign, pass] of passes) {
      const { bound, slopes } = await run({ bound: least(pass), slopes: pass.coefficients });
      for (const row of range(bound.length)) {
        const worst = centre.map((_, i) => (i < skeleton.inputs ? -slopes[row * skeleton.symbols.length + i] : 0));
        for (const direction of [worst, ...range(20).map((i) => noise(centre.length, i))]) {
          const offset = furthest(around, direction);
          const { y } = await forward.run({ x: centre.map((value, i) => value + radius * (1 - 1e-12) * offset[i]) });
          expect(bound[row]).toBeLessThanOrEqual(sign * y[row]);
        }
      }
    }
    forward.dispose();
  });
});
