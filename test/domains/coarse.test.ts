// Whole bounds on a device that keeps 30 bits, with the unit roundoff set to match. In float64 a missing rounding
// term is too small to see; here plain float64 evaluation stands in for the real numbers, and would leave the set.

import { afterAll, describe, expect, it, vi } from "vitest";
import { CpuDevice } from "../../kernels/cpu/device.js";
import { PRIMITIVES } from "../../kernels/primitives.js";
import { containment, DOMAINS, escapes } from "../support/containment.js";
import { RULES, ruleGraph } from "../support/rules.js";
import { graphOf } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

vi.mock("../../src/domains/roundoff.js", () => ({ ROUNDOFF: 2 ** -30 }));
afterAll(() => vi.unstubAllGlobals());

/** Every operation, and everything stored, is rounded to `bits` bits by Veltkamp's splitting. */
function coarseDevice(bits) {
  const factor = 2 ** (53 - bits) + 1;
  const round = (x) => (Math.abs(x) < 1e290 ? x * factor - (x * factor - x) : x);
  vi.stubGlobal(`round${bits}`, round);
  const roundAll = (values) => values.set(values.map(round));
  const op = `round${bits}`;
  PRIMITIVES[op] = (a) => `${op}(${a})`;
  const rounded = (own) =>
    own.kind === "map"
      ? [
          { ...own, name: `${own.name}x` },
          { ...own, op, args: [`${own.name}x`] },
        ]
      : own;
  return new (class extends CpuDevice {
    runLoop(loop, operands) {
      super.runLoop({ ...loop, statements: loop.statements.flatMap(rounded) }, operands);
      for (const { buffer } of loop.accumulators) roundAll(operands[buffer]);
    }

    runGemm(gemm, operands) {
      super.runGemm(gemm, operands);
      roundAll(operands[2]);
    }
  })(undefined, 1);
}

const device = coarseDevice(30);
const around = (radius) => ({ positions: [1], norm: 2, radius, device, samples: 6, steps: 3 });

describe.each(Object.keys(DOMAINS))("%s", (domain) => {
  it.each(Object.keys(RULES))("covers its own rounding: %s", async (name) => {
    for (const radius of [0, 2 ** -20])
      expect(escapes(await containment(await ruleGraph(RULES[name], 1), domain, around(radius)))).toEqual([]);
  });

  it.each(Object.keys(ZOO))("covers its own rounding in a transformer: %s", async (name) => {
    const graph = await graphOf(transformer({ ...ZOO[name], layers: 1 }).bytes);
    expect(escapes(await containment(graph, domain, around(2 ** -20)))).toEqual([]);
  });

  it("fails on a device that rounds more than is charged", async () => {
    const results = await containment(await ruleGraph(RULES.LayerNorm, 1), domain, {
      ...around(0),
      device: coarseDevice(16),
    });
    expect(escapes(results)).not.toEqual([]);
  });
});
