// The embedded model, through the library.

import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify, inspect, loadModel } from "../../src/index.js";
import { FLOAT, onnx, oracle } from "../support/onnx.js";
import { EXAMPLE, expectClose } from "../support/run.js";

const bytes = readFileSync(`${EXAMPLE.model}/model.onnx`);
const { vocab } = JSON.parse(readFileSync(`${EXAMPLE.model}/tokenizer.json`, "utf8")).model;
const ids = ["[CLS]", ...EXAMPLE.text.split(" ")].map((token) => vocab[token]);

/** The logits on onnxruntime, with `delta` added to the word embeddings at `positions`. */
async function replay({ positions = [], delta = [] } = {}) {
  const model = onnx.ModelProto.decode(bytes);
  const { node, input } = model.graph;
  const [output] = node[0].output;
  node[0].output = ["words"];
  node.splice(1, 0, { opType: "Add", input: ["words", "delta"], output: [output] });
  input.push({ name: "delta", type: { tensorType: { elemType: FLOAT } } });
  const offsets = ids.flatMap((_, at) => delta[positions.indexOf(at)] ?? new Array(128).fill(0));
  const shape = [1, ids.length];
  const feeds = {
    input_ids: ["int64", ids, shape],
    attention_mask: ["int64", ids.map(() => 1), shape],
    delta: ["float32", offsets, [...shape, 128]],
  };
  return (await oracle(onnx.ModelProto.encode(model).finish(), feeds)).values;
}

let model;
beforeAll(async () => {
  model = await loadModel(EXAMPLE.model);
  return () => model.dispose();
});

const check = (property, options) =>
  certify({ model, property: { kind: "robustness", text: EXAMPLE.text, ...property }, ...options });

describe("one word", () => {
  it.each([
    [2, 0.033],
    ["inf", 0.0029],
    [1, 0.033],
  ])("is certified in norm %s at %f", async (norm, eps) => {
    const result = await check({ words: ["Funny"], norm, eps });
    expect(result).toMatchObject({
      verdict: "certified",
      guarantee: { kind: "deterministic" },
      label: 1,
      labelName: "positive",
      positions: [4],
      domain: "zonotope",
    });
    expectClose(result.scores, await replay(), 1e-5);
    expect(result.margin.lower).toBeGreaterThan(0);
    expect(result.margin.lower).toBeLessThan(result.margin.nominal);
  });

  it("is unknown between the bound and the attack", async () => {
    expect(await check({ positions: [4], eps: 0.15 })).toMatchObject({ verdict: "unknown", reason: "loose" });
  });

  it.each([
    [2, 0.6],
    ["inf", 0.1],
    [1, 8],
  ])("is falsified in norm %s at %f, by a witness that onnxruntime confirms", async (norm, eps) => {
    const { verdict, witness } = await check({ positions: [4], norm, eps });
    expect(verdict).toBe("falsified");
    const sizes = witness.delta[0].map(Math.abs);
    expect(
      { 1: sizes.reduce((a, b) => a + b), 2: Math.hypot(...sizes), inf: Math.max(...sizes) }[norm],
    ).toBeLessThanOrEqual(eps);
    const [negative, positive] = await replay(witness);
    expect(negative).toBeGreaterThan(positive);
    expectClose(witness.scores, [negative, positive], 1e-4);
  });

  it("has its radius bracketed from both sides", async () => {
    const ask = (property) => check({ positions: [4], ...property }, { domain: "zonotope" });
    const { verdict, radius, witness, margin } = await ask({ maxRadius: true });
    expect([verdict, radius.certified >= 0.055, radius.falsified <= 0.46]).toEqual(["certified", true, true]);
    expect(witness.distance).toBeLessThanOrEqual(radius.falsified);
    expect((await ask({ eps: radius.certified })).margin.lower).toBeCloseTo(margin.lower, 9);
  });
});

it("gives each position a ball of its own", async () => {
  // One ball over all eight would prove 3.62158, where a real point has 3.62145.
  const { verdict, positions, margin } = await check({ eps: 0.001 }, { domain: "zonotope" });
  expect([verdict, positions]).toEqual(["certified", range(9).slice(1)]);
  expect(margin.lower).toBeLessThan(3.62146);
  expect(margin.lower).toBeGreaterThan(3.62);
});

it("takes token ids, and hides their padding", async () => {
  const { scores, feed, positions } = await check(
    { text: undefined, tokenIds: [...ids, 0, 0], eps: 0 },
    { domain: "interval" },
  );
  expectClose(scores, await replay(), 1e-5);
  expect([feed.attention_mask.slice(-3), positions.at(-1)]).toEqual([[1, 0, 0], 8]);
});

it("starts the input in the ellipsoids when its generators do not fit", async () => {
  const tight = await check({ eps: 1e-4 }, { domain: "zonotope" });
  const small = await check({ eps: 1e-4 }, { domain: "zonotope", maxMemory: "40MiB" });
  expect(small.verdict).toBe("certified");
  expect(small.margin.lower).toBeLessThan(tight.margin.lower);
});

it("is described by inspect", async () => {
  expect(await inspect(model)).toMatchObject({
    supported: true,
    opset: 14,
    maxTokens: 64,
    fused: { attention: 3, norm: 7, mlp: 4 },
  });
});
