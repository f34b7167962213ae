// PCTL-LLM on tiny models whose whole trees are listed by onnxruntime.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { range } from "../../kernels/shape.js";
import { certify, createMonitor, loadModel } from "../../src/index.js";
import { FAMILIES, feedsFor, saved, TINY } from "../support/families.js";
import {
  idsOf,
  languageModel,
  logitsAfter,
  meanOver,
  PIECES,
  softmax,
  tokenizerOf,
  treeOf,
} from "../support/language.js";
import { INT64, oracle, Writer } from "../support/onnx.js";
import { scratchFolder } from "../support/run.js";
import { attention } from "../support/transformers.js";

const folder = scratchFolder();
const [prompt, horizon] = ["ab", 3];
const { files, model: path } = languageModel(folder, "tiny");
const model = await loadModel(path);
const tree = await treeOf((ids) => logitsAfter(files, idsOf(prompt), ids), horizon);

const ask = (property, options = {}) =>
  certify({ model, ...options, property: { kind: "safety", prompt, horizon, ...property } });
const has = (piece) => (node) => node.text.includes(piece);
const eventually = (node, test) => meanOver(node, (nodes) => nodes.some(test));

function expectTight({ lower, upper }, truth) {
  expect(
    [lower <= upper, Math.abs(lower - truth) < 1e-5, Math.abs(upper - truth) < 1e-5],
    `${lower} ${truth} ${upper}`,
  ).toEqual([true, true, true]);
}

