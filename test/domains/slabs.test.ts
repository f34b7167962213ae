// A ball cut into slabs: they cover it, each ellipsoid holds its slab, and a proof needs them all.

import { afterEach, describe, expect, it, vi } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { METHODS } from "../../src/domains/index.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { certify } from "../../src/index.js";
import { Instance } from "../../src/properties/instance.js";
import { Refuter } from "../../src/properties/refuter.js";
import { furthest, lengthOf } from "../../src/search/balls.js";
import { slabsOf } from "../../src/search/slabs.js";
import { solverOf } from "../support/containment.js";
import { Writer } from "../support/onnx.js";
import { RULES, ruleGraph } from "../support/rules.js";
import { expectClose, load, noise } from "../support/run.js";

const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
const isIn = ({ axis, middle, half }, offset) => Math.abs(dot(axis, offset) - middle[0]) <= half[0];

/** A region whose slab is an input of the plan. */
function cut(x, balls, radius) {
  const slab = {
    axis: Tensor.input("axis", x.shape),
    middle: Tensor.input("middle", []),
    half: Tensor.input("half", []),
  };
  return { ...balls, centre: x, radius: Tensor.of(radius), slab };
}

/** Offsets on the balls' surface, at every height along the axis. */
function offsetsOf(around, axis, radius, count) {
  return range(count + 1).map((i) => {
    const [lean, across] = [Math.tan(Math.PI * (i / count - 0.5)), noise(axis.length, i)];
    const direction = across.map((value, a) => value + (lean * axis[a]) / lengthOf(axis, 2));
    return furthest(around, direction).map((value) => value * radius * (1 - 1e-9));
  });
}

describe.each([2, "inf"])("in norm %s", (norm) => {
  it.each([0.3, 1, 4])("each point lies in a slab, and in its ellipsoid, for an axis of length %f", async (length) => {
    const [width, radius] = [3, 0.7];
    const { root, x, centre } = await ruleGraph({ n: 1, d: width, make: (w, own) => w.op("Identity", [own]) }, 0);
    const around = { centre, width, positions: [0], norm };
    const axis = furthest({ ...around, norm: 2 }, noise(width, 99)).map((value) => value * length);
    const set = finish(METHODS.zonotope.bound(root, cut(x, around, radius), { room: 1 / 0 }));
    const program = load({ middle: set.centre, generators: set.deviation.generators.vectors.value });
    const [offsets, slabs] = [offsetsOf(around, axis, radius, 600), slabsOf(around, axis, radius)];
    expect(offsets.filter((offset) => !slabs.some((slab) => isIn(slab, offset)))).toEqual([]);
    for (const slab of slabs) {
      const { middle, generators } = await program.run({ x: centre, ...slab });
      const symbolsOf = solverOf(generators, width);
      const gauges = offsets
        .filter((offset) => isIn(slab, offset))
        .map((offset) => lengthOf(symbolsOf(offset.map((value, i) => value + centre[i] - middle[i])), 2));
      expect(Math.max(...gauges)).toBeLessThanOrEqual(1);
      // The slab's rim is on the ellipsoid, so no smaller one would do.
      if (norm === 2) expect(Math.max(...gauges)).toBeGreaterThan(0.98);
    }
    program.dispose();
  });

  it.each(["windows of the input", "copies of the input", "LayerNorm", "attention with two heads", "product"])(
    "each slab's box holds its values: %s",
    async (name) => {
      const { root, x, centre } = await ruleGraph(RULES[name], 1);
      const [around, radius] = [{ centre, width: x.shape[1], positions: [1], norm }, RULES[name].radius ?? 0.3];
      const axis = furthest({ ...around, norm: 2 }, noise(centre.length, 99));
      const box = finish(METHODS.joint.bound(root, cut(x, around, radius), { room: 1 / 0 })).box();
      const programs = [load({ lower: box.lower(), upper: box.upper() }), load({ y: finish(evaluate(root, x)) })];
      for (const slab of slabsOf(around, axis, radius)) {
        const { lower, upper } = await programs[0].run({ x: centre, ...slab });
        for (const offset of offsetsOf(around, axis, radius, 100).filter((own) => isIn(slab, own))) {
          const { y } = await programs[1].run({ x: centre.map((value, i) => value + offset[i]) });
          expect([...y].filter((value, i) => !(lower[i] <= value && value <= upper[i]))).toEqual([]);
        }
      }
      for (const program of programs) program.dispose();
    },
  );
});

