// VNN-LIB queries: their syntax, verdicts near known thresholds, witnesses, and the competition's files.

import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import { runSuite } from "../../dist/src/index.js";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { certify, compare, exportQuery, loadModel } from "../../src/index.js";
import { parseQuery } from "../../src/properties/vnnlib/query.js";
import { saved } from "../support/families.js";
import { oracle, Writer } from "../support/onnx.js";
import { EXAMPLE, expectClose, noise, scratchFolder } from "../support/run.js";

const firstBox = (text) => finish(finish(parseQuery(text, "")).cases.from(0)).box;
const folder = scratchFolder();
const declared = (inputs, outputs) =>
  [
    ...range(inputs).map((i) => `(declare-const X_${i} Real)`),
    ...range(outputs).map((i) => `(declare-const Y_${i} Real)`),
  ].join("\n");
const boxed = (inputs, low = -1, high = 1) =>
  range(inputs)
    .map((i) => `(assert (>= X_${i} ${low})) (assert (<= X_${i} ${high}))`)
    .join("\n");
const ask = (model, text, options) => certify({ model, timeout: 60, ...options, property: { kind: "vnnlib", text } });

const identity = ((w) => w.finish(w.op("Identity", [w.input("x", ["batch", 2])])))(new Writer());
const TWO = `${declared(2, 2)}\n`;