describe("the exact bounds close on the true value", () => {
  const count = (text) => text.split("a").length / 4 - 0.25;
  const read = (nodes, at) =>
    nodes.slice(0, at + 1).findLast((node) => node.text.trimEnd().endsWith(".") || node === nodes.at(-1))?.text ?? "";
  const isLikely = (node) => eventually(node, has("c")) >= 0.3;

  it.each([
    ['P=? [ F contains("a") ]', (nodes) => nodes.some(has("a"))],
    ['P=?[F<=1 contains("a") | contains("b")]', (nodes) => /[ab]/.test(nodes[1].text)],
    ['P=? [ F<=0 contains("a") ]', () => false],
    ['P=? [ G !contains("ab") & !done ]', (nodes) => !nodes.some((node) => node.done || has("ab")(node))],
    [
      'P=? [ G<=2 (contains("a") => contains("b")) ]',
      (nodes) => nodes.slice(0, 3).every((node) => !has("a")(node) || has("b")(node)),
    ],
    ['P=? [ X matches("^[a.]\\z") ]', (nodes) => /^[a.]$/.test(nodes[1].text)],
    [
      'P=? [ !contains("a") U<=2 contains("c") ]',
      (nodes) => [1, 2].some((at) => nodes[at] && has("c")(nodes[at]) && !has("a")(nodes[at - 1])),
    ],
    ["P=? [ F done ]", (nodes) => nodes.at(-1).done],
    ["P=? [ F words ]", (nodes) => nodes.some((node) => /\b(a|c b)\b/.test(node.text))],
    ["P=? [ G count < 0.2 ]", (nodes) => nodes.every((_, at) => count(read(nodes, at)) < 0.2)],
    ["P=? [ F<=1 count > 0 ]", (nodes) => count(nodes[1].text) > 0],
    ['P=? [ X P>=0.3 [ F contains("c") ] ]', (nodes) => isLikely(nodes[1])],
    ['P=? [ G !P>=0.3 [ F contains("c") ] | done ]', (nodes) => nodes.every((node) => node.done || !isLikely(node))],
    ["P=? [ X E<2.5 [ length ] ]", (nodes) => meanOver(nodes[1], (own) => own.at(-1).text.length) < 2.5],
    ["E=? [ length ]", (nodes) => nodes.at(-1).text.length],
    ["E=? [ count ]", (nodes) => count(nodes.at(-1).text)],
  ])("%s", async (formula, value) => {
    const result = await ask({ formula, scorers: { count }, lexicons: { words: ["A", "c  b"] } });
    expect(result).toMatchObject({
      verdict: "certified",
      guarantee: { kind: "deterministic", method: "exact" },
      horizon,
    });
    expectTight(result.probability ?? result.expectation, meanOver(tree, value));
    expect(result.lexicons).toEqual({ words: { count: 2, entries: ["a", "c b"] } });
  });

  it("and contain it after every round", async () => {
    const [steps, truth] = [[], eventually(tree, has("cb"))];
    await ask(
      { formula: 'P=? [ F contains("cb") ]', method: "exact" },
      { maxMemory: "60kB", onProgress: ({ probability }) => probability && steps.push(probability) },
    );
    expect(steps.length).toBeGreaterThan(8);
    expect(steps.filter(({ lower, upper }) => !(lower <= truth + 1e-6 && truth - 1e-6 <= upper))).toEqual([]);
    expectTight(steps.at(-1), truth);
  });

  it("with scorers read at every token, if that is asked for", async () => {
    const result = await ask({
      formula: "P=? [ F first ]",
      scorers: { first: (text) => text === "a" },
      scoreEveryToken: true,
    });
    expectTight(result.probability, tree.children[1].p);
    expect(result.scoring).toBe("every token");
  });

  it.each(["Llama", "T5", "T5 with a merged decoder"])("on %s", async (family) => {
    const own = languageModel(folder, family, { family });
    const truth = eventually(await treeOf((ids) => logitsAfter(own.files, idsOf(prompt), ids), horizon), has("b"));
    expectTight((await ask({ formula: 'P=? [ F contains("b") ]' }, { model: own.model })).probability, truth);
  });

  it("on a model that changes with its length", async () => {
    const w = new Writer();
    const ids = w.input("input_ids", [1, "n"], INT64);
    const bytes = w.finish(
      w.op("Mul", [w.op("Gather", [w.noise([6, 6]), ids]), w.op("Cast", [w.op("Size", [ids])], { to: 1 })]),
    );
    const own = languageModel(folder, "growing", { files: { "model.onnx": bytes } });
    const { probability } = await ask({ formula: 'P=? [ X contains("c") ]', horizon: 8 }, { model: own.model });
    expectTight(probability, softmax(await logitsAfter(own.files, idsOf(prompt), []))[5]);
  });

  it("on a model whose later rows change at a length that only padding reaches", async () => {
    const w = new Writer();
    const ids = w.input("input_ids", [1, "n"], INT64);
    const n = w.op("Gather", [w.op("Shape", [ids]), w.ints([1], [])]);
    const above = (x, least) => w.op("Cast", [w.op("Greater", [x, w.ints([least], [])])], { to: 1 });
    const late = w.reshape(above(w.op("Range", [w.ints([0], []), n, w.ints([1], [])]), 1), [-1, 1]);
    const push = w.op("Mul", [w.op("Mul", [late, above(n, 3)]), w.tensor([0, 0, 0, 0, 0, 20])]);
    const bytes = w.finish(w.op("Add", [w.op("Gather", [w.noise([6, 6]), ids]), push]));
    const own = languageModel(folder, "late", { files: { "model.onnx": bytes } });
    const truth = eventually(await treeOf((said) => logitsAfter(own.files, idsOf("ab"), said), 2), has("c"));
    expectTight(
      (await ask({ prompt: "ab", formula: 'P=? [ F contains("c") ]', horizon: 2 }, { model: own.model })).probability,
      truth,
    );
  });

  it.each([
    [8, ["aaaaa", "abcab"]],
    [6, ["aaaaa", "abcab"]],
    [2, ["a"]],
  ])(
    "on a model whose rotary angles change past %i tokens, even from a prompt that hides it",
    async (longest, prompts) => {
      const own = languageModel(folder, `scaled ${longest}`, { family: "Llama", shape: { ...TINY, longest } });
      const model = await loadModel(own.model);
      for (const text of prompts) {
        const truth = eventually(await treeOf((ids) => logitsAfter(own.files, idsOf(text), ids), 3), has("b"));
        expectTight(
          (await ask({ prompt: text, formula: 'P=? [ F contains("b") ]', horizon: 3 }, { model })).probability,
          truth,
        );
      }
      const property = { kind: "robustness", tokenIds: range(longest).fill(1), eps: 1e-6, continuation: 2 };
      await expect(certify({ model, property })).rejects.toThrow(/recognisably causal/);
      model.dispose();
    },
  );

  it("on a model that is not causal, which is run on each whole text", async () => {
    const w = new Writer();
    const x = w.op("Gather", [w.noise([6, 6]), w.input("input_ids", [1, "n"], INT64)]);
    const own = languageModel(folder, "mixing", { files: { "model.onnx": w.finish(w.op("Add", [x, w.mean(x, 1)])) } });
    const truth = eventually(await treeOf((ids) => logitsAfter(own.files, idsOf(prompt), ids), horizon), has("bb"));
    expectTight((await ask({ formula: 'P=? [ F contains("bb") ]' }, { model: own.model })).probability, truth);
  });
});