describe("on a wave that one bound cannot follow", () => {
  // sin(t) − sin(t)/2 for t = 2·(0.6, 0, −0.8)·x, whose greatest value on the unit ball is 1/2.
  const w = new Writer();
  const t = w.op("MatMul", [w.input("x", [1, 3]), w.tensor([1.2, 0, -1.6], [3, 1])]);
  const model = w.finish(w.op("Sub", [w.op("Sin", [t]), w.op("Mul", [w.op("Sin", [t]), w.scalar(0.5)])]));
  const ask = (limit, domain) =>
    certify({ model, domain, property: { kind: "robustness", input: [0, 0, 0], eps: 1, range: [-1 / 0, limit] } });
  afterEach(() => vi.restoreAllMocks());

  it("the cut is across the wave, and proves what holds and no more", async () => {
    vi.spyOn(Refuter.prototype, "within").mockResolvedValue(undefined);
    const axes = vi.spyOn(Instance.prototype, "longestAxis");
    const [whole, inSlabs, untrue] = [await ask(0.9, "joint"), await ask(0.9), await ask(0.499)];
    expect([whole, inSlabs, untrue].map(({ verdict }) => verdict)).toEqual(["unknown", "certified", "unknown"]);
    expect(inSlabs.margin.lower).toBeLessThanOrEqual(0.9 - 0.5);
    expect(untrue.margin.lower).toBeLessThan(0);
    expectClose((await axes.mock.results[0].value).map(Math.abs), [0.6, 0, 0.8], 1e-6);
  });

  it.each(range(5).flatMap((slab) => [-1, Number.NaN, 1 / 0].map((lower) => [slab, lower])))(
    "there is no proof if slab %i gives %f",
    async (slab, lower) => {
      const { bound } = Instance.prototype;
      let seen = 0;
      vi.spyOn(Instance.prototype, "bound").mockImplementation(async function (approach, ...rest) {
        const box = await bound.call(this, approach, ...rest);
        return approach.slab && seen++ === slab ? { ...box, lower: box.lower.map(() => lower) } : box;
      });
      const { verdict, margin } = await ask(0.9);
      expect([verdict, margin.lower > 0, seen]).toEqual(["unknown", false, slab + 1]);
    },
  );
});

it("widens a search's radius, and then gives each head a share but no contract", async () => {
  const w = new Writer();
  const x = w.input("x", [1, 2, 2]);
  const times = (a, weights) => w.op("MatMul", [a, w.tensor(weights, [2, 2])]);
  const [q, k] = range(2).map(() => times(x, [1 / 8, 0, 0, 1 / 128]));
  const weights = w.op("Softmax", [w.op("MatMul", [q, w.op("Transpose", [k], { perm: [0, 2, 1] })])]);
  const first = w.op("Gather", [w.op("MatMul", [weights, times(x, [2, 2, 0, 0])]), w.ints([0], [])], { axis: 1 });
  const model = w.finish(w.op("Add", [w.op("Tanh", [times(first, [2, 0, -1, 0])]), w.tensor([0.9, 0])]));
  const input = { data: new Float32Array(4), shape: [2, 2] };
  const ask = (asked, domain) =>
    certify({ model, domain, property: { kind: "robustness", input, positions: [0], ...asked } });
  const [whole, { radius, heads, margin }] = [await ask({ maxRadius: true }, "joint"), await ask({ maxRadius: true })];
  expect([radius.certified > 1.05 * whole.radius.certified, radius.certified < radius.falsified]).toEqual([true, true]);
  expect([heads, whole.heads[0].contract.outputRadius > 0]).toEqual([[{ layer: 0, head: 0, share: 1 }], true]);
  expect((await ask({ eps: radius.certified })).margin.lower).toBeCloseTo(margin.lower, 9);
});
