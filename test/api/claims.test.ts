// What is kept: labels, ranges, constraints and greedy tokens; pairs of texts; and plain bounds.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify, loadModel } from "../../src/index.js";
import { FLOAT, INT64, onnx, oracle, Writer } from "../support/onnx.js";
import { EXAMPLE, expectClose, noise, scratchFolder } from "../support/run.js";
import { NORMS, transformer } from "../support/transformers.js";

const folder = scratchFolder();

function saved(name, bytes, config) {
  mkdirSync(join(folder, name));
  writeFileSync(join(folder, name, "model.onnx"), bytes);
  writeFileSync(join(folder, name, "config.json"), JSON.stringify(config));
  return join(folder, name);
}

/** Its outputs are its three inputs, so the true ℓ∞ radius of each claim is known. */
function identity(head = "Identity") {
  const w = new Writer();
  return w.finish(w.op(head, [w.input("x", [1, 3])]));
}

describe("the exact radius of a linear claim is bracketed", () => {
  const multiLabel = { problem_type: "multi_label_classification", id2label: { 0: "rude", 1: "threat", 2: "spam" } };

  it.each([
    [
      "labels at 0.5",
      saved("multi", identity(), multiLabel),
      {},
      0.5,
      { kind: "labels", on: [0, 2], names: ["rude", "spam"] },
    ],
    ["labels after a sigmoid", saved("sigmoid", identity("Sigmoid"), multiLabel), {}, 0.5, { on: [0, 2] }],
    ["labels at 0.8", saved("strict", identity(), multiLabel), { threshold: 0.8 }, 2 - Math.log(4), { on: [0] }],
    [
      "a range",
      identity(),
      { label: 1, range: [-1.25, 0] },
      0.25,
      { kind: "range", output: 1, above: -1.25, below: 0 },
    ],
    ["a range with one end", identity(), { label: 2, range: [-1 / 0, 2] }, 1.5, { below: 2 }],
    [
      "constraints",
      identity(),
      {
        constraints: [
          { weights: [1, 2, 0], below: 3 },
          { weights: [1, 0, -1], above: 1 },
        ],
      },
      0.25,
      { kind: "constraints" },
    ],
  ])("%s", async (_, model, claim, truth, kept) => {
    const result = await certify({
      model,
      property: { kind: "robustness", input: [2, -1, 0.5], norm: "inf", maxRadius: true, ...claim },
    });
    expect(result).toMatchObject({ verdict: "certified", kept });
    const { certified, falsified } = result.radius;
    expect([certified > 0.97 * truth, certified <= truth, falsified > truth, falsified < 1.05 * truth]).toEqual([
      true,
      true,
      true,
      true,
    ]);
  });
});

it("falsifies a range that does not hold at the input, and refuses claims that do not fit", async () => {
  const ask = (claim, model = identity()) =>
    certify({ model, property: { kind: "robustness", input: [2, -1, 0.5], eps: 0.1, ...claim } });
  expect(await ask({ label: 0, range: [3, 4] })).toMatchObject({ verdict: "falsified", witness: { distance: 0 } });
  await expect(ask({ range: [0, 1] })).rejects.toThrow(/name with label/);
  await expect(ask({ label: 0, range: [1, 0] })).rejects.toThrow(/range must be/);
  await expect(ask({ threshold: 0.9 })).rejects.toThrow(/needs problem_type/);
  await expect(ask({ threshold: 0.5 }, identity("Tanh"))).rejects.toThrow(/logits or probabilities/);
  const mixing = new Writer();
  const pooled = mixing.finish(
    mixing.op("MatMul", [mixing.op("Softmax", [mixing.input("x", [1, 3])]), mixing.tensor([1, 1, 0], [3, 1])]),
  );
  await expect(ask({ threshold: 0.5 }, pooled)).rejects.toThrow(/logits or probabilities/);
  await expect(ask({ threshold: 1 })).rejects.toThrow(/threshold must be/);
  await expect(ask({ threshold: 0.5, label: 0 })).rejects.toThrow(/at most one of/);
  await expect(ask({ constraints: [{ weights: [1], above: 0 }] })).rejects.toThrow(/1 weights.* 3 values/);
  await expect(ask({ constraints: [{ weights: [1, 1, 1] }] })).rejects.toThrow(/at least one limit/);
  await expect(ask({ output: "absent" })).rejects.toThrow(/no tensor named "absent"/);
  const w = new Writer();
  await expect(ask({}, w.finish(w.mean(w.input("x", [1, 3]), -1)))).rejects.toThrow(/one score, now 0.5/);
});

