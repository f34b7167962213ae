// Times bounds, edits and sampling at the shapes of large models, for a machine that cannot be given the real ones.
// The weights are seeded, and every layer has the same ones. ZONOCERT_BENCH_LAYERS overrides the depth.

import { join } from "node:path";
import { it } from "vitest";
import { openBackend } from "../kernels/backends.js";
import { range } from "../kernels/shape.js";
import { certify, loadModel } from "../src/index.js";
import { FAMILIES, saved } from "../test/support/families.js";
import { tokenizerOf } from "../test/support/language.js";
import { Writer } from "../test/support/onnx.js";
import { scratchFolder } from "../test/support/run.js";
import { figure, gibibytes, header, row } from "./table.js";

class SharingWriter extends Writer {
  constructor(options) {
    super(options);
    const [fresh, known] = [this.noise, new Map()];
    // Queries, keys and values must differ, or the compiler would compute them once.
    this.noise = (dims, ...rest) => {
      const key = `${dims} ${rest}`;
      const uses = known.get(key) ?? { count: 0, names: [] };
      known.set(key, uses);
      const turn = uses.count++ % 4;
      uses.names[turn] ??= fresh(dims, ...rest);
      return uses.names[turn];
    };
  }
}

const folder = scratchFolder();
const BASE = { d: 768, heads: 12, layers: 12, hidden: 3072, places: 512 };
const LARGE = { d: 1024, heads: 16, layers: 24, hidden: 4096, places: 512 };

const bound = (tokens, domain) => ({
  name: `${domain}, ${tokens} tokens`,
  domain,
  property: { kind: "bounds", tokenIds: range(tokens).map((i) => i + 2), positions: [1], eps: 1e-9 },
});
const sampling = (horizon) => ({
  name: `600 texts of ${horizon} tokens`,
  // A coin that decides nothing, and a width that takes about so many tosses.
  property: {
    kind: "safety",
    tokenIds: [2, 3, 4, 5],
    formula: "P=? [ F coin ]",
    scorers: { coin: (text) => text.length % 2 },
    horizon,
    method: "sample",
    tolerance: 0.2,
  },
});

const words = (count) => range(count).map((i) => `${i + 2}`);
const edits = (each) => ({
  name: `${20 * each} variants of 20 tokens`,
  // No output leaves so wide a range, so every variant runs.
  property: {
    kind: "edits",
    text: words(20).join(" "),
    variants: () => words(each),
    maxEdits: 1,
    label: 0,
    range: [-1e9, 1e9],
  },
});

const wordsAsTokens = (vocabulary) => ({
  ...tokenizerOf(["0"]),
  pre_tokenizer: { type: "WhitespaceSplit" },
  decoder: null,
  model: { type: "WordLevel", unk_token: "1", vocab: Object.fromEntries(range(vocabulary).map((id) => [id, id])) },
});

const CASES = [
  ["DistilBERT", "BERT", { ...BASE, layers: 6 }, 1002, [bound(7, "zonotope"), edits(1000)]],
  ["distilgpt2", "GPT-2", { ...BASE, layers: 6 }, 50257, [sampling(24)]],
  ["BERT-base", "BERT", BASE, 1000, [bound(16, "zonotope"), bound(16, "joint"), bound(128, "zonotope")]],
  ["GPT-2 medium", "GPT-2", LARGE, 50257, [bound(10, "zonotope"), sampling(12)]],
  ["T5-large", "T5", LARGE, 32128, [bound(10, "zonotope"), sampling(8)]],
];

it("times large shapes", async () => {
  header(["Shape", "Case", "First", "Warm", "Tensors", "Result"]);
  for (const [name, family, shape, vocabulary, cases] of CASES) {
    const layers = Number(process.env.ZONOCERT_BENCH_LAYERS ?? shape.layers);
    const files = FAMILIES[family](Object.assign(new SharingWriter(), { shape: { ...shape, layers } }), vocabulary);
    const path = saved(join(folder, name), {
      ...files,
      "tokenizer.json": wordsAsTokens(vocabulary),
    });
    for (const { name: own, domain, property } of cases) {
      const [model, results] = [await loadModel(path), []];
      for (const _ of range(3)) results.push(await certify({ model, domain, property, timeout: 60 }));
      const [first, , { seconds, verdict, reason, operators }] = results;
      const outcome = [verdict, reason, operators && `${operators[0]?.samples} samples`].filter(Boolean).join(", ");
      row([
        name,
        own,
        `${figure(first.seconds)} s`,
        `${figure(seconds)} s`,
        gibibytes(openBackend("auto").memory().numBytes),
        outcome,
      ]);
      model.dispose();
    }
  }
});
