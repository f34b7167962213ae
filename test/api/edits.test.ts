// Edits of real text, against brute force on onnxruntime; and data sets.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { certify, loadModel } from "../../src/index.js";
import { uniform } from "../../src/search/random.js";
import { isCellwise } from "../../src/text/cells.js";
import { countVariants } from "../../src/text/count.js";
import { edited, editsOf, fromTable, sitesOf } from "../../src/text/edits.js";
import { Tokenizer } from "../../src/text/tokenizer.js";
import { FAMILIES, feedsFor, saved } from "../support/families.js";
import { idsOf, languageModel, logitsAfter, tokenizerOf } from "../support/language.js";
import { INT64, oracle, Writer } from "../support/onnx.js";
import { EXAMPLE, expectClose, scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const PIECES = [
  "[UNK]",
  "[PAD]",
  "[CLS]",
  "[SEP]",
  "good",
  "bad",
  "film",
  "plot",
  "very",
  "un",
  "##s",
  "##ly",
  "##good",
  ",",
  "!",
];
const special = (id) => ({ SpecialToken: { id, type_id: 0 } });
const WORD_PIECE = {
  added_tokens: PIECES.slice(0, 4).map((content, id) => ({ id, content, special: true })),
  normalizer: { type: "BertNormalizer", lowercase: true, clean_text: true, handle_chinese_chars: true },
  pre_tokenizer: { type: "BertPreTokenizer" },
  post_processor: {
    type: "TemplateProcessing",
    single: [special("[CLS]"), { Sequence: { id: "A", type_id: 0 } }, special("[SEP]")],
    pair: [],
  },
  decoder: { type: "WordPiece", prefix: "##" },
  model: { type: "WordPiece", unk_token: "[UNK]", vocab: Object.fromEntries(PIECES.map((piece, id) => [piece, id])) },
};
const tokenizer = new Tokenizer(WORD_PIECE, {});
const highest = (scores) => scores.indexOf(Math.max(...scores));
const textsOf = (text, sites, most) =>
  range(most + 1).map((count) => [...editsOf(sites, count)].map((edits) => edited(text, sites, edits)));

describe("a verdict and a count equal brute force", () => {
  const WORDS = ["good", "bad", "films", "plot", "ungood", "badly", "very good", "zzz", "qqq", "film"];
  const verdicts = new Set();

  it.each(range(12))("seed %i", async (seed) => {
    const files = {
      ...FAMILIES[seed % 2 ? "BERT" : "RoBERTa"](new Writer({ seed }), PIECES.length),
      "tokenizer.json": WORD_PIECE,
    };
    const random = uniform(seed);
    const pick = () => WORDS[Math.floor(random() * WORDS.length)];
    const words = ["good", "films", "plot", "bad"];
    const synonyms = Object.fromEntries(words.map((word) => [word, [pick(), pick()]]));
    const edits = new Map([["", 0]]);
    for (const word of words) {
      const before = [...edits];
      edits.clear();
      for (const [text, count] of before)
        for (const own of [word, ...synonyms[word]]) {
          const [longer, cost] = [`${text} ${own}`.trim(), count + (own !== word)];
          if (cost <= 3 && !(edits.get(longer) <= cost)) edits.set(longer, cost);
        }
    }
    const scores = new Map();
    for (const text of edits.keys())
      scores.set(text, (await oracle(files["model.onnx"], feedsFor((await tokenizer.encode(text)).ids))).values);
    const [text, label] = [words.join(" "), highest(scores.get(words.join(" ")))];
    const fewest = Math.min(
      ...[...edits].filter(([own]) => highest(scores.get(own)) !== label).map(([, count]) => count),
    );

    const result = await certify({
      model: saved(join(folder, `${seed}`), files),
      property: { kind: "edits", text, maxEdits: 3, synonyms },
    });
    expect(result).toMatchObject({
      verdict: fewest <= 3 ? "falsified" : "certified",
      variants: `${edits.size}`,
      label,
    });
    verdicts.add(result.verdict);
    const { witness, margin } = result;
    if (witness) {
      expect([witness.edits.length, edits.get(witness.text), result.proved.edits]).toEqual([
        fewest,
        fewest,
        fewest - 1,
      ]);
      expectClose(witness.scores, scores.get(witness.text), 1e-5);
    } else
      expect(margin.lower).toBeCloseTo(
        Math.min(...[...scores.values()].map((own) => own[label] - Math.max(...own.toSpliced(label, 1)))),
        4,
      );
  });

  it("in cases of both kinds", () => expect([...verdicts].sort()).toEqual(["certified", "falsified"]));
});

describe("edits of prose", () => {
  const single = (text, sets) => textsOf(text, sitesOf(text, { synonyms: [], ...sets }), 1)[1];
  const synonyms = (table) => ({ synonyms: [finish(fromTable(table, "table"))] });

  it("keep capitals and punctuation, and read a table one way", () => {
    expect(
      single(
        "Great film, REALLY!",
        synonyms({ great: ["fine", "Great"], film: "movie", movie: ["show"], reALly: ["truly"] }),
      ),
    ).toEqual(["Fine film, REALLY!", "Great movie, REALLY!", "Great film, TRULY!"]);
    expect(
      single("it 's a well-made constructor, don’t", synonyms({ s: ["x"], well: ["x"], "don't": ["never"] })),
    ).toEqual(["it 's a well-made constructor, never"]);
  });

  it("make typos, case and punctuation", () => {
    expect(single("Qp", { typos: true }).sort()).toEqual(["Ap", "Q", "QQp", "Ql", "Qo", "Qpp", "Wp", "p", "pQ"]);
    expect(single("iPod 7", { case: true })).toEqual(["ipod 7", "IPOD 7", "Ipod 7"]);
    expect(single("🙂 so,", { punctuation: true })).toEqual([
      "🙂 so",
      "🙂 so.",
      "🙂 so!",
      "🙂 so?",
      "🙂 so ,",
      "🙂  so,",
    ]);
  });

  it("leave characters and emoji whole", () => {
    const all = single("e\u0301𝒜 👨‍👩‍👧 नमस्ते 好", { typos: true, case: true, punctuation: true });
    expect(all.filter((text) => !text.includes("👨‍👩‍👧") || /\p{Cs}|(^|[^eE])\u0301/u.test(text))).toEqual([]);
    expect(all).toContain("𝒜e\u0301 👨‍👩‍👧 नमस्ते 好");
  });

  it.each([
    ["a b c", { a: ["a b", "x"], b: ["b b", "c"], c: ["b c", "c c"] }],
    ["好人 ab,a", { 好人: ["好"], ab: ["a", "ab,a"], a: ["a,a"] }],
  ])("are counted once where several make one text: %s", (text, table) => {
    const sites = sitesOf(text, { ...synonyms(table), punctuation: true, typos: true });
    const seen = new Set();
    const expected = textsOf(text, sites, 3).map((texts) =>
      BigInt(texts.filter((own) => seen.size < seen.add(own).size).length),
    );
    expect(finish(countVariants(text, sites, 3))).toEqual(expected);
  });

  it.each([
    [WORD_PIECE, true],
    [
      {
        ...tokenizerOf(["x", "a", "b", "Ġ", "Ġa", "ĠĠ", ","], true),
        pre_tokenizer: { type: "ByteLevel", add_prefix_space: false, use_regex: true },
      },
      true,
    ],
    [tokenizerOf(["x", "a", "b", " ", ",", "a "]), false],
  ])("tokenize word by word as they do whole, case %#", async (definition, isQuick) => {
    const merges = [
      ["Ġ", "a"],
      ["Ġ", "Ġ"],
      ["a", " "],
    ].filter((pair) => pair.join("") in definition.model.vocab);
    const own = new Tokenizer({ ...definition, model: { ...definition.model, merges } }, {});
    const cells = [" a", "  a,b", "   a", " b"];
    const apart = (await Promise.all(cells.map((cell) => own.bare(cell)))).flat();
    expect([isCellwise(own), `${apart}` === `${await own.bare(cells.join(""))}`]).toEqual([isQuick, isQuick]);
  });
});

describe("on the embedded model", async () => {
  const model = await loadModel(EXAMPLE.model);
  const ask = (property, options) =>
    certify({ model, ...options, property: { kind: "edits", text: EXAMPLE.text, maxEdits: 2, ...property } });

  it("runs what tokenizes alike once", async () => {
    expect(await ask({ case: true, maxEdits: 99 })).toMatchObject({
      verdict: "certified",
      variants: "162",
      evaluated: 0,
      proved: { edits: 99 },
    });
  });

  it("takes neighbours from the embeddings, and variants from a function", async () => {
    expect((await ask({ neighbours: 2, maxEdits: 1 })).variants).toBe("11");
    const { witness } = await ask({
      text: "a good film",
      variants: (word, index) => (index === 1 ? [`not ${word}`, "Bad"] : []),
    });
    expect(witness.edits).toEqual([{ start: 2, from: "good", to: expect.stringMatching(/^(not good|Bad)$/) }]);
  });

  it("finds a flip beside a variant that is too long", async () => {
    const result = await ask({ text: "a good film", synonyms: { a: ["a ".repeat(999)], good: ["bad"] } });
    expect(result.witness.text).toBe("a bad film");
  });

  it("reports the most edits proved when time runs out", async () => {
    const result = await ask(
      { neighbours: 1, typos: true, maxEdits: 9, text: `${EXAMPLE.text} `.repeat(3), range: [-99, 99], label: 0 },
      { timeout: 4 },
    );
    expect(result).toMatchObject({ verdict: "unknown", reason: "timeout" });
    expect(BigInt(result.proved.variants) < BigInt(result.variants)).toBe(true);
  });

  it.each([
    [{}, /at least one set/],
    [{ typos: true, maxEdits: 1.5 }, /maxEdits/],
    [{ synonyms: { film: [1] } }, /must list strings for "film"/],
    [{ synonyms: { film: [""] } }, /cannot be deleted/],
    [{ synonyms: { zzz: ["film"] } }, /no word has a variant/],
    [{ synonyms: { zzz: ["film"] }, text: undefined, data: ["a film", "a mess"] }, /no word has a variant/],
    [{ synonyms: { film: ["mess"], more: { warm: ["dull"] } } }, /another table under "more"/],
    [{ synonyms: { all: [{ word: "film", synonyms: ["mess"] }] }, case: true }, /another table under "all"/],
    [{ synonyms: { film: "mess, bore" } }, /must list strings/],
    [{ synonyms: new Map() }, /plain object/],
    [{ synonyms: { film: ["a ".repeat(999)] } }, /the variant .* too long/],
  ])("refuses %j", async (property, message) => {
    await expect(ask(property)).rejects.toThrow(message);
  });

  it("takes a tie to be as wide as a constraint's weights make it", async () => {
    const check = (weight, above) =>
      certify({
        model,
        property: {
          kind: "edits",
          text: "a good film",
          maxEdits: 1,
          variants: { film: ["FILM"] },
          constraints: [{ weights: [0, weight], above }],
        },
      });
    const { verdict, scores } = await check(1e-12, 0);
    expect([verdict, (await check(1e12, 1e12 * scores[1] - 1)).verdict]).toEqual(["certified", "unknown"]);
  });

  it("has no threshold on the share of rows that a search certifies", async () => {
    const property = { kind: "robustness", data: ["a film"], maxRadius: true, minCertified: 0.5 };
    await expect(certify({ model, property })).rejects.toThrow(/needs a radius/);
  });

  it("gives the rows that had finished when it is aborted", async () => {
    const [stop, partial] = [new AbortController(), []];
    const onProgress = ({ rows }) => rows?.done === 2 && stop.abort("stopped");
    const options = { signal: stop.signal, onProgress, onAbort: (result) => partial.push(result) };
    const asked = ask({ text: undefined, data: range(5).fill("a good film"), variants: { film: ["movie"] } }, options);
    await expect(asked).rejects.toBe("stopped");
    expect(partial).toMatchObject([
      {
        verdict: "unknown",
        counts: { rows: 5, certified: 2, unfinished: 3 },
        accuracy: { certified: 0.4 },
        rows: [{ line: 1 }, { line: 2 }],
      },
    ]);
  });

  it("runs a data set, whose bad rows count against the threshold", async () => {
    const data = join(folder, "reviews.csv");
    writeFileSync(data, "Text;Label\na good film;positive\n\na good film;0\na dull mess;0.0\nso-so;meh\n;1\n");
    const run = (property) => certify({ model, property: { data, ...property } });
    const result = await run({
      kind: "edits",
      maxEdits: 1,
      synonyms: { good: ["bad"], mess: ["film"] },
      minCertified: 0.25,
    });
    expect(result).toMatchObject({
      kind: "data",
      verdict: "unknown",
      accuracy: { clean: 2 / 5, certified: 1 / 5, attacked: 1 / 5 },
      file: { format: "csv", columns: { text: "Text", label: "Label", unused: [] } },
    });
    expect(
      result.rows.map(({ line, verdict, witness, error }) => [line, verdict ?? error.slice(0, 11), witness]),
    ).toEqual([
      [2, "falsified", "a bad film"],
      [4, "falsified", "a good film"],
      [5, "certified", undefined],
      [6, 'label "meh"', undefined],
      [7, "it has no t", undefined],
    ]);
    const balls = await run({ kind: "robustness", eps: 1e-4, data: ["a good film", { text: "a dull mess" }] });
    expect(balls).toMatchObject({ verdict: "certified", counts: { certified: 2 } });
    expect(balls.accuracy.clean).toBeUndefined();
  });
});

describe("a bound over the hull of the substitutes", () => {
  const LETTERS = [..."abcdefghijklmnopqrst"];
  /** Its class is the sign of the mean of one number for each word, through a tanh. */
  function voting(name, values) {
    const w = new Writer();
    const x = w.op("Gather", [
      w.tensor(
        values.flatMap((value) => [value, 0]),
        [20, 2],
      ),
      w.input("ids", [1, "n"], INT64),
    ]);
    const bytes = w.finish(w.op("MatMul", [w.mean(w.op("Tanh", [x]), 1, 0), w.tensor([1, -1, 0, 0], [2, 2])]));
    const definition = {
      ...WORD_PIECE,
      added_tokens: [],
      post_processor: null,
      model: {
        ...WORD_PIECE.model,
        unk_token: "a",
        vocab: Object.fromEntries(LETTERS.map((letter, id) => [letter, id])),
      },
    };
    const property = { kind: "edits", text: "a ".repeat(12), maxEdits: 12, synonyms: { a: LETTERS } };
    return certify({
      model: saved(join(folder, name), { "model.onnx": bytes, "tokenizer.json": definition }),
      property,
    });
  }

  it("decides more texts than can be listed", async () => {
    const result = await voting(
      "agreeing",
      range(20).map((i) => 0.6 - 0.02 * i),
    );
    expect(result).toMatchObject({ verdict: "certified", variants: `${20n ** 12n}`, domain: "zonotope" });
    expect([result.margin.lower > 0.3, result.margin.lower <= 2 * Math.tanh(0.22)]).toEqual([true, true]);
  });

  it("is not reached where the guided search finds a flip, which then has no needless edit", async () => {
    const { verdict, witness } = await voting(
      "split",
      range(20).map((i) => (i === 7 ? -0.1 : 0.25)),
    );
    expect([verdict, witness.text.replace(/[^h]/g, "").length, witness.edits.length]).toEqual(["falsified", 9, 9]);
  });
});

it.each(["GPT-2", "T5"])("keeps %s's greedy output, or shows the edit that changes it", async (family) => {
  const { model, files } = languageModel(folder, family, {
    family,
    files: { "config.json": { decoder_start_token_id: 0, architectures: ["ForCausalLM"] } },
  });
  const greedy = async (text) => {
    const ids = [];
    for (const _ of range(2)) ids.push(highest(await logitsAfter(files, idsOf(text), ids)));
    return ids;
  };
  const expected = await greedy("ab c");
  for (const substitute of ["a", "cc", "bab", "ba", "b"]) {
    const result = await certify({
      model,
      property: { kind: "edits", text: "ab c", maxEdits: 1, variants: { ab: [substitute] }, continuation: 2 },
    });
    const stays = `${await greedy(`${substitute} c`)}` === `${expected}`;
    expect(result).toMatchObject({ verdict: stays ? "certified" : "falsified", kept: { ids: expected } });
  }
});