it("reads a probability that is picked out of a softmax as a probability", async () => {
  const w = new Writer();
  const model = w.finish(w.op("Gather", [w.op("Softmax", [w.input("x", [1, 2])]), w.ints([1])], { axis: 1 }));
  const result = await certify({ model, property: { kind: "robustness", input: [0.1, 0], eps: 1, threshold: 0.5 } });
  expect(result).toMatchObject({ verdict: "falsified", kept: { on: [] } });
});

it("refuses a continuation where a token sees later ones, or the last token is unclear", async () => {
  const w = new Writer();
  const x = w.op("Gather", [w.noise([4, 4]), w.input("ids", [1, "n"], INT64)]);
  w.input("attention_mask", [1, "n"], INT64);
  const model = w.finish(w.op("Add", [x, w.op("Mul", [w.mean(x, 1), w.scalar(1e-12)])]));
  const ask = (claim) => certify({ model, property: { kind: "robustness", tokenIds: [1, 2], eps: 0, ...claim } });
  expect((await ask({ continuation: 1 })).verdict).toBe("certified");
  await expect(ask({ continuation: 2 })).rejects.toThrow(/recognisably causal/);
  await expect(ask({ continuation: 1, feed: { attention_mask: [1, 0] } })).rejects.toThrow(/which token is the last/);
});

/** One causal pre-norm layer, of any length, with a key cache and a tied output layer. */
function languageModel(vocabulary) {
  const [w, d] = [new Writer({ seed: 5 }), 6];
  const [table, positions] = [w.noise([vocabulary, d]), w.input("position_ids", [1, "n"], INT64)];
  const x = w.op("Add", [
    w.op("Gather", [table, w.input("input_ids", [1, "n"], INT64)]),
    w.op("Gather", [w.noise([9, d], 2), positions]),
  ]);
  const normal = NORMS.fused(w, x, d);
  const [q, k, v] = range(3).map(() => w.dense(normal, d, d));
  const keys = w.op("Concat", [w.input("past_key_values.0.key", [1, "past", d]), k], { axis: 1 });
  const isSeen = w.op("LessOrEqual", [positions, w.op("Transpose", [positions])]);
  const scores = w.op("Where", [
    isSeen,
    w.op("MatMul", [q, w.op("Transpose", [keys], { perm: [0, 2, 1] })]),
    w.scalar(-1 / 0),
  ]);
  const hidden = NORMS.fused(w, w.op("Add", [x, w.dense(w.op("MatMul", [w.op("Softmax", [scores]), v]), d, d)]), d);
  const bytes = w.finish(w.op("MatMul", [hidden, w.op("Transpose", [table])]));
  const logitsAfter = async (ids) => {
    const shape = [1, ids.length];
    const feeds = {
      input_ids: ["int64", ids, shape],
      position_ids: ["int64", range(ids.length), shape],
      "past_key_values.0.key": ["float32", [], [1, 0, d]],
    };
    return (await oracle(bytes, feeds)).values.slice(-vocabulary);
  };
  return { bytes, logitsAfter };
}

