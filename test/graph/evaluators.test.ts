// Every way to evaluate a graph, against onnxruntime, on random graphs with masks and extreme constants.

import { join } from "node:path";
import { expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { withinLimits } from "../../src/call.js";
import { branched } from "../../src/graph/causal.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { certify, loadModel } from "../../src/index.js";
import { runAll } from "../../src/model/batch.js";
import { Decoder } from "../../src/model/decoder.js";
import { embed, networkOf } from "../../src/model/network.js";
import { subjectOf } from "../../src/properties/subject.js";
import { Batcher } from "../../src/search/batcher.js";
import { keyed } from "../../src/search/random.js";
import { feedsFor, saved, tokenFeed } from "../support/families.js";
import { PIECES, softmax, tokenizerOf } from "../support/language.js";
import { BOOL, FLOAT, INT64, oracle, Writer } from "../support/onnx.js";
import { expectClose, run, scratchFolder } from "../support/run.js";
import { attention, LEAST_FLOAT, NORMS } from "../support/transformers.js";

const folder = scratchFolder();
const [D, TOLERANCE] = [4, 2e-4];
const EXTREMES = [-1e4, -1e9, -1e30, LEAST_FLOAT, -1 / 0];

function chooser(...key) {
  const random = keyed(...key);
  return (list) => list[Math.floor(random() * list.length)];
}

/** `low` wherever `keeps` is false, by selecting it or by adding it. */
const lowered = (w, pick, x, keeps, low) =>
  pick([true, false])
    ? w.op("Where", [keeps, x, w.scalar(low)])
    : w.op("Add", [x, w.op("Where", [keeps, w.scalar(0), w.scalar(low)])]);

/** Layers that treat each token by itself. Some feature is always kept. */
function rowwise(w, pick, x) {
  const keeps = w.tensor([1, ...range(D - 1).map(() => pick([0, 1]))], [D], BOOL);
  const masked = (y) => lowered(w, pick, y, keeps, pick(EXTREMES));
  const other = () => w.dense(x, D, D);
  return pick([
    () => w.op("Max", pick([(a, b) => [a, b], (a, b) => [b, a]])(masked(x), other())),
    () => w.op("Min", [other(), w.op("Neg", [lowered(w, pick, x, keeps, pick(EXTREMES.slice(0, -1)))])]),
    () => w.op("Clip", [masked(x), w.scalar(pick([-1, 0])), w.scalar(pick([1, 1e20, -LEAST_FLOAT]))]),
    () => w.op("Add", [other(), w.op("ReduceMax", [masked(x)], { axes: [-1] })]),
    () => w.op("Softmax", [masked(x)], { axis: -1 }),
    () => NORMS.fused(w, x, D),
  ])();
}

const withJob = (model, work) => withinLimits(model, {}, performance.now(), work).then(({ error }) => error);

it.each(range(24))("pooling over the tokens that a mask keeps, seed %i", async (seed) => {
  const [w, pick, n] = [new Writer({ seed }), chooser("encoder", seed), 5];
  const [ids, mask] = ["input_ids", "attention_mask"].map((name) => w.input(name, [1, n], INT64));
  const isWord = w.op("Cast", [mask], { to: BOOL });
  let x = rowwise(w, pick, w.op("Gather", [w.noise([6, D]), ids]));
  if (pick([true, false])) {
    const hide = (_, scores) => lowered(w, pick, scores, isWord, pick(EXTREMES));
    x = w.op("Add", [x, attention(w, x, { d: D, heads: 2, mask: hide })]);
  }
  const masked = lowered(w, pick, x, w.reshape(isWord, [1, n, 1]), pick(EXTREMES));
  const channels = w.op("Transpose", [masked], { perm: [0, 2, 1] });
  const pooled = pick([
    () => w.op("ReduceMax", [masked], { axes: [1] }),
    () => w.op("GlobalMaxPool", [channels]),
    () => w.op("MaxPool", [channels], { kernel_shape: [n + 1], pads: [1, 0] }),
  ])();
  const bytes = w.finish(w.dense(w.reshape(pooled, [1, D]), D, 3), "logits");
  const model = await loadModel(
    saved(join(folder, `e${seed}`), { "model.onnx": bytes, "config.json": { pad_token_id: 0 } }),
  );
  const length = pick([1, 2, 3, 4]);
  const texts = range(3).map(() => range(length).map(() => pick([1, 2, 3, 4, 5])));
  const expected = [];
  for (const text of texts) {
    const [input_ids, attention_mask] = [Number, Math.sign].map((read) =>
      tokenFeed(range(n).map((at) => read(text[at] ?? 0))),
    );
    expected.push((await oracle(bytes, { input_ids, attention_mask })).values);
  }

  const property = { kind: "bounds", tokenIds: texts[0], eps: 1e-6 };
  const { nominal, lower, upper } = await certify({ model, property, domain: "interval" });
  expectClose(nominal, expected[0], TOLERANCE);
  expect(nominal.filter((value, i) => !(lower[i] <= value && value <= upper[i]))).toEqual([]);
  const batched = async (job) => {
    const subjects = await Promise.all(texts.map((tokenIds) => subjectOf(model, { tokenIds })));
    for (const [i, { values }] of (await runAll(model, subjects, job)).entries())
      expectClose(values, expected[i], TOLERANCE);
  };
  expect(await withJob(model, batched)).toBeUndefined();
  model.dispose();
});

/** Its masks may be too weak for its scores, and its graph may differ at one length. */
function languageModel(seed) {
  const [w, pick] = [new Writer({ seed }), chooser("decoder", seed)];
  const ids = w.input("input_ids", [1, "n"], INT64);
  const n = w.op("Gather", [w.op("Shape", [ids]), w.ints([1], [])]);
  const places = w.op("Range", [w.ints([0], []), n, w.ints([1], [])]);
  const ahead = w.op("Sub", [places, w.op("Unsqueeze", [places, w.ints([1])])]);
  const isSeen = w.op("And", [
    w.op("LessOrEqual", [ahead, w.ints([0], [])]),
    w.op("Greater", [ahead, w.ints([pick([-2, -99])], [])]),
  ]);
  let x = w.op("Add", [w.op("Gather", [w.noise([6, D]), ids]), w.op("Gather", [w.noise([16, D]), places])]);
  for (const _ of range(2)) {
    const [low, scale] = pick([...EXTREMES.map((own) => [own, 1]), [-1e4, 3e4], [-1e4, 3e4]]);
    const mask = (__, scores) => lowered(w, pick, w.op("Mul", [scores, w.scalar(scale)]), isSeen, low);
    x = w.op("Add", [x, attention(w, rowwise(w, pick, x), { d: D, heads: 2, mask })]);
  }
  const isOdd = w.op("Cast", [w.op("Equal", [n, w.ints([pick([3, 4, 5, 99, 99, 99])], [])])], { to: FLOAT });
  return w.finish(w.op("Add", [w.dense(x, D, 6), w.op("Mul", [isOdd, w.noise([6])])]), "logits");
}

const used = new Set();

it.each(range(24))("a language model, whole, in a batch, stepped and as a tree, seed %i", async (seed) => {
  const [bytes, pick] = [languageModel(seed), chooser("text", seed)];
  const files = { "model.onnx": bytes, "tokenizer.json": tokenizerOf(PIECES) };
  const model = await loadModel(
    saved(join(folder, `d${seed}`), { ...files, "config.json": { architectures: ["ForCausalLM"] } }),
  );
  const token = () => pick([1, 2, 3, 4, 5]);
  const prompt = range(pick([1, 2, 5])).map(token);
  const compare = async (job) => {
    const subject = await subjectOf(model, { tokenIds: prompt });
    const decoding = { temperature: 1, topK: 0, topP: 1, repetitionPenalty: 1 };
    const decoder = await Decoder.open(model, subject, { decoding, horizon: 5, job, batcher: new Batcher() });
    const prefixes = [decoder.root];
    for (const parent of [0, 0, 1, 2, 3, 3, 5]) prefixes.push(prefixes[parent].child(prefixes.length % 5, 1));
    const expected = [];
    for (const { ids } of prefixes)
      expected.push((await oracle(bytes, feedsFor([...prompt, ...ids]))).values.slice(-6));

    const requests = await Promise.all(
      prefixes.map(async ({ ids }) => ({
        ...(await subject.followedBy(ids)),
        view: { rows: [subject.last() + ids.length] },
      })),
    );
    const valuesAt = async (root, network, ids) =>
      (await run({ y: finish(evaluate(root, Tensor.data(embed(network, ids), [ids.length, D]))) })).y;
    const single = await networkOf(model, requests[7].feed, requests[7].view);
    expectClose(await valuesAt(single.root, single, [...prompt, ...prefixes[7].ids]), expected[7], TOLERANCE);
    for (const [i, { values }] of (await runAll(model, requests, job)).entries())
      expectClose(values, expected[i], TOLERANCE);

    // The deepest first, so that the tokens before it are found missing.
    for (const some of [[7], [0, 2, 6], [1, 3, 4, 5]]) {
      const distributions = await Promise.all(some.map((i) => decoder.next(prefixes[i])));
      for (const [at, i] of some.entries())
        expectClose(distributions[at].probabilities, softmax(expected[i]), TOLERANCE);
    }
    used.add(!decoder.stepper ? "whole" : decoder.stepper.hasLeaked ? "leaked" : "stepped");

    const { network } = decoder;
    const rowOf = (prefix) => prompt.length - 1 + prefixes.indexOf(prefix);
    const parents = [...prompt.map((_, at) => at - 1), ...prefixes.slice(1).map(({ parent }) => rowOf(parent))];
    const ids = [...prompt, ...prefixes.slice(1).map((prefix) => prefix.token)];
    let tree;
    for (const [i, prefix] of prefixes.entries()) {
      if (!(await decoder.isExactAt(prefix.depth))) continue;
      tree ??= await valuesAt(branched(network.root, network.builder, parents), network, ids);
      expectClose(tree.subarray(6 * rowOf(prefix), 6 * rowOf(prefix) + 6), expected[i], TOLERANCE);
      used.add("tree");
    }
    decoder.dispose();
  };
  expect(await withJob(model, compare)).toBeUndefined();
  model.dispose();
});

it("has met each way of running one", () => expect([...used].sort()).toEqual(["leaked", "stepped", "tree", "whole"]));

it.each([
  [
    "−∞ after a computed bias",
    (w, y) => w.op("Div", [w.op("Add", [y, w.noise([2, 2])]), w.scalar(Math.SQRT2)]),
    -1 / 0,
  ],
  ["−10⁹, which absorbs the scores in float32", (_, y) => y, -1e9],
])("refuses a row whose keys are all hidden: %s", async (_, before, low) => {
  const w = new Writer();
  const x = w.input("x", [2, 2]);
  const weights = w.op("Softmax", [w.op("Add", [before(w, x), w.tensor([0, 0, low, low], [2, 2])])]);
  const model = w.finish(w.op("Where", [w.op("IsNaN", [weights]), w.scalar(0), weights]));
  const property = { kind: "bounds", input: { data: [1, 2, 3, 4], shape: [2, 2] }, eps: 0.01 };
  await expect(certify({ model, property })).rejects.toThrow(/hides every key/);
});

it("has no value for a hidden row whose mask is buried in its scores", async () => {
  const w = new Writer();
  const x = w.input("x", [1, 2]);
  const model = w.finish(w.op("Softmax", [w.op("Add", [w.op("Add", [x, w.scalar(LEAST_FLOAT)]), w.op("Tanh", [x])])]));
  const result = await certify({ model, property: { kind: "bounds", input: [1, 2], eps: 0.01 } });
  expect(result).toMatchObject({ verdict: "unknown", reason: "numeric" });
});

it.each(EXTREMES)("bounds a maximum closely beside a mask of %d", async (low) => {
  const w = new Writer();
  const masked = w.op("Where", [w.tensor([1, 1, 0], [3, 1], BOOL), w.input("x", [3, 2]), w.scalar(low)]);
  const model = w.finish(w.op("ReduceMax", [masked], { axes: [0] }));
  const property = { kind: "bounds", input: { data: [1, 5, 2, 3, 9, 9], shape: [3, 2] }, eps: 0.1, norm: "inf" };
  const { lower, upper } = await certify({ model, property, domain: "backward" });
  expectClose([...lower, ...upper], [1.9, 4.9, 2.1, 5.1], 1e-6);
});

it("refuses an output with no elements", async () => {
  const w = new Writer();
  const model = w.finish(w.op("Slice", [w.input("x", [1, 2]), w.ints([2]), w.ints([2]), w.ints([1])]));
  await expect(certify({ model, property: { kind: "bounds", input: [1, 2], eps: 0 } })).rejects.toThrow(/no elements/);
});