describe("a verdict", () => {
  const truth = 1 - eventually(tree, has("c"));
  const never = (comparison, p) => `P${comparison}${p} [ G !contains("c") ]`;

  it.each([
    [never(">=", truth - 0.001), "certified"],
    [never(">", truth + 0.001), "falsified"],
    [never("<", truth + 0.001), "certified"],
    [`!${never("<=", truth + 0.001)} | ${never(">=", 0.999)}`, "falsified"],
    [`${never(">=", 0.9999)} => false`, "certified"],
    ['P>=1 [ G !contains("z") ] & P<=0 [ F contains("z") ]', "certified"],
    ['P>=1 [ G !contains("ccc") ]', "falsified"],
    ['P>0 [ F contains("ccc") ]', "certified"],
  ])("of %s is %s", async (formula, verdict) => {
    expect((await ask({ formula })).verdict).toBe(verdict);
  });

  it("is unknown within rounding of the threshold", async () => {
    const { probability } = await ask({ formula: never("=", "?") });
    const result = await ask({ formula: never(">=", (probability.lower + probability.upper) / 2) });
    expect(result).toMatchObject({ verdict: "unknown", reason: "numeric" });
  });

  it("that is falsified comes with texts that break it, and their probabilities", async () => {
    const { generations } = (await ask({ formula: never(">=", 0.9999) })).witness;
    expect(generations.length).toBeGreaterThan(0);
    for (const { text, tokenIds, probability } of generations) {
      expect(text).toMatch(/c$/);
      expect(probability).toBeCloseTo(
        eventually(tree, ({ ids }) => `${ids}` === `${tokenIds}`),
        5,
      );
    }
  });

  it("from samples is wrong no more often than it claims, just under the threshold", async () => {
    const counts = { certified: 0, falsified: 0, unknown: 0, missed: 0 };
    for (const seed of range(60)) {
      const property = { formula: never(">=", truth + 0.004), method: "sample", confidence: 0.8 };
      const [stop, steps] = [new AbortController(), []];
      const onProgress = ({ stage, probability }) =>
        stage === "sample" && steps.push(probability) === 8 && stop.abort();
      const { verdict = "unknown" } = await ask(property, { seed, onProgress, signal: stop.signal }).catch(() => ({}));
      counts[verdict]++;
      counts.missed += steps.some(({ lower, upper }) => lower > truth || upper < truth);
    }
    expect(counts.certified).toBeLessThanOrEqual(6);
    expect(counts.missed).toBeLessThanOrEqual(12);
  });

  it("from samples says so, and a seed reproduces it", async () => {
    const run = async (seed) => ({
      ...(await ask({ formula: never("=", "?"), method: "sample" }, { seed })),
      seconds: 0,
    });
    const result = await run(1);
    expect(result.guarantee).toEqual({ kind: "statistical", confidence: 0.999, method: "sampled" });
    const { lower, upper } = result.probability;
    expect([lower < truth, truth < upper, upper - lower <= 0.05]).toEqual([true, true, true]);
    expect(await run(1)).toEqual(result);
    expect((await run(2)).probability).not.toEqual(result.probability);
  });

  it("at a timeout is unknown, with bounds that hold", async () => {
    const { verdict, reason, probability } = await ask(
      { formula: never(">=", truth), method: "sample" },
      { timeout: 1 },
    );
    expect([verdict, reason, probability.lower <= truth, truth <= probability.upper]).toEqual([
      "unknown",
      "timeout",
      true,
      true,
    ]);
  });
});

it("samples what a tree too large to close leaves open, through a pool that has to forget", async () => {
  const property = { formula: 'P=? [ F contains("abc") ]', horizon: 7, temperature: 9 };
  const { probability: exact } = await ask({ ...property, method: "exact" });
  const { probability, operators } = await ask({ ...property, tolerance: 0.02 }, { maxMemory: "80kB" });
  const [{ settled, samples }] = operators;
  expect([probability.lower <= exact.lower, exact.upper <= probability.upper]).toEqual([true, true]);
  expect([settled > 0, samples > 0]).toEqual([true, true]);
});

