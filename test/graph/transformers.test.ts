// Whole models: values and gradients, fusion and slicing.

import { describe, expect, it } from "vitest";
import { gradient } from "../../kernels/gradient.js";
import { finish } from "../../kernels/task.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { nodesOf } from "../../src/graph/ir.js";
import { oracle } from "../support/onnx.js";
import { expectClose, graphOf, load, noise } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const rowsOf = (root, op) => nodesOf(root).flatMap((node) => (node.op === op && node.varies ? node.rows : []));

describe.each(Object.entries(ZOO))("%s", (_, spec) => {
  const { bytes, layers } = transformer(spec);

  it("agrees with onnxruntime, and its gradient with a finite difference", async () => {
    const { root, x, centre, feeds } = await graphOf(bytes);
    const y = finish(evaluate(root, x));
    const program = load({ y, total: y.sum(0, 1), slope: gradient(y, x) });
    const here = await program.run({ x: centre });
    expectClose(here.y, (await oracle(bytes, feeds)).values, 1e-5);

    const [direction, step] = [noise(centre.length, 3), 1e-6];
    const totalAt = async (t) =>
      (await program.run({ x: centre.map((value, i) => value + t * direction[i]) })).total[0];
    const difference = ((await totalAt(step)) - (await totalAt(-step))) / (2 * step);
    expect(here.slope.reduce((sum, value, i) => sum + value * direction[i], 0)).toBeCloseTo(difference, 7);
  });

  it("is fused where it should be", async () => {
    const { root } = await graphOf(bytes);
    const counts = ["attention", "norm", "softmax"].map((op) => rowsOf(root, op).length);
    expect(counts).toEqual(spec.fused ? [layers, 2 * layers, 0] : [0, 0, layers]);
    if (spec.fused)
      expect(nodesOf(root).filter(({ op, args }) => op === "activation" && args.up && args.down)).toHaveLength(
        layers + 1,
      );
  });
});

it("keeps one row of the last layer, and no key that the mask hides", async () => {
  const plain = await graphOf(transformer({ n: 5, layers: 2 }).bytes);
  expect(rowsOf(plain.root, "attention")).toEqual([5, 1]);
  const causal = await graphOf(transformer({ n: 5, layers: 2, mask: "infinite", pool: 2 }).bytes);
  expect(
    nodesOf(causal.root).flatMap(({ op, rows, args }) => (op === "attention" ? [[rows, args.x.rows]] : [])),
  ).toEqual([
    [3, 3],
    [1, 3],
  ]);
});
