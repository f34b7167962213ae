// Per-head results.

import { expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify } from "../../src/index.js";
import { FLOAT, onnx, oracle } from "../support/onnx.js";
import { noise } from "../support/run.js";
import { transformer } from "../support/transformers.js";

const data = noise(24, 1);
const ask = (model, eps) =>
  certify({
    model,
    domain: "zonotope",
    property: { kind: "robustness", input: { data, shape: [4, 6] }, norm: "inf", eps },
  });

it("gives contracts that hold on onnxruntime", async () => {
  const { bytes } = transformer({ pool: "mean" });
  const eps = 0.005;
  const { heads } = await ask(bytes, eps);
  const model = onnx.ModelProto.decode(bytes);
  const softmax = model.graph.node.find(({ opType }) => opType === "Softmax");
  const mixing = model.graph.node.find(({ input }) => input[0] === softmax.output[0]);

  for (const [node, size, field] of [
    [softmax, 1, "weightRadius"],
    [mixing, 3, "outputRadius"],
  ]) {
    model.graph.output = [{ name: node.output[0], type: { tensorType: { elemType: FLOAT } } }];
    const at = async (seed, side) => {
      const moved = noise(24, seed).map((sign, i) => data[i] + side * eps * Math.sign(sign));
      return (await oracle(onnx.ModelProto.encode(model).finish(), { x: ["float32", moved, [1, 4, 6]] })).values;
    };
    // Two points in one ball are at most twice its radius apart.
    const used = [];
    for (const seed of range(10)) {
      const [a, b] = [await at(seed, 1), await at(seed, -1)];
      for (const start of range(a.length / size).map((i) => i * size)) {
        const distance = Math.hypot(...range(size).map((i) => a[start + i] - b[start + i]));
        used.push(distance / (2 * heads[Math.floor((2 * start) / a.length)].contract[field]));
      }
    }
    expect([Math.max(...used) <= 1, Math.max(...used) > 0.05], field).toEqual([true, true]);
  }
});

it("gives no share to a head that the output ignores", async () => {
  const model = onnx.ModelProto.decode(transformer({ layers: 2 }).bytes);
  // The fourth 6 × 6 weight is the first layer's output projection, and its first three rows read head 0.
  const projection = model.graph.initializer.filter(({ dims }) => `${dims}` === "6,6")[3];
  projection.rawData = new Uint8Array(projection.rawData).fill(0, 0, 3 * 6 * 4);
  const { heads } = await ask(onnx.ModelProto.encode(model).finish(), 1e-3);
  expect(heads.map(({ layer, head, share }) => [layer, head, share > 0])).toEqual([
    [0, 0, false],
    [0, 1, true],
    [1, 0, true],
    [1, 1, true],
  ]);
  expect(heads.reduce((sum, { share }) => sum + share, 0)).toBeCloseTo(1, 12);
});