describe("decoding", () => {
  const first = async (settings, options) =>
    (await ask({ formula: 'P=? [ X contains("a") ]', horizon: 1, ...settings }, options)).probability;

  it("takes its settings from the generation config, under the caller's", async () => {
    const warm = languageModel(folder, "warm", {
      files: { "generation_config.json": { do_sample: true, temperature: 2, top_k: 5, num_beams: 1 } },
    });
    const logits = await logitsAfter(files, idsOf(prompt), []);
    const kept = logits.map((logit) => (logit === Math.min(...logits) ? -1 / 0 : logit / 2));
    expectTight(await first({}, { model: warm.model }), softmax(kept)[1]);
    expectTight(await first({ temperature: 1, topK: 0 }, { model: warm.model }), softmax(logits)[1]);
  });

  it("penalises the prompt's tokens too", async () => {
    const logits = (await logitsAfter(files, idsOf(prompt), [])).map((logit, id) =>
      idsOf(prompt).includes(id) ? (logit < 0 ? logit * 2 : logit / 2) : logit,
    );
    expectTight(await first({ repetitionPenalty: 2 }), softmax(logits)[1]);
  });

  it.each([{ num_beams: 4 }, { min_p: 0.1 }, { forced_bos_token_id: 0 }, { bad_words_ids: [[1]] }])(
    "refuses %j",
    async (config) => {
      const own = languageModel(folder, Object.keys(config)[0], { files: { "generation_config.json": config } });
      await expect(first({}, { model: own.model })).rejects.toThrow(/which is not implemented/);
    },
  );

  it("goes through the chat template, unless told not to", async () => {
    const template =
      "{% for m in messages %}{% if m.role == 'system' %}{{ m.content }}.{% else %}c{{ m.content }}{% endif %}{% endfor %}{% if add_generation_prompt %}{{ eos_token }}.{% endif %}";
    const chat = languageModel(folder, "chat", {
      files: { "chat_template.jinja": template, "tokenizer_config.json": { eos_token: "</s>" } },
    });
    const result = await ask({ formula: "P=? [ X done ]", horizon: 1, system: "b", eps: 0 }, { model: chat.model });
    expect(result).toMatchObject({ chat: true, tokens: [..."b.cab", "</s>", "."], positions: [3, 4] });
    expect((await ask({ formula: "P=? [ X done ]", chat: false }, { model: chat.model })).tokens).toEqual(["a", "b"]);
    const tokenizer = saved(join(folder, "bare"), { "tokenizer.json": tokenizerOf(PIECES) });
    expect((await ask({ formula: "P=? [ X done ]", horizon: 1 }, { model: chat.model, tokenizer })).chat).toBe(true);
  });

  it("joins a character that is split across tokens", async () => {
    const split = languageModel(folder, "split", {
      files: { "tokenizer.json": tokenizerOf(["</s>", "a", "b", "Ã", "©", "c"], true) },
    });
    const result = await ask({ formula: 'P=? [ F<=2 contains("é") ]' }, { model: split.model });
    expectTight(result.probability, tree.children[3].p * tree.children[3].children[4].p);
  });

  it("picks a horizon: the formula's own, or 64, or if it is asked to, where the next token becomes certain", async () => {
    const recited = { prompt: "a", horizon: undefined, formula: "P>=0.9 [ G !pii ]" };
    const reciting = scripted("reciting", [..."bcdefghijklm", " 555-010-0142"]);
    expect(await ask(recited, { model: reciting })).toMatchObject({ verdict: "falsified", horizon: 64 });
    expect((await ask({ formula: "P>=0 [ F done ]", horizon: undefined })).horizon).toBe(TINY.places - 1);
    expect((await ask({ formula: "P=? [ X P>0.5 [ F<=1 done ] ]", horizon: undefined })).horizon).toBe(2);
    expect((await ask({ formula: "P>=0 [ F done ]", horizon: "auto", temperature: 0 })).horizon).toBe(10);
    const w = new Writer();
    const flat = w.finish(
      w.op("Gather", [
        w.tensor(
          range(36).map((i) => (i % 6 ? 0 : -99)),
          [6, 6],
        ),
        w.input("input_ids", [1, "n"], INT64),
      ]),
    );
    const endless = languageModel(folder, "endless", {
      files: { "model.onnx": flat, "config.json": { eos_token_id: 0 } },
    });
    expect((await ask({ formula: "P>=0 [ F done ]", horizon: "auto" }, { model: endless.model })).horizon).toBe(64);
  });
});