describe.each([12, 300])("a language model of %i tokens", (vocabulary) => {
  const { bytes, logitsAfter } = languageModel(vocabulary);
  const prompt = [3, 7, 1];
  const ask = (model, claim) =>
    certify({ model, property: { kind: "robustness", tokenIds: prompt, positions: [1], ...claim } });

  it.each([undefined, 4])(
    "keeps the greedy continuation that onnxruntime gives, of length %s",
    async (continuation) => {
      const [ids, leads] = [[], []];
      for (const _ of range(continuation ?? 1)) {
        const logits = await logitsAfter([...prompt, ...ids]);
        const [first, second] = logits.toSorted((a, b) => b - a);
        ids.push(logits.indexOf(first));
        leads.push(first - second);
      }
      const { verdict, kept, margin, radius, witness } = await ask(bytes, { continuation, maxRadius: true });
      expect([verdict, kept]).toEqual(["certified", { kind: "tokens", ids }]);
      expect(margin.nominal).toBeCloseTo(Math.min(...leads), 4);
      expect(radius.certified).toBeLessThan(radius.falsified ?? 1 / 0);
      if (witness) expect(witness.label).not.toBe(ids[witness.step]);
      expect((await ask(bytes, { continuation, eps: 0 })).margin.lower).toBeCloseTo(margin.nominal, 6);
    },
  );

  it("has bounds on all its logits", async () => {
    const { lower, upper, domain } = await certify({
      model: bytes,
      property: { kind: "bounds", tokenIds: prompt, eps: 1e-3 },
    });
    const [truth, start] = [await logitsAfter(prompt), 2 * vocabulary];
    expect([domain, truth.filter((logit, i) => !(lower[start + i] < logit && logit < upper[start + i]))]).toEqual([
      "joint",
      [],
    ]);
  });

  it("stops at the end of the sequence", async () => {
    const { label } = await ask(bytes, { eps: 0 });
    const model = saved(`ending${vocabulary}`, bytes, { eos_token_id: label });
    expect((await ask(model, { eps: 0, continuation: 4 })).kept.ids).toEqual([label]);
  });
});

it("takes a pair of texts, with their token types", async () => {
  const w = new Writer();
  const parts = [
    ["input_ids", 30],
    ["token_type_ids", 2],
  ].map(([name, rows]) => w.op("Gather", [w.noise([rows, 2]), w.input(name, [1, "n"], INT64)]));
  const bytes = w.finish(w.mean(w.op("Add", parts), 1, 0));
  const model = await loadModel(bytes, { tokenizer: EXAMPLE.model });
  const result = await certify({
    model,
    property: { kind: "robustness", text: "a film", pair: "the film is", words: ["film"], eps: 0 },
  });
  expect(result).toMatchObject({
    tokens: ["a", "film", "the", "film", "is"],
    positions: [1, 3],
    feed: { token_type_ids: [0, 0, 1, 1, 1] },
  });
  const feeds = {
    input_ids: ["int64", [6, 16, 4, 16, 10], [1, 5]],
    token_type_ids: ["int64", [0, 0, 1, 1, 1], [1, 5]],
  };
  expectClose(result.scores, (await oracle(bytes, feeds)).values, 1e-6);
});

it("bounds a tensor inside the model", async () => {
  const { bytes } = transformer();
  const model = onnx.ModelProto.decode(bytes);
  const [output] = model.graph.node.find(({ opType }) => opType === "Softmax").output;
  model.graph.output = [{ name: output, type: { tensorType: { elemType: FLOAT } } }];
  const [data, eps] = [noise(24, 1), 0.01];
  const { verdict, shape, lower, upper, nominal } = await certify({
    model: bytes,
    property: { kind: "bounds", input: { data, shape: [4, 6] }, norm: "inf", eps, output },
  });
  const at = async (values) =>
    (await oracle(onnx.ModelProto.encode(model).finish(), { x: ["float32", values, [1, 4, 6]] })).values;
  expect([verdict, shape]).toEqual(["certified", [1, 2, 4, 4]]);
  expectClose(nominal, await at(data), 1e-6);
  for (const seed of range(10)) {
    const moved = await at(noise(24, seed).map((sign, i) => data[i] + eps * Math.sign(sign)));
    expect(moved.filter((value, i) => !(lower[i] < value && value < upper[i] && upper[i] - lower[i] < 0.2))).toEqual(
      [],
    );
  }
});
