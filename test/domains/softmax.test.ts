// The softmax's expansion, term by term. Its third-order part is too small for a containment test to see.

import { expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { Approx } from "../../src/domains/approx.js";
import { softmaxRemainder } from "../../src/domains/zonotope/softmax.js";
import { noise, run } from "../support/run.js";

const sum = (values) => values.reduce((a, b) => a + b);

it.each(range(30))("bounds each coefficient and each change of weight, seed %i", async (seed) => {
  const powers = noise(2 + (seed % 4), seed).map(Math.exp);
  const weights = powers.map((power) => power / sum(powers));
  const moves = noise(weights.length, seed + 50).map((move) => move * [0.05, 0.5, 3][seed % 3]);
  const u = moves.map((move) => move - sum(moves.map((own, j) => own * weights[j])));
  const total = sum(weights.map((weight, j) => weight * Math.exp(u[j])));

  const { middle, shift, spread, change, mean, swing } = softmaxRemainder(
    Approx.of(Tensor.data(weights)),
    Tensor.data(u).abs(),
  );
  const bounds = await run({
    lower: shift.sub(spread).lower(),
    upper: shift.add(spread).upper(),
    change,
    middle,
    mean,
    swing,
  });
  for (const [j, weight] of weights.entries()) {
    const coefficient = weight * (Math.expm1(u[j]) / total - bounds.middle[0] * u[j]);
    expect(coefficient).toBeGreaterThanOrEqual(bounds.lower[j]);
    expect(coefficient).toBeLessThanOrEqual(bounds.upper[j]);
    expect(Math.abs((weight * Math.exp(u[j])) / total - weight)).toBeLessThanOrEqual(bounds.change[j]);
    expect(Math.abs((weight * Math.exp(u[j])) / total - bounds.mean[j])).toBeLessThanOrEqual(bounds.swing[j]);
  }
});