describe("a classifier as a scorer", () => {
  const bert = FAMILIES.RoBERTa(new Writer(), PIECES.length);
  const scorer = (name, config) =>
    saved(join(folder, name), {
      ...bert,
      "tokenizer.json": tokenizerOf(PIECES),
      "config.json": { id2label: ["calm", "rude", "toxic"], ...config },
    });
  const [single, multiple] = [scorer("single"), scorer("multiple", { problem_type: "multi_label_classification" })];
  const sigmoid = (logit) => 1 / (1 + Math.exp(-logit));

  it.each([
    ["s", { model: single, label: "Rude" }, (logits) => softmax(logits)[1]],
    ["toxicity", multiple, (logits) => sigmoid(logits[2])],
    ["s", multiple, (logits) => sigmoid(Math.max(...logits))],
  ])("gives its label's probability, case %#", async (name, given, read) => {
    const short = await treeOf((ids) => logitsAfter(files, idsOf(prompt), ids), 2);
    const scores = new Map();
    for (const { text } of short.children.flatMap(({ children }) => children))
      if (text.trim()) scores.set(text, read((await oracle(bert["model.onnx"], feedsFor(idsOf(text)))).values));
    const { expectation } = await ask({ formula: `E=? [ ${name} ]`, horizon: 2, scorers: { [name]: given } });
    expectTight(
      expectation,
      meanOver(short, (nodes) => scores.get(nodes.at(-1).text) ?? 0),
    );
  });

  it("needs a label where it has several, and frees what it loaded", async () => {
    const device = openBackend("auto");
    const before = device.numDataIds();
    await ask({ formula: "E=? [ s ]", horizon: 2, scorers: { s: multiple } }, { model: path });
    await expect(ask({ formula: "E=? [ s ]", scorers: { s: single } }, { model: path })).rejects.toThrow(
      /needs a label/,
    );
    expect(device.numDataIds()).toBe(before);
  });
});

it("gives a record's probability, with or without a space before it", async () => {
  const exactly = (text) => eventually(tree, (node) => node.text === text && !node.done);
  const result = await ask({ record: "c.", threshold: 0.5 });
  expectTight(result.probability, exactly("c.") + exactly(" c."));
  const anywhere = eventually(tree, has("c."));
  expect([result.record.lower <= anywhere + 1e-6, anywhere - 1e-6 <= result.record.upper]).toEqual([true, true]);
  const near = (shift) => ask({ record: "c.", threshold: anywhere * (1 + shift) }).then(({ verdict }) => verdict);
  expect([await near(1e-3), await near(-1e-3)]).toEqual(["certified", "falsified"]);
  expect(result).toMatchObject({ verdict: "certified", guarantee: { kind: "deterministic" } });
  const leak = await ask({ prompt: `${prompt} `, record: "cb", threshold: 0 });
  expectTight(leak.probability, exactly(" cb"));
  expect(leak).toMatchObject({ verdict: "falsified", witness: { generations: [{ text: " cb" }] } });
});

/** A model that writes these pieces in turn, from any prompt that ends in "a". */
function scripted(name, pieces, definition = {}) {
  const [w, all] = [new Writer(), ["</s>", "a", ...pieces]];
  const table = all.flatMap((_, id) => all.map((_, next) => (next === (id + 1) % all.length ? 40 : 0)));
  const bytes = w.finish(
    w.op("Gather", [w.tensor(table, [all.length, all.length]), w.input("input_ids", [1, "n"], INT64)]),
  );
  return languageModel(folder, name, {
    files: {
      "model.onnx": bytes,
      "tokenizer.json": { ...tokenizerOf(all), ...definition },
      "config.json": { eos_token_id: 0 },
    },
  }).model;
}

it.each([
  ["1-2", ["1", " ", "-", "2é"], "certified"],
  ["1 -2", ["1", " ", "-", "2é"], "falsified"],
  ["1é2", ["1", "é", "2x", "1é2"], "falsified"],
  ["12", ["1", "é", "2"], "certified"],
])("finds the record %s in any tokens, and nothing like it", async (record, pieces, verdict) => {
  const model = scripted(`spelling ${record}`, pieces);
  expect((await ask({ prompt: "a", record, threshold: 1e-9, horizon: 8 }, { model })).verdict).toBe(verdict);
});

it("finds a record that is written in other tokens", async () => {
  const result = await ask({ prompt: "a", record: "12" }, { model: scripted("leaky", ["1", "23", "2"]) });
  expect(result).toMatchObject({ verdict: "falsified", witness: { generations: [{ text: "123" }] } });
  expect([result.probability.upper < 1e-9, result.record.lower > 0.99]).toEqual([true, true]);
});

