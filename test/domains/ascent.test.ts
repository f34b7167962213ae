// The optimiser of slopes and multipliers, on a skeleton that is small enough to evaluate by hand.

import { afterEach, expect, it, vi } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { range } from "../../kernels/shape.js";
import { ProgramCache } from "../../src/search/cache.js";
import { Job } from "../../src/search/job.js";
import { Optimiser } from "../../src/search/optimiser.js";
import { noise } from "../support/run.js";

const [INPUTS, NEURONS, device] = [3, 6, openBackend("auto")];
const dot = (values, row, x) => x.reduce((sum, own, i) => sum + own * values[row * x.length + i], 0);
const rows = (size, blocks, centre) => ({ size, blocks, centre, noise: new Float64Array(size).fill(1e-9) });

const [weights, biases] = [noise(NEURONS * INPUTS, 1), noise(NEURONS, 2).map((bias) => bias / 4)];
const reach = biases.map((_, j) => range(INPUTS).reduce((sum, e) => sum + Math.abs(weights[j * INPUTS + e]), 0));
const layer = {
  ...rows(NEURONS, [weights], biases),
  slope: new Float64Array(NEURONS),
  lower: biases.map((bias, j) => bias - reach[j]),
  upper: biases.map((bias, j) => bias + reach[j]),
};
const WHOLE = Float64Array.from([...layer.lower, ...layer.upper.map((end) => -end)]);

/** Two margins that are negative everywhere, so that no ascent ends early. The second is times `scale`. */
function setUp({ scale = 1, clauses = [[0], [1], [0, 1]] } = {}) {
  const outer = noise(2 * NEURONS, 3).map((weight, i) => (i < NEURONS ? weight : weight * scale));
  const margins = rows(2, [new Float64Array(2 * INPUTS), outer], Float64Array.of(-50, -50 * scale));
  const skeleton = { symbols: range(INPUTS), inputs: INPUTS, layers: [layer], margins };
  const [cache, { signal }] = [new ProgramCache(), new AbortController()];
  const job = new Job({ device, cache, signal, maxMemory: 1 / 0, onProgress: () => {} });
  return {
    cache,
    job,
    margins,
    optimiser: new Optimiser({ skeleton, balls: { norm: "inf", positions: [0] }, clauses, job }),
  };
}

const startOf = (clause, value = 0.5, ranges = WHOLE) => ({
  clause,
  ranges,
  parameters: new Float32Array(NEURONS + 2).fill(value),
});

afterEach(() => vi.restoreAllMocks());

it.each([
  [1, [[0], [0, 1]]],
  [20, [[1], [0, 1]]],
  [20, [[0], [1]]],
])("bounds a split part from parameters out of their ranges: %i steps, clauses %j", async (steps, clauses) => {
  const { optimiser, margins } = setUp({ clauses });
  const split = WHOLE.with(0, 0).with(NEURONS + 1, 0);
  const starts = range(32).map((seed) => ({
    clause: clauses[seed % 2],
    ranges: split,
    parameters: Float32Array.from(noise(NEURONS + 2, seed), (value) => value * 10 ** (seed % 5)),
  }));
  const points = range(9 ** INPUTS)
    .map((i) => range(INPUTS).map((e) => (Math.floor(i / 9 ** e) % 9) / 4 - 1))
    .map((x) => ({ x, z: biases.map((bias, j) => bias + dot(weights, j, x)) }))
    .filter(({ z }) => z[0] >= 0 && z[1] <= 0);
  expect(points.length).toBeGreaterThan(20);
  for (const [i, { bound, best }] of (await optimiser.run(starts, 32, steps)).entries()) {
    const excesses = points.map(({ x, z }) => {
      const h = z.map((own) => Math.max(0, own));
      const values = starts[i].clause.map((margin) => margins.centre[margin] + dot(margins.blocks[1], margin, h));
      return best.constant + dot(best.coefficients, 0, x) - Math.max(...values);
    });
    expect(Math.max(...excesses)).toBeLessThanOrEqual(0);
    // The form that is kept is that of the best step.
    expect(best.coefficients.reduce((sum, own) => sum - Math.abs(own), best.constant)).toBeCloseTo(bound, 9);
    expect(Math.min(...best.parameters)).toBeGreaterThanOrEqual(0);
    expect(Math.max(...best.parameters.subarray(2))).toBeLessThanOrEqual(1);
  }
});

it("raises a bound with one small copy each way for a step", async () => {
  const { optimiser } = setUp();
  const spies = [vi.spyOn(device, "upload"), vi.spyOn(device, "download")];
  const climb = async (steps) => {
    for (const spy of spies) spy.mockClear();
    const [{ bound }] = await optimiser.run([startOf([0, 1])], 4, steps);
    return { bound, copies: spies.map(({ mock }) => mock.calls.length) };
  };
  await climb(1);
  const [one, many] = [await climb(1), await climb(11)];
  expect(many.bound).toBeGreaterThan(one.bound + 0.1);
  expect(many.copies).toEqual(one.copies.map((count) => count + 10));
});

it.each([Number.NaN, 1 / 0])("keeps %d to its own part, and out of the next batch", async (bad) => {
  const { optimiser } = setUp();
  const [a, b] = [startOf([0]), startOf([0, 1])];
  const clean = await optimiser.run([a, a, a, b], 4, 5);
  const lost = { bound: Number.NaN, best: undefined };
  const mixed = await optimiser.run([a, startOf([0], bad), startOf([0], 0.5, WHOLE.with(2, -bad)), b], 4, 5);
  expect(mixed).toEqual([clean[0], lost, lost, clean[3]]);
  expect(await optimiser.run([a, a, a, b], 4, 5)).toEqual(clean);
});

it("keeps a part's first bound if its gradient overflows", async () => {
  const { optimiser } = setUp({ scale: 1e170, clauses: [[0], [1]] });
  const starts = [startOf([0]), startOf([1])];
  const [first, later] = [await optimiser.run(starts, 4, 1), await optimiser.run(starts, 4, 5)];
  expect(first[1].best).toBeDefined();
  expect(later[1]).toEqual(first[1]);
  expect(later[0].bound).toBeGreaterThan(first[0].bound);
});

it("keeps its values while another search runs and its program is freed, and leaks none", async () => {
  const before = device.numDataIds();
  const [one, other] = [setUp(), setUp()];
  const climb = ({ optimiser }, clause) => optimiser.run([startOf(clause)], 4, 6);
  const alone = [await climb(one, [0]), await climb(other, [1])];
  for (const { cache } of [one, other]) cache.close();
  expect(await Promise.all([climb(one, [0]), climb(other, [1])])).toEqual(alone);
  expect(device.numDataIds()).toBe(before);
});