describe("a query on the identity", () => {
  const unit = `${TWO}${boxed(2, 0, 1)}`;

  it.each([
    [`${unit} (assert (>= Y_0 1.001))`, "unsat"],
    [`${unit} (assert (>= Y_0 999e-3))`, "sat"],
    [`${unit} (assert (>= Y_0 0.6)) (assert (>= Y_1 0.6)) (assert (<= (+ Y_0 Y_1) 1.1))`, "unsat"],
    [
      `${unit} (assert (or (and (>= Y_0 2)) (and (<= Y_1 0.5) (or (> Y_0 3) (< (* 0.1 (- Y_1 Y_0)) (- 0.09))))))`,
      "sat",
    ],
    [`${unit} (assert (!= Y_0 Y_1))`, "sat"],
    [`${unit} (assert (== Y_0 7))`, "unsat"],
    [unit, "sat"],
    [
      `${TWO}(assert (= X_1 0.25)) (assert (or (and (>= X_0 0) (<= X_0 1) (>= Y_0 2)) (and (>= X_0 2) (<= (* 2 X_0) 6) (<= Y_0 1))))`,
      "unsat",
    ],
    [
      `${TWO}(assert (= X_1 0.1)) (assert (or (and (>= X_0 0) (<= X_0 1)) (and (<= 2 X_0) (<= X_0 3)))) (assert (>= Y_0 2.5))`,
      "sat",
    ],
    [
      "; a ( comment\r\n(vnnlib-version <2.0>)\r\n(declare-network f (declare-input A Real [1, 2]) (declare-output B real [1,2]))\r\n(assert (and (<= A[0,0] 1) (>= A [0, 0] 0) (== A[0,1] 5))) (assert (>= B[0,0] B[0,1]))",
      "unsat",
    ],
  ])("case %#", async (text, answer) => {
    expect((await ask(identity, text)).answer).toBe(answer);
  });

  it.each([
    "(assert (< X_0 0))",
    "(assert (>= X_1 1.00000000000000000001))",
    "(assert (>= X_0 0.1)) (assert (<= X_0 0.7)) (assert (or (< X_0 0.1) (> X_0 0.7)))",
    "(assert (= X_0 0.1)) (assert (!= (* -3 X_0) -0.3))",
    "(assert (>= X_0 0.30000000000000001)) (assert (<= X_0 0.3))",
  ])("says that its region is empty: %s", async (more) => {
    expect(await ask(identity, `${unit} ${more}`)).toMatchObject({ answer: "unsat", isEmpty: true });
  });

  it("has a witness inside the box as written, in float32", async () => {
    const { witness } = await ask(
      identity,
      `${TWO}${boxed(2, 0.1, 0.7)} (assert (>= Y_0 0.6999)) (assert (<= Y_1 0.1001))`,
    );
    const [first, second] = witness.input.values;
    expect([first <= 0.7, second >= 0.1, Math.fround(first), Math.fround(second)]).toEqual([true, true, first, second]);
  });

  it("has a witness with a fixed input as it was written", async () => {
    const { witness } = await ask(identity, `${unit} (assert (= X_0 0.1)) (assert (>= Y_1 0.5))`);
    expect(witness.input.values[0]).toBe(0.1);
  });

  it("is refused where the model's shape would be a guess", () => {
    const w = new Writer();
    const model = w.finish(w.op("Identity", [w.input("x", ["n", "h", "w"])]));
    return expect(ask(model, unit)).rejects.toThrow(/\[n,h,w\], which a query settles only in/);
  });

  it("is not proved through the rounding of a decimal", async () => {
    expect((await ask(identity, `${TWO}${boxed(2, 0, 0.1)} (assert (>= (* 3 Y_0) 0.3))`)).answer).toBe("unknown");
    const { lower, upper, inner } = firstBox(`${TWO}${boxed(2, 0.1, 0.5)}`);
    expect([lower[0] < 0.1, inner.lower[0], upper[0], inner.upper[0]]).toEqual([true, 0.1, 0.5, 0.5]);
  });

  it.each([
    [`${unit}\n(assert (>= (* Y_0 Y_1) 1))`, /line 7, column 13: a product/],
    [`${unit}\n(assert (>= (* 1.${"0".repeat(323)}2 X_0) X_0))`, /line 7, column 9: .* too small/],
    [`${unit}\n(assert (<= (* 1e-200 X_0) 1e200))`, /line 7, column 9: the bound is too large/],
    [`${unit}\n(assert (>= Y_2 1))`, /line 7, column 13: Y_2 is not/],
    [`${unit}\n(assert (>= X_0 Y_0))`, /line 7, column 9: .* only boxes/],
    [`${unit}\n(assert (not (>= Y_0 1)))`, /line 7, column 9: expected and/],
    [`${unit}\n(assert (>= Y_0 1)`, /line 7, column 1: this \( is never closed/],
    [`${unit}\n(assert (>= Y_0 1e9999))`, /too large/],
    [`${TWO}${boxed(1)}`, /element 1 of X needs a lower and an upper/],
    [`${declared(3, 2)}${boxed(3)}`, /input has shape \[3\]/],
    [
      "(declare-network f (declare-input X float32 [1,2]) (declare-output Y float32 [1,2]))",
      /column 37: .* not sound for float32/,
    ],
    [
      "(declare-network f (declare-input X real [2]) (declare-output Y real [2]))\n(assert (>= X[2] 0))",
      /line 2, .* outside the shape/,
    ],
  ])("refuses case %#", async (text, message) => {
    await expect(ask(identity, text)).rejects.toThrow(message);
  });
});

/** Only the first two of its inputs count, so a grid finds its greatest value. */
function network(seed, inputs, activation, widths) {
  const w = new Writer({ seed });
  const pair = w.op("MatMul", [
    w.input("x", ["n", inputs]),
    w.tensor(
      range(2 * inputs).map((i) => (i % 2 === (i >> 1) % 2 ? 2 / inputs : 0)),
      [inputs, 2],
    ),
  ]);
  const hidden = widths.reduce((x, width, i) => w.op(activation, [w.dense(x, widths[i - 1] ?? 2, width)]), pair);
  return w.finish(w.dense(hidden, widths.at(-1), 1));
}

describe.each([
  ["inputs", 2, "Relu", [12, 12, 12]],
  ["neurons", 16, "Relu", [8, 8]],
  ["halves of a smooth network", 2, "Tanh", [6, 6]],
])("branching on %s", (_, inputs, activation, widths) => {
  it.each(range(4))("decides either side of the greatest value, seed %i", async (seed) => {
    const bytes = network(seed, inputs, activation, widths);
    const grid = range(201 ** 2).flatMap((i) =>
      range(inputs).map((a) => (a % 2 ? i % 201 : Math.floor(i / 201)) / 100 - 1),
    );
    const { values } = await oracle(bytes, { x: ["float32", grid, [201 ** 2, inputs]] });
    const [least, most] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
    const model = await loadModel(bytes);
    const at = (share) =>
      ask(model, `${declared(inputs, 1)}${boxed(inputs)} (assert (>= Y_0 ${most + share * (most - least)}))`);
    expect((await at(0.03)).answer).toBe("unsat");
    const { answer, witness } = await at(-0.002);
    expect(answer).toBe("sat");
    expectClose(
      witness.output.values,
      (await oracle(bytes, { x: ["float32", witness.input.values, [1, inputs]] })).values,
      1e-5,
    );

    // With no attack to find the violation first, the bounds alone must not prove it away.
    const property = {
      kind: "robustness",
      input: range(inputs).fill(0),
      norm: "inf",
      maxRadius: true,
      range: [-1 / 0, most - 0.002 * (most - least)],
    };
    if (activation === "Relu")
      expect((await certify({ model, domain: "backward", property })).radius.certified).toBeLessThan(1);
  });
});

it.each([1, 2, "inf"])(
  "the backward domain proves more than the zonotope in the %s norm, and no more than is so",
  async (norm) => {
    const w = new Writer({ seed: 2 });
    const hidden = w.op("Relu", [w.dense(w.op("Relu", [w.dense(w.input("x", [2, 6]), 6, 8)]), 8, 8)]);
    const model = await loadModel(w.finish(w.dense(w.mean(hidden, 0), 8, 3)));
    const property = { kind: "robustness", input: { data: noise(12, 4), shape: [2, 6] }, norm, maxRadius: true };
    const [plain, { radius, domain }] = [
      await certify({ model, property, domain: "zonotope" }),
      await certify({ model, property, domain: "backward" }),
    ];
    expect([domain, radius.certified > 1.05 * plain.radius.certified, radius.certified < radius.falsified]).toEqual([
      "backward",
      true,
      true,
    ]);
  },
);

describe("the competition's files", () => {
  const [safe, unsafe] = [2, 0.5].map((limit) => `${TWO}${boxed(2)} (assert (>= Y_0 ${limit}))`);
  const benchmark = saved(join(folder, "tiny"), {
    "net.onnx.gz": gzipSync(identity),
    "safe.vnnlib": safe,
    "unsafe.vnnlib.gz": gzipSync(unsafe),
    "instances.csv":
      "onnx;vnnlib;timeout\r\nnet.onnx;safe.vnnlib;20,5\r\n\r\nnet.onnx;unsafe.vnnlib;20\r\nnet.onnx;absent.vnnlib;20\r\n",
  });
  const [net, query] = ["net.onnx.gz", "unsafe.vnnlib.gz"].map((name) => join(benchmark, name));
  const zonocert = (...args) => spawnSync(process.execPath, ["dist/src/cli/main.js", ...args], { encoding: "utf8" });

  it("go through the standard's command line", () => {
    expect(zonocert("verify", query, "--network", `f=${net}`, "--timeout", "30")).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/^sat\nX Real \[2\]\n.+\n.+\nY Real \[2\]\n.+\n.+\n$/),
    });
    expect(zonocert("verify", query, "--network", net, "--timeout", "0.001")).toMatchObject({
      status: 0,
      stdout: "timed-out\n",
    });
    expect([zonocert("--name").stdout, zonocert("supports", "--onnx-element-types").stdout]).toEqual([
      "zonocert\n",
      "real\n",
    ]);
  });

  it("go through its script", () => {
    const file = join(folder, "result.txt");
    const run = (own) => spawnSync("bench/vnncomp/run_instance.sh", ["v1", "tiny", net, own, file, "30"]).status;
    expect([run(query), readFileSync(file, "utf8")]).toEqual([
      0,
      expect.stringMatching(/^sat\n\(\(X_0 .+\)\n \(X_1 .+\)\n \(Y_0 .+\)\n \(Y_1 .+\)\)\n$/),
    ]);
    expect([run(join(folder, "absent")), readFileSync(file, "utf8")]).toEqual([2, "error\n"]);
  });

  it("are run as a suite, and compared", async () => {
    const out = join(folder, "out");
    expect((await runSuite({ file: join(benchmark, "instances.csv"), out })).counts).toEqual({
      unsat: 1,
      sat: 1,
      error: 1,
    });
    expect(readFileSync(join(out, "results.csv"), "utf8")).toMatch(
      /^tiny,net.onnx,safe.vnnlib,0,unsat,[\d.]+\ntiny,net.onnx,unsafe/,
    );

    const row = (model, name, word) => `tiny,a/${model}.onnx,a/${name}.vnnlib,1,${word},8\n`;
    const theirs = saved(join(folder, "theirs"), {
      "official.csv":
        row("other", "safe", "sat") +
        row("net", "safe", "unsat") +
        row("net", "unsafe", "run_instance_timeout") +
        row("net", "absent", "sat"),
      "batch.log": ["safe", "unsafe"]
        .map(
          (name) =>
            `Using onnx ./net.onnx\nUsing vnnlib ./${name}.vnnlib\ninitial CROWN bounds: tensor([[0.5, -2.0]])\nResult: safe-incomplete in 1.5000 seconds\n`,
        )
        .join(""),
      "unsafe.result": "sat\n((X_0  1.0)\n(Y_0  1.0))",
    });
    expect(await compare(out, join(theirs, "official.csv"))).toMatchObject({
      contradictions: [],
      matched: 3,
      solved: { ours: 2, theirs: 2 },
      onlyOurs: [{ ours: { vnnlib: "unsafe.vnnlib" } }],
      times: { theirs: 8, count: 1 },
      isSameMachine: false,
    });
    expect(await compare(out, join(theirs, "unsafe.result"))).toMatchObject({ matched: 1, contradictions: [] });
    expect((await compare(out, join(theirs, "batch.log"))).bounds).toMatchObject([
      { ours: { bound: expect.closeTo(1) }, theirs: { bound: -2, seconds: 1.5 } },
    ]);
    expect(zonocert("compare", out, join(theirs, "batch.log"))).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(/^CONTRADICTION.*\n\n {2}contradict +1\n.*unsafe/),
    });
  });

  it.each([
    [["unsat"], ["timeout", "sat"], 1],
    [["unsat", "timeout"], ["timeout", "sat"], 1],
    [["timeout", "unsat"], ["unsat"], 0],
  ])("are compared over every run of an instance: %j beside %j", async (ours, theirs, count) => {
    const [first, second] = [ours, theirs].map((words, side) => {
      writeFileSync(join(folder, `runs${side}.csv`), words.map((word) => `c,a.onnx,p.vnnlib,0,${word},1\n`).join(""));
      return join(folder, `runs${side}.csv`);
    });
    const { contradictions, solved } = await compare(first, second);
    expect([contradictions.length, solved]).toEqual([count, { ours: 1, theirs: 1 }]);
  });

  it("are refused where a timeout can be read in two ways", () => {
    const file = join(folder, "grouped.csv");
    writeFileSync(file, 'net.onnx,q.vnnlib,"1,000"\n');
    return expect(runSuite({ file, out: join(folder, "grouped") })).rejects.toThrow(/line 1: 1,000 may be thousands/);
  });

  it("tell namesakes in other folders apart", async () => {
    const write = (name, prefix, words) => {
      writeFileSync(
        join(folder, name),
        ["b", "a"].map((own, i) => `c,${prefix}${own}/net.onnx,${prefix}${own}/q.vnnlib,0,${words[i]},1\n`).join(""),
      );
      return join(folder, name);
    };
    expect(
      await compare(write("1.csv", "", ["sat", "unsat"]), write("2.csv", "/x/y/", ["sat", "unsat"])),
    ).toMatchObject({ matched: 2, contradictions: [] });
    const [first, second] = ["a", "b"].map((own) => {
      writeFileSync(join(folder, `${own}.csv`), `c,/x/onnx/${own}/net.onnx,/x/vnnlib/${own}/q.vnnlib,0,sat,1\n`);
      return join(folder, `${own}.csv`);
    });
    await expect(compare(first, second)).rejects.toThrow(/no instance/);
  });
});