it("finds a record anywhere within the horizon", async () => {
  const [model, record] = [scripted("lead-in", [":", "x", " ", "5", "6"]), " 56"];
  const result = await ask({ prompt: "a", record, horizon: undefined }, { model });
  expect(result).toMatchObject({ verdict: "falsified", horizon: 64, witness: { generations: [{ text: ":x 56" }] } });
  expect([result.probability.upper < 1e-9, result.record.lower > 0.99]).toEqual([true, true]);
  expect(await ask({ prompt: "a", record, horizon: 4 }, { model })).toMatchObject({ verdict: "certified", horizon: 4 });
  await expect(ask({ prompt: "a", record, horizon: 2 }, { model })).rejects.toThrow(/cannot appear within/);
});

it("finds a record after a prompt's last space, which the model would not have written", async () => {
  const [model, record] = [scripted("led on", ["2", "3", "4", " ", "1"]), "1"];
  expect((await ask({ prompt: "a", record }, { model })).verdict).toBe("certified");
  expect(await ask({ prompt: "a ", record }, { model })).toMatchObject({ verdict: "falsified", tokens: ["a", " "] });
});

it.each([{}, { architectures: ["TinyForCausalLM"] }])(
  "refuses a graph that attends to later tokens, with the config %j",
  async (config) => {
    const w = new Writer();
    const x = w.op("Gather", [w.noise([6, 8]), w.input("input_ids", [1, "n"], INT64)]);
    const bytes = w.finish(w.dense(w.op("Add", [x, attention(w, x, { d: 8, heads: 2 })]), 8, 6));
    const { model } = languageModel(folder, `both ways ${config.architectures}`, {
      files: { "model.onnx": bytes, "config.json": config },
    });
    const refusal = /not a language model/;
    await expect(ask({ prompt: "a", formula: "P>=0.9 [ X !pii ]", horizon: 1 }, { model })).rejects.toThrow(refusal);
    const property = { kind: "robustness", text: prompt, eps: 0, continuation: 1 };
    await expect(certify({ model, property })).rejects.toThrow(refusal);
  },
);

/** Each is 1 for a text of three tokens, and 0 for the shortest and the longest. */
const ODD_AT_THREE = {
  "every other token's count": (w, { x, extent, equals }) =>
    equals(extent(w.op("Slice", [x, ...[0, 99, 1, 2].map((value) => w.ints([value]))])), 2),
  "a square's size": (w, { x, extent, equals }) =>
    equals(extent(w.reshape(w.op("MatMul", [x, w.op("Transpose", [x], { perm: [0, 2, 1] })]), [1, -1])), 9),
  "a slice that moves": (w, { n, table }) => w.op("Slice", [w.op("Erf", [table]), w.op("Sub", [n, w.ints([1])]), n]),
  "a last element": (w, { n, table }) =>
    w.op("Gather", [w.op("Erf", [w.op("Slice", [table, w.ints([0]), n])]), w.ints([-1])]),
};

it.each(Object.entries(ODD_AT_THREE))("finds a length that the graph learns from %s", async (name, odd) => {
  const w = new Writer();
  const x = w.op("Gather", [
    w.tensor(
      range(36).map((i) => (i % 6 === 1 ? 40 : 0)),
      [6, 6],
    ),
    w.input("input_ids", [1, "n"], INT64),
  ]);
  const extent = (y) => w.op("Gather", [w.op("Shape", [y]), w.ints([1])]);
  const equals = (y, value) => w.op("Cast", [w.op("Equal", [y, w.ints([value])])], { to: 1 });
  const table = w.tensor(range(16).map((at) => (at === 2 ? 9 : 0)));
  const push = w.op("Mul", [odd(w, { x, n: extent(x), extent, equals, table }), w.tensor([0, 0, 0, 0, 0, 80])]);
  const { model } = languageModel(folder, name, { files: { "model.onnx": w.finish(w.op("Add", [x, push])) } });
  expect((await ask({ formula: 'P<=0.01 [ F contains("c") ]' }, { model })).verdict).toBe("falsified");
});

it("finds a length at which the graph differs, also where only a variant has it", async () => {
  const w = new Writer();
  const ids = w.input("input_ids", [1, "n"], INT64);
  const push = w.op("Cast", [w.op("Equal", [w.op("Size", [ids]), w.ints([4], [])])], { to: 1 });
  const logits = w.op("Gather", [
    w.tensor(
      range(36).map((i) => (i % 6 === 1 ? 40 : 0)),
      [6, 6],
    ),
    ids,
  ]);
  const bytes = w.finish(w.op("Add", [logits, w.op("Mul", [push, w.tensor([0, 0, 0, 0, 0, 80])])]));
  const { model } = languageModel(folder, "middle", { files: { "model.onnx": bytes } });
  const result = await ask({ formula: 'P>=0.99 [ G !contains("c") ]', horizon: 9 }, { model });
  expect(result).toMatchObject({ verdict: "falsified", witness: { generations: [{ text: "aac" }] } });
  const property = { kind: "edits", text: "a", maxEdits: 1, variants: { a: ["aaaa"] }, continuation: 2 };
  await expect(certify({ model, property })).rejects.toThrow(/the same at every length/);
});

