// One suite for every domain: sampled and optimised points stay inside, after each operation.

import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { METHODS } from "../../src/domains/index.js";
import { containment, DOMAINS, escapes } from "../support/containment.js";
import { RULES, ruleGraph, TERMS } from "../support/rules.js";
import { expectClose, graphOf, run } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const NORMS = [2, "inf", 1];

it("covers every method", () => {
  expect(Object.keys(DOMAINS)).toEqual(Object.values(METHODS).map(({ name }) => name));
});

describe.each(Object.keys(DOMAINS))("%s", (domain) => {
  describe.each(Object.entries(RULES))("%s", (_, rule) => {
    const measure = async (seed, options) => {
      const positions = seed % 2 === 0 ? range(rule.n) : [seed % rule.n];
      const radius = (rule.radius ?? 0.3) * [1, 0.02, 2][Math.floor(seed / 3) % 3];
      return containment(await ruleGraph(rule, seed), domain, { positions, norm: NORMS[seed % 3], radius, ...options });
    };

    it("contains every value", async () => {
      for (const seed of range(9)) expect(escapes(await measure(seed)), `seed ${seed}`).toEqual([]);
    });

    if (rule.loose) return;
    it("loses a value when its remainder is halved", async () => {
      let escaped = [];
      for (let seed = 0; seed < 9 && escaped.length === 0; seed++)
        escaped = escapes(await measure(seed, { halved: ({ op }) => op === rule.op }));
      expect(escaped.some(({ op, gauge }) => op === rule.op && gauge > 1)).toBe(true);
    });
  });

  it.each(Object.entries(TERMS))("has the term for %s", async (_, [make, radius, d = 1]) => {
    const graph = await ruleGraph({ n: 1, d, make }, 0);
    graph.centre.fill(0);
    expect(
      escapes(await containment(graph, domain, { positions: [0], norm: 2, radius, samples: 8 * d ** 3, steps: 2 })),
    ).toEqual([]);
  });

  it.each(Object.keys(ZOO).map((name, i) => [name, i]))(
    "contains every value of a transformer: %s",
    async (name, i) => {
      const graph = await graphOf(transformer({ ...ZOO[name], seed: i }).bytes);
      const radius = domain === "interval" ? 1e-5 : ZOO[name].fused ? 0.01 : 0.002;
      const results = await containment(graph, domain, {
        positions: i % 2 ? [0, 1, 2] : [1],
        norm: NORMS[i % 3],
        radius,
        steps: 6,
      });
      expect(escapes(results)).toEqual([]);
    },
  );
});

describe.each(["zonotope", "products", "joint", "backward"])("%s in chunks of one row", (method) => {
  it.each(Object.keys(ZOO))("gives the same bounds: %s", async (name) => {
    const { root, x, centre } = await graphOf(transformer(ZOO[name]).bytes);
    const region = { centre: x, radius: Tensor.of(0.001), positions: [0, 1], norm: 2 };
    const reach = (room) =>
      ((box) => box.upper().sub(box.lower()))(finish(METHODS[method].bound(root, region, { room })).box());
    const { whole, chunked } = await run({ whole: reach(1 / 0), chunked: reach(1) }, { x: centre });
    expectClose(
      chunked.map((width, i) => width / whole[i]),
      whole.map(() => 1),
      1e-6,
    );
  });
});
