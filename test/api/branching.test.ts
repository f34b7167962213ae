// Branch and bound with the attack switched off, so that a part wrongly set aside shows as a false proof.

import { expect, it, vi } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify } from "../../src/index.js";
import { Hunter } from "../../src/properties/vnnlib/hunter.js";
import { oracle, Writer } from "../support/onnx.js";
import { noise } from "../support/run.js";

vi.spyOn(Hunter.prototype, "search").mockResolvedValue(false);

/** The largest output that coordinate ascent finds on [−1, 1], from many corners at once. */
async function largest(model, inputs) {
  const outputs = async (points) =>
    (await oracle(model, { x: ["float32", points.flat(), [points.length, inputs]] })).values;
  let points = range(64).map((seed) => [...noise(inputs, seed)].map(Math.sign));
  for (const step of [2, 2, 2, 2, 2, 2, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.1, 0.1, 0.03, 0.03]) {
    const moved = (point) =>
      range(2 * inputs).map((i) =>
        point.with(i >> 1, Math.max(-1, Math.min(1, point[i >> 1] + (i % 2 ? step : -step)))),
      );
    const options = points.map((point) => [point, ...moved(point)]);
    const values = [...(await outputs(options.flat()))];
    points = options.map((own) => ((scores) => own[scores.indexOf(Math.max(...scores))])(values.splice(0, own.length)));
  }
  return Math.max(...(await outputs(points)));
}

it.each([
  [12, [24], 1],
  [16, [32], 2],
  [12, [10, 10], 3],
  [4, [12, 12], 4],
])("proves what holds and no more: %i inputs, layers of %j", async (inputs, widths, seed) => {
  const w = new Writer({ seed });
  const hidden = widths.reduce(
    (x, width, k) => w.op("Relu", [w.dense(x, widths[k - 1] ?? inputs, width)]),
    w.input("x", ["batch", inputs]),
  );
  const model = w.finish(w.dense(hidden, widths.at(-1), 1));
  const box = range(inputs).map((i) => `(declare-const X_${i} Real) (assert (and (>= X_${i} -1) (<= X_${i} 1)))`);
  const most = await largest(model, inputs);
  const ask = async (limit) => {
    const text = `${box.join("\n")} (declare-const Y_0 Real) (assert (>= Y_0 ${limit}))`;
    return (await certify({ model, timeout: 60, property: { kind: "vnnlib", text } })).answer;
  };
  expect([await ask(most - 1e-5), await ask(most + 0.03)]).toEqual(["unknown", "unsat"]);
});