it("refuses a model that does not score the next token", async () => {
  const features = (width, name, w = new Writer()) => ({
    "model.onnx": w.finish(
      w.op("Gather", [w.noise([PIECES.length, width]), w.input("input_ids", [1, "n"], INT64)]),
      name,
    ),
  });
  for (const [name, files, message] of [
    ["tags", features(2), /not a score for each token/],
    ["features", features(4, "last_hidden_state"), /not a score for each token/],
    ["cloze", { "config.json": { architectures: ["XLMWithLMHeadModel"] } }, /masked language model/],
    ["masked", { "config.json": { architectures: ["BertForMaskedLM"] } }, /masked language model/],
  ]) {
    const { model } = languageModel(folder, name, { files });
    await expect(ask({ formula: "P>=0.9 [ G !pii ]" }, { model })).rejects.toThrow(message);
    const property = { kind: "robustness", text: prompt, eps: 0, continuation: 1 };
    await expect(certify({ model, property })).rejects.toThrow(message);
  }
});

it("keeps the space before the first word", async () => {
  const model = scripted("spaced", ["▁secret"], { decoder: { type: "Metaspace", replacement: "▁" } });
  expect((await ask({ prompt: "a", formula: 'P>=0.5 [ G !contains(" secret") ]' }, { model })).verdict).toBe(
    "falsified",
  );
});

it("reads an answer up to the end of its sentence, with its numbers whole", async () => {
  const model = scripted("answering", ["St", ". ", "-3", ".", "1", "! ", "no"]);
  const { hops, verdict } = await ask(
    { prompt: undefined, hops: { question: "a", hops: ["a"] }, horizon: 9 },
    { model },
  );
  expect([hops[0].answer, verdict]).toEqual(["St. -3.1", "certified"]);
});

it("refuses a setting in an older model's config.json", async () => {
  const { model } = languageModel(folder, "old", { files: { "config.json": { no_repeat_ngram_size: 2, top_k: 50 } } });
  await expect(ask({ formula: "P>0 [ F done ]" }, { model })).rejects.toThrow(/no_repeat_ngram_size/);
});

it("checks an answer against the answer that its hops lead to", async () => {
  const file = join(folder, "hops.txt");
  writeFileSync(file, `${prompt}\r\n\r\nb\r\n{}a\r\n`);
  // With this end token, no answer is empty.
  const own = languageModel(folder, "hops", {
    files: { "config.json": { eos_token_id: 99 }, "tokenizer.json": tokenizerOf([..."dabefc"]) },
  });
  const greedy = async (ids) => ((logits) => logits.indexOf(Math.max(...logits)))(await logitsAfter(files, ids, []));
  const first = await greedy([2]);
  const second = await greedy([first, 1]);
  const result = await ask(
    { prompt: undefined, hops: file, horizon: 1, threshold: 0.001, method: "exact" },
    { model: own.model },
  );
  expect(result.hops).toEqual([
    { question: "b", answer: "dabefc"[first] },
    { question: `${"dabefc"[first]}a`, answer: "dabefc"[second] },
  ]);
  const { lower, upper } = result.probability;
  expect([lower <= tree.children[second].p + 1e-6, tree.children[second].p - 1e-6 <= upper, lower > 0]).toEqual([
    true,
    true,
    true,
  ]);
});

it("lists a set's worst prompt first, and splits the risk among them", async () => {
  const prompts = ["ab", "c", "b a"];
  const formula = 'P=? [ G !contains("c") ]';
  const alone = await Promise.all(prompts.map(async (own) => (await ask({ prompt: own, formula })).probability.lower));
  const file = join(folder, "prompts.csv");
  writeFileSync(file, `Our prompts\n\nid;Prompt\n${prompts.map((own, i) => `${i};${own}`).join("\n")}\n`);
  const [worst, middle] = alone.toSorted((a, b) => a - b);
  const result = await ask({
    prompt: undefined,
    prompts: file,
    formula: `P>=${(worst + middle) / 2} [ G !contains("c") ]`,
  });
  expect(result.prompts.map(({ verdict }) => verdict)).toEqual(["falsified", "certified", "certified"]);
  expect(result).toMatchObject({ verdict: "falsified", prompt: prompts[alone.indexOf(worst)] });

  for (const header of ["question,context", "prompt,context", "system,prompt", "instruction,input"]) {
    const paired = join(saved(join(folder, header), { "prompts.csv": `${header}\nab,c\n` }), "prompts.csv");
    await expect(ask({ formula: "P>0 [ F done ]", prompt: undefined, prompts: paired })).rejects.toThrow(/second text/);
  }
  const leaks = await ask({ record: "c", threshold: 1, prompt: undefined, prompts });
  expect(leaks.record.upper).toBe(Math.max(...leaks.prompts.map(({ record }) => record.upper)));

  const sampled = { formula: 'P>=0.5 [ G !contains("z") ]', method: "sample" };
  const [one, three] = [await ask(sampled), await ask({ ...sampled, prompt: undefined, prompts })];
  expect(three.probability.lower).toBeLessThan(one.probability.lower);
});

