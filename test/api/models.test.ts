// Models as users bring them: other inputs, other masks, other heads.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify, loadModel } from "../../src/index.js";
import { BOOL, FLOAT, INT64, onnx, oracle, Writer } from "../support/onnx.js";
import { EXAMPLE, expectClose, noise, scratchFolder } from "../support/run.js";
import { transformer } from "../support/transformers.js";

const folder = scratchFolder();
const check = (model, property) => certify({ model, property: { kind: "robustness", eps: 1e-4, ...property } });

it.each([[[1]], [[]]])(
  "finds ids and mask under any names, and pads to a fixed length, with batch %j",
  async (lead) => {
    const { bytes } = transformer({ ids: true, mask: "padding", n: 6, lead });
    const result = await check(bytes, { tokenIds: [3, 9, 4] });
    const feeds = { a: ["int64", [3, 9, 4, 0, 0, 0], [...lead, 6]], b: ["int64", [1, 1, 1, 0, 0, 0], [...lead, 6]] };
    expect(result).toMatchObject({ verdict: "certified", positions: [0, 1, 2], feed: { b: feeds.b[1] } });
    expectClose(result.scores, (await oracle(bytes, feeds)).values, 1e-5);
  },
);

it.each(range(4))("reads large weights wherever they start, and leaves a caller's bytes alone: %i", async (shift) => {
  const w = new Writer();
  const y = w.op("MatMul", [w.op("MatMul", [w.input("x", [1, 520]), w.noise([520, 520])]), w.noise([520, 520])]);
  const bytes = w.finish(y);
  const shifted = Buffer.concat([onnx.ModelProto.encode({ docString: "-".repeat(shift) }).finish(), bytes]);
  const [path, before] = [join(folder, `large${shift}`), Buffer.from(shifted)];
  writeFileSync(path, shifted);
  for (const source of [path, shifted]) {
    const { weights } = (await loadModel(source)).files.onnx;
    for (const { name, rawData } of w.weights) {
      const { buffer, byteOffset, byteLength } = weights.get(name).values.data;
      expect(Buffer.from(buffer, byteOffset, byteLength).equals(rawData)).toBe(true);
    }
  }
  expect(shifted.equals(before)).toBe(true);
});

/** Pools the embeddings by a softmax, after `hide` has applied the mask to the scores. */
function pooling(name, type, hide) {
  const w = new Writer();
  const x = w.op("Gather", [w.noise([20, 4]), w.input("ids", [1, "n"], INT64)]);
  const scores = hide(w, w.op("MatMul", [x, w.noise([4])]), w.input(name, [1, "n"], type));
  return w.finish(w.reshape(w.dense(w.op("MatMul", [w.op("Softmax", [scores]), x]), 4, 2), [1, 2]));
}

describe("a mask", () => {
  const keepsOnes = (w, scores, mask) => w.op("Where", [mask, scores, w.scalar(-1e9)]);
  const hidesOnes = (w, scores, mask) => w.op("Where", [mask, w.scalar(-1 / 0), scores]);

  it.each([
    ["padding_mask", BOOL, keepsOnes, 1],
    ["padding_mask", BOOL, hidesOnes, 0],
    ["attention_mask", BOOL, hidesOnes, 0],
    ["attention_mask", FLOAT, (w, scores, mask) => w.op("Add", [scores, mask]), 0],
  ])("is fed by what it does, not by its name: %s, case %#", async (name, type, hide, keep) => {
    expect((await check(pooling(name, type, hide), { tokenIds: [3, 9, 4] })).feed).toEqual({
      [name]: [keep, keep, keep],
    });
  });

  it("may be given as −∞", async () => {
    const model = pooling("attention_mask", FLOAT, (w, scores, mask) => w.op("Add", [scores, mask]));
    const { scores } = await check(model, { tokenIds: [3, 9, 4], feed: { attention_mask: [0, 0, -1 / 0] } });
    expectClose(scores, (await check(model, { tokenIds: [3, 9] })).scores, 1e-12);
    const feed = { attention_mask: [0, 0, -1 / 0] };
    const whole = pooling("attention_mask", BOOL, keepsOnes);
    await expect(check(whole, { tokenIds: [3, 9, 4], feed })).rejects.toThrow(/holds -Infinity/);
  });

  it("that hides nothing must be given", async () => {
    const model = pooling("bonus", FLOAT, (w, scores, bonus) => w.op("Add", [scores, w.op("Tanh", [bonus])]));
    await expect(check(model, { tokenIds: [3, 9, 4] })).rejects.toThrow(/not clear how .*"bonus"/);
    const { scores } = await check(model, { tokenIds: [3, 9, 4], feed: { bonus: [2, 0, 1] } });
    expectClose(
      scores,
      (await oracle(model, { ids: ["int64", [3, 9, 4], [1, 3]], bonus: ["float32", [2, 0, 1], [1, 3]] })).values,
      1e-5,
    );
  });
});

