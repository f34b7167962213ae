// Plain evaluation in float32: where it is used, and that what it cannot tell is settled in float64.

import { join } from "node:path";
import { afterEach, describe, expect, it, vi } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { range } from "../../kernels/shape.js";
import { certify, loadModel } from "../../src/index.js";
import { saved, TINY } from "../support/families.js";
import { idsOf, languageModel, logitsAfter, meanOver, PIECES, tokenizerOf, treeOf } from "../support/language.js";
import { INT64, Writer } from "../support/onnx.js";
import { scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const device = openBackend("cpu");
afterEach(() => vi.restoreAllMocks());

/** The result, and whether any product ran in float32. */
async function watched(options) {
  const products = vi.spyOn(device, "runGemm").mockClear();
  const result = await certify({ backend: "cpu", ...options });
  return { ...result, usedFloat32: products.mock.calls.some(([{ isNarrow }]) => isNarrow) };
}

/** Smaller products are loops, which are always float64. */
const WIDE = 128;

/**
 * Each token adds its `worth` to the first of `width` outputs, or to all, as (large + worth) − large. So float32 loses the worth of a
 * token with a `large`. Unused rows of the table take the model past the size at which float32 is the default.
 */
function summing(
  name,
  { worth = {}, large = {}, bias = 0, width = 2, rows = 2 ** 20 / WIDE, isPooled = true, isSpread = false },
) {
  const w = new Writer();
  const table = new Array(WIDE * rows).fill(0);
  for (const [id, piece] of PIECES.entries()) table.splice(WIDE * id, 2, large[piece] ?? 8, worth[piece] ?? 0);
  const matrix = (columns, entries) =>
    w.tensor(
      range(WIDE * columns).map((i) => entries[i] ?? 0),
      [WIDE, columns],
    );
  const x = w.op("Gather", [w.tensor(table, [rows, WIDE]), w.input("input_ids", [1, "n"], INT64)]);
  const hidden = w.op("Relu", [w.op("MatMul", [x, matrix(WIDE, { 0: 1, 1: 1, [WIDE]: 1 })])]);
  const each = w.op("MatMul", [hidden, matrix(WIDE, { 0: 1, [WIDE]: -1 })]);
  const pooled = w.op("MatMul", [
    isPooled ? w.op("ReduceSum", [each, w.ints([1])], { keepdims: 0 }) : each,
    matrix(width, range(isSpread ? width : 1).fill(1)),
  ]);
  const bytes = w.finish(w.op("Add", [pooled, w.tensor(range(width).map((i) => (i === 0 ? bias : 0)))]));
  const config = isPooled ? { id2label: { 0: "yes", 1: "no" } } : { eos_token_id: 0 };
  return saved(join(folder, name), {
    "model.onnx": bytes,
    "tokenizer.json": tokenizerOf(PIECES),
    "config.json": config,
  });
}

const ALL_LARGE = Object.fromEntries(PIECES.map((piece) => [piece, 2 ** 30]));

describe("edits", () => {
  const property = { kind: "edits", text: "a", maxEdits: 1, variants: { a: ["b", "c", "bb"] } };
  const decide = (name, spec, options) => watched({ model: summing(name, spec), property, ...options });

  it("run in float32 on a large model, unless float64 is asked for", async () => {
    const spec = { bias: 1, worth: { b: 1, c: -0.5 } };
    const [usual, wide] = [await decide("usual", spec), await decide("wide", spec, { precision: "float64" })];
    expect([usual, wide, await decide("small", { ...spec, rows: 6 })]).toMatchObject([
      { verdict: "certified", usedFloat32: true },
      { verdict: "certified", usedFloat32: false },
      { verdict: "certified", usedFloat32: false },
    ]);
    expect(wide.margin.lower).toBeCloseTo(0.5, 8);
    expect(usual.margin.lower).toBeLessThanOrEqual(wide.margin.lower);
    expect(usual.margin.lower).toBeGreaterThan(0.49);
  });

  it.each([
    [
      "a close call that float32 puts on the safe side",
      { bias: 2 ** -22, worth: { c: -(2 ** -21) }, large: { c: 64 } },
      "falsified",
    ],
    [
      "one that it puts on the other",
      { bias: -(2 ** -22), worth: { a: 1, b: 1, c: 2 ** -21 }, large: { c: 64 } },
      "certified",
    ],
    ["a flip that it loses", { bias: 1, worth: { b: 1, c: -2 }, large: { c: 2 ** 30 } }, "falsified"],
    ["a flip that it makes up", { bias: -1, worth: { a: 2, b: 2, c: 2 }, large: { c: 2 ** 30 } }, "certified"],
    ["an overflow", { bias: 1, worth: { c: 3e38 }, large: { c: 3e38 } }, "certified"],
  ])("settle in float64 %s", async (name, spec, verdict) => {
    const { witness, ...result } = await decide(name, spec);
    expect(result).toMatchObject({ verdict, usedFloat32: true });
    expect(witness?.text).toBe(verdict === "falsified" ? "c" : undefined);
  });
});

it("allows for every output's error in a constraint on many", async () => {
  const width = 64;
  const model = summing("many", { worth: { c: -(2 ** -13) }, large: { c: 4096 }, width, isSpread: true });
  const constraints = [{ weights: range(width).map(() => 1), above: -0.005 }];
  const property = { kind: "edits", text: "a", maxEdits: 1, variants: { a: ["b", "c"] }, constraints };
  expect(await watched({ model, property })).toMatchObject({ verdict: "falsified", usedFloat32: true });
});

describe("samples", async () => {
  const { files, model: path } = languageModel(folder, "wide", { shape: { ...TINY, d: 64, hidden: 64, layers: 1 } });
  const model = await loadModel(path);
  const tree = await treeOf((ids) => logitsAfter(files, idsOf("ab"), ids), 3);
  const truth = meanOver(tree, (nodes) => nodes.at(-1).text.includes("c"));
  const ask = (formula, property, options) =>
    watched({
      model,
      precision: "float32",
      ...options,
      property: { kind: "safety", prompt: "ab", horizon: 3, method: "sample", formula, ...property },
    });

  it("bound the true probability", async () => {
    const { probability, usedFloat32 } = await ask('P=? [ F contains("c") ]', { tolerance: 0.04 });
    expect([usedFloat32, probability.lower < truth, truth < probability.upper]).toEqual([true, true, true]);
    expect(probability.upper - probability.lower).toBeLessThan(0.05);
  });

  it("give witnesses with their float64 probabilities", async () => {
    const formula = `P<=${0.8 * truth} [ F contains("c") ]`;
    const [rough, exact] = [await ask(formula), await ask(formula, {}, { precision: "float64" })];
    expect([rough.verdict, rough.usedFloat32, exact.usedFloat32]).toEqual(["falsified", true, false]);
    expect(rough.witness.generations.map(({ text }) => text)).toEqual(
      exact.witness.generations.map(({ text }) => text),
    );
    for (const [i, { probability }] of rough.witness.generations.entries())
      expect(probability / exact.witness.generations[i].probability).toBeCloseTo(1, 11);
  });

  it.each([
    ["a cut", 'P=? [ F contains("c") ]', { topK: 3 }],
    ["a low temperature", 'P=? [ F contains("c") ]', { temperature: 0.01 }],
    ["a threshold at an end", "P>=1 [ F<=2 done ]", {}],
    ["an inner operator", 'P>=0.1 [ X P>=0.3 [ F contains("c") ] ]', {}],
    ["the tree", 'P=? [ F contains("c") ]', { method: "exact" }],
  ])("stay in float64 for %s", async (_, formula, property) => {
    expect((await ask(formula, property)).usedFloat32).toBe(false);
  });

  it("start again in float64 where the charge for float32 leaves the threshold open", async () => {
    const property = { temperature: 0.09 };
    expect((await ask('P<=0.0001 [ F contains("zz") ]', property)).verdict).toBe("certified");
  });

  it("start again in float64 on a model that float32 gets wrong", async () => {
    const worth = { a: -30, b: 30, c: 30, ".": 30, " ": 30 };
    const own = summing("drifting", {
      worth,
      large: ALL_LARGE,
      width: PIECES.length,
      rows: PIECES.length,
      isPooled: false,
    });
    // After any token but a, the text all but surely ends.
    const result = await ask("P>=0.9 [ F done ]", { prompt: "a" }, { model: own });
    expect(result).toMatchObject({ verdict: "certified", usedFloat32: true, guarantee: { method: "sampled" } });
  });

  it.each([
    ["nothing in doubt", { bias: -3, worth: { c: 6 } }],
    ["a close call", { bias: -(2 ** -22), worth: { c: 2 ** -21 }, large: { c: 64 } }],
    ["a scorer that float32 gets wrong", { bias: -3, worth: { a: -1, b: -1, ".": -1, c: 9 }, large: ALL_LARGE }],
  ])("are scored as in float64, with %s", async (name, spec) => {
    const scorers = { s: { model: summing(name, spec), label: "yes" } };
    const { probability, usedFloat32 } = await ask("P=? [ F s ]", { scorers }, { precision: undefined });
    expect([usedFloat32, probability.lower < truth, truth < probability.upper]).toEqual([true, true, true]);
  });

  it("are the same where the device gathers the embeddings, as are edits", async () => {
    const edits = { kind: "edits", text: "ab", maxEdits: 1, variants: { ab: ["a", "bb", "abc"] }, continuation: 1 };
    const both = async () => [
      (await ask('P=? [ F contains("c") ]', {}, { maxMemory: "8MiB" })).probability,
      (({ verdict, witness, margin }) => ({ verdict, witness, margin }))(await watched({ model, property: edits })),
    ];
    const onHost = await both();
    vi.spyOn(device, "processor", "get").mockReturnValue("gpu");
    const gathers = vi.spyOn(model.cache.plans, "obtain");
    expect(await both()).toEqual(onHost);
    for (const kind of [/stepper .*,ids,/, /batch \d+ ids$/])
      expect(gathers.mock.calls.some(([key]) => kind.test(key))).toBe(true);
  });
});
