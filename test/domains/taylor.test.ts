// An activation's expansion holds at every point of its range, however wide that is.

import { expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { Approx } from "../../src/domains/approx.js";
import { expand } from "../../src/domains/taylor.js";
import { evaluateCurve } from "../../src/graph/curve.js";
import { ruleGraph } from "../support/rules.js";
import { run } from "../support/run.js";
import { ACTIVATIONS } from "../support/transformers.js";

const column = (values, shape) => Tensor.data(Float64Array.from(values), shape);
const radius = column([0.01, 0.3, 1, 3, 8], [5, 1]).expand([5, 25]);
const z = column(
  range(25).map((i) => i / 3 - 4),
  [1, 25],
).expand([5, 25]);
const delta = radius.mul(
  column(
    range(41).map((i) => i / 20 - 1),
    [41, 1, 1],
  ),
);

it.each(["tanh", "silu", "gelu", "geluTanh"].flatMap((name) => [1, 3].map((degree) => [name, degree])))(
  "%s, to degree %i",
  async (name, degree) => {
    const { curve } = (await ruleGraph({ n: 1, d: 1, make: ACTIVATIONS[name] }, 0)).root;
    const { value, slope, bend, twist, curvature, gap } = expand(curve, Approx.of(z), radius, degree);
    const polynomial = [twist, bend, slope, value].reduce(
      (sum, own) => sum.mul(delta).add(own?.value ?? 0),
      Tensor.of(0),
    );
    const error = evaluateCurve(curve, z.add(delta), Tensor.of).sub(polynomial).abs();
    const { shares } = await run({ shares: error.div(curvature.mul(delta.apply("square")).min(gap).add(1e-13)) });
    expect(shares.reduce((a, b) => Math.max(a, b))).toSatisfy((most) => most > 0.9 && most <= 1);
  },
);