it.each([
  [0.002, "certified"],
  [0.2, "falsified"],
])("an export at %f gets the original's verdict, and is the original on onnxruntime", async (eps, verdict) => {
  const region = { text: "a good film", words: ["good"], eps };
  const { files } = await exportQuery({ model: EXAMPLE.model, out: join(folder, `export ${eps}`), ...region });
  const original = await certify({ model: EXAMPLE.model, property: { kind: "robustness", norm: "inf", ...region } });
  const exported = await certify({ model: files[0], property: { kind: "vnnlib", query: files[1] } });
  expect([original.verdict, exported.verdict]).toEqual([verdict, verdict]);
  const { lower, upper } = firstBox(readFileSync(files[1], "utf8"));
  const [{ name, shape }] = (await loadModel(files[0])).files.onnx.inputs;
  const { values } = await oracle(readFileSync(files[0]), {
    [name]: ["float32", lower.map((low, i) => (low + upper[i]) / 2), shape],
  });
  expectClose(values, original.scores, 1e-5);
});

it("stops reading a query when its time is up, and makes its boxes one at a time", async () => {
  const choices = range(19).map((i) => `(assert (or (<= X_${i} 0) (>= X_${i} 0.5)))`);
  const { cases } = finish(parseQuery(`${declared(19, 1)}${boxed(19)}${choices.join("")}`, ""));
  expect([cases.count, ...finish(cases.from(1)).box.lower.slice(-2)]).toEqual([2 ** 19, -1, 0.5]);
  // The stray bracket is never reached.
  const text = `${TWO}${boxed(2).repeat(100_000)})`;
  expect(await ask(identity, text, { timeout: 1e-3 })).toMatchObject({ answer: "timed-out", reason: "timeout" });
});

it("answers on a padded convolution within little memory", async () => {
  const w = new Writer();
  const layer = (x, channels) =>
    w.op("Relu", [w.op("Conv", [x, w.noise([16, channels, 3, 3])], { pads: [1, 1, 1, 1] })]);
  const model = w.finish(w.op("ReduceMean", [layer(layer(w.input("x", [1, 1, 16, 16]), 1), 16)], { keepdims: 0 }));
  const result = await ask(model, `${declared(256, 1)}${boxed(256)}(assert (<= Y_0 -1))`, { maxMemory: "64MiB" });
  expect(result.answer).toBe("unsat");
});