it("lowers again for other ids where the graph reads them", async () => {
  const w = new Writer();
  const ids = w.input("ids", [1, 3], INT64);
  const isWord = w.op("Cast", [w.op("Greater", [ids, w.ints([5])])], { to: FLOAT });
  const bytes = w.finish(w.reshape(w.op("MatMul", [isWord, w.op("Gather", [w.noise([20, 2]), ids])]), [1, 2]));
  const model = await loadModel(bytes);
  for (const tokenIds of [
    [7, 1, 9],
    [2, 8, 9],
  ]) {
    expectClose(
      (await check(model, { tokenIds })).scores,
      (await oracle(bytes, { ids: ["int64", tokenIds, [1, 3]] })).values,
      1e-5,
    );
  }
});

it.each([undefined, "Softmax", "LogSoftmax"])("bounds the lead in the model's own output: %s", async (head) => {
  const { bytes } = transformer({ head, classes: 4 });
  const [data, eps] = [noise(24, 2), 0.005];
  const { verdict, label, scores, margin } = await check(bytes, {
    input: { data, shape: [4, 6] },
    norm: Number.POSITIVE_INFINITY,
    eps,
  });
  expect(verdict).toBe("certified");
  const at = async (values) => (await oracle(bytes, { x: ["float32", values, [1, 4, 6]] })).values;
  expectClose(scores, await at(data), 1e-5);
  for (const seed of range(10)) {
    const moved = await at(noise(24, seed).map((sign, i) => data[i] + eps * Math.sign(sign)));
    expect(moved[label] - Math.max(...moved.filter((_, i) => i !== label))).toBeGreaterThan(margin.lower);
  }
  expect(margin.lower).toBeGreaterThan(margin.nominal / 2);
});

it("keeps the class that is asked for, by index or by name", async () => {
  const w = new Writer();
  writeFileSync(join(folder, "stars.onnx"), w.finish(w.op("Identity", [w.input("x", [1, 3])])));
  writeFileSync(join(folder, "config.json"), `\uFEFF${JSON.stringify({ id2label: { 0: "1", 1: "2", 2: "Top" } })}`);
  const ask = (label) => check(folder, { input: [3, 2, 1], label });
  expect(await ask(0)).toMatchObject({ verdict: "certified", label: 0, domain: "interval" });
  expect(await ask(1)).toMatchObject({ verdict: "falsified", label: 1, witness: { label: 0, distance: 0 } });
  expect(await ask("top")).toMatchObject({ verdict: "falsified", label: 2 });
  await expect(ask("1")).rejects.toThrow(/could mean class 0 or 1/);
  expect(await check(folder, { input: [2, 2, 1], eps: 0 })).toMatchObject({ verdict: "unknown", reason: "numeric" });
});

it("takes a tokenizer from elsewhere, and finds each occurrence of a word", async () => {
  const { bytes } = transformer({ ids: true, n: 5 });
  const result = await certify({
    model: bytes,
    tokenizer: EXAMPLE.model,
    property: { kind: "robustness", text: "A  and\ta an", words: ["a"], eps: 0 },
  }).catch((error) => error);
  expect(result.message).toMatch(/token id 20 is outside the model's vocabulary of 20/);
  const property = { kind: "robustness", text: "A  and\ta zzz", words: ["a", "ZZZ"], eps: 0 };
  expect(await certify({ model: bytes, tokenizer: `${EXAMPLE.model}/tokenizer.json`, property })).toMatchObject({
    tokens: ["[CLS]", "a", "and", "a", "[UNK]"],
    positions: [1, 3, 4],
  });
});

it("traces a chain of one-feature layers in time that does not explode", async () => {
  const w = new Writer();
  const chain = range(12).reduce((x) => w.op("Add", [x, w.op("Relu", [x])]), w.input("x", [1, 1]));
  const model = w.finish(w.op("Concat", [chain, w.tensor([0], [1, 1])], { axis: 1 }));
  const { margin } = await certify({
    model,
    domain: "zonotope",
    property: { kind: "robustness", input: [1], eps: 0.5 },
  });
  expect(margin.lower).toBeCloseTo(2 ** 11, 5);
});
