// At a small radius, the joint remainder of attention is the table of inner products of its outputs' true Hessians.

import { it } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { propagateZonotopes } from "../../src/domains/zonotope/index.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { ruleGraph } from "../support/rules.js";
import { expectClose, load, run } from "../support/run.js";
import { attention } from "../support/transformers.js";

const [SYMBOLS, RADIUS, STEP] = [5, 1e-4, 1e-3];

it.each([
  ["two heads", {}],
  ["a rotary embedding and a bias", { rotary: true, mask: "relative" }],
  ["one query", { mask: "filled", rows: [2] }],
])("%s", async (_, { rows = range(3), ...spec }) => {
  const make = (w, x) => {
    const tokens = w.reshape(w.dense(x, SYMBOLS, 12), [3, 4]);
    return w.op("Gather", [attention(w, tokens, { n: 3, d: 4, lead: [], heads: 2, ...spec }), w.ints(rows)]);
  };
  const { root, x, centre } = await ruleGraph({ n: 1, d: SYMBOLS, make }, 3);
  const region = { centre: x, radius: Tensor.of(RADIUS), positions: [0], norm: 2 };
  const set = finish(propagateZonotopes(root, region, { isExact: true, isJoint: true, degree: 3, room: 1 / 0 }));
  const { table } = await run({ table: set.deviation.merged().unfolded().value.permute([0, 2, 1, 3]) }, { x: centre });

  const plain = load({ y: finish(evaluate(root, x)) });
  const halves = range(rows.length * 4).map(() => new Float64Array(SYMBOLS ** 2));
  for (const cell of range(SYMBOLS ** 2)) {
    for (const [a, b] of [
      [1, 1],
      [1, -1],
      [-1, 1],
      [-1, -1],
    ]) {
      const moved = centre.map(
        (value, i) => value + STEP * (a * (i === cell % SYMBOLS) + b * (i === Math.floor(cell / SYMBOLS))),
      );
      for (const [output, value] of (await plain.run({ x: moved })).y.entries())
        halves[output][cell] += (a * b * value) / (8 * STEP ** 2);
    }
  }
  plain.dispose();
  const expected = halves.flatMap((one) =>
    halves.map((other) => one.reduce((sum, value, i) => sum + value * other[i], 0)),
  );
  const size = Math.max(...expected);
  expectClose(
    table.map((value) => value / RADIUS ** 4 / size),
    expected.map((value) => value / size),
    0.01,
  );
});
