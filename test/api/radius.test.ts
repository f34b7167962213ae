// The radius search, on losses whose end is known.

import { expect, it } from "vitest";
import { bracket } from "../../src/search/radius.js";

/** The share of the lead that is lost at a radius. Each is 1 at radius 1. */
const LOSSES = {
  "in proportion": [(r) => r, 4],
  "with a pole just past the end": [(r) => (r < 1.02 ? (r * 0.02 ** 2) / (1.02 - r) ** 2 : Number.NaN), 6],
  "with a gentler pole": [(r) => (r < 1.3 ? (r * 0.3) / (1.3 - r) : Number.NaN), 6],
  "that overflows with no warning": [(r) => (r < 1 ? 1e-6 * r : Number.NaN), 16],
};

it.each(Object.entries(LOSSES))("comes close to the end of a loss %s", async (_, [shareAt, most]) => {
  for (const start of [0.2, 0.3, 0.45]) {
    const [tried, losses] = [[], []];
    const holds = async (radius) => {
      tried.push(radius);
      if (shareAt(radius) > 0) losses.push([radius, shareAt(radius)]);
      return shareAt(radius) < 1;
    };
    await bracket(holds, {
      start,
      least: 1e-9,
      greatest: 1e4,
      ratio: 1.02,
      stride: 2,
      losses,
    });
    expect(Math.max(...tried.filter((radius) => shareAt(radius) < 1))).toBeGreaterThan(0.98);
    expect(tried.length).toBeLessThanOrEqual(most);
  }
});

it.each([0.4, 1.5, 3.3, 8])("is not misled by a loss that is r to the power %f, from far away", async (power) => {
  for (const start of [1e-6, 0.01, 160, 4000]) {
    const losses = [];
    const holds = async (radius) => losses.push([radius, radius ** power]) && radius < 1;
    await bracket(holds, { start, least: 1e-9, greatest: 1e4, ratio: 1.02, stride: 2, losses });
    expect(Math.max(...losses.map(([radius]) => radius).filter((radius) => radius < 1))).toBeGreaterThan(0.95);
  }
});