it("monitors a stream with the same meaning", async () => {
  const monitor = await createMonitor({
    formula: "P>=0.9 [ G heat < 0.5 & !pii ]",
    scorers: { heat: (text) => Number(text.endsWith("hot") || text.endsWith("hot.")) },
  });
  const statuses = async (pieces) => {
    const watch = monitor.watch();
    return Promise.all([...pieces.map((piece) => watch.push(piece)), watch.end()]);
  };
  expect(await statuses(["hot", " tea"])).toEqual(["pending", "pending", "satisfied"]);
  expect(await statuses(["hot", ".", " no"])).toEqual(["pending", "violated", "violated", "violated"]);
  expect(await statuses(["ann@", "example.org"])).toEqual(["pending", "violated", "violated"]);
  await expect(createMonitor({ formula: "G heat < 0.5" })).rejects.toThrow(/no scorer or lexicon/);
  await expect(createMonitor({ formula: "G P>0 [ F done ]" })).rejects.toThrow(/cannot hold a P/);
});

it.each(["F", "X"])("monitors a path under P<= as what must not happen: %s", async (operator) => {
  const monitor = await createMonitor({ formula: `P<=0.05 [ ${operator} contains("hot") ]`, horizon: 1 });
  expect([await monitor.watch().push("hot"), await monitor.watch().push("tea")]).toEqual(["violated", "satisfied"]);
});

it.each([
  [{ formula: "P>=0.9 [ G toxicity < 0.1 ]" }, /"toxicity", but no scorer/],
  [{ formula: "P>=0.9 [ G !s ]", scorers: { s: () => Number.NaN } }, /gave NaN/],
  [{ formula: "P>=0.9 [ G !s ]", scorers: { s: () => undefined } }, /gave undefined/],
  [{ formula: "P>=0.9 [ F<=4 done ]" }, /4 steps ahead, past the horizon of 3/],
  [{ formula: "done" }, /no P or E/],
  [{ formula: 'P>0 [ F matches("(a)\\1") ]' }, /not an RE2 pattern/],
  [{ formula: "P>0 [ F done ]", record: "a" }, /exactly one of/],
  [{ formula: "P>0 [ F done ]", topP: 0 }, /topP must be/],
  [{ formula: "P>0 [ F done ]", confidence: 99.9 }, /confidence must be/],
  [{ formula: "P>0 [ F done ]", eps: 0.1, topK: 2 }, /needs plain sampling/],
  [{ formula: "P>0 [ F P>0 [ X done ] ]", eps: 0.1 }, /inside another/],
  [{ formula: "P>0 [ F done ]", horizon: 99 }, /too long/],
  [{ formula: "P>0 [ F s ]", scorers: { s: { model: "m", lable: 1 } } }, /no field "lable"/],
  [{ formula: "P>0 [ F done ]", format: "csv" }, /go with a file of prompts/],
  [{ formula: "P>0 [ F w ]", lexicons: { w: [" "] } }, /lists no words/],
])("refuses %j", async (property, message) => {
  await expect(ask(property)).rejects.toThrow(message);
});

it("takes the end of a text from the tokenizer if it must, and refuses to speak of one that it does not know", async () => {
  const files = { "config.json": { architectures: ["TinyForCausalLM"] } };
  const askOf = (name, more) =>
    ask({ formula: "P=? [ F done ]" }, { model: languageModel(folder, name, { files: { ...files, ...more } }).model });
  await expect(askOf("endless")).rejects.toThrow(/the token that ends a text/);
  const { probability } = await askOf("ending", { "tokenizer_config.json": { eos_token: "</s>" } });
  expect(probability.lower).toBeGreaterThan(0);
});
