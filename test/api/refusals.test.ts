// Bad input is an InputError that names the cause.

import { copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { certify, InputError, inspect, loadModel } from "../../src/index.js";
import { INT64, onnx, Writer } from "../support/onnx.js";
import { EXAMPLE, scratchFolder } from "../support/run.js";

const folder = scratchFolder();

async function expectRefusal(promise, pattern) {
  const error = await promise.then(
    () => undefined,
    (reason) => reason,
  );
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(pattern);
}

describe("a property or an option", () => {
  let model;
  beforeAll(async () => {
    model = await loadModel(EXAMPLE.model);
  });
  const good = { kind: "robustness", text: EXAMPLE.text, eps: 0.01 };

  it.each([
    [{ eps: -1 }, /radius .* not negative, not -1/],
    [{ eps: Number.NaN }, /radius .* not NaN/],
    [{ eps: 1 / 0 }, /radius .* finite/],
    [{ eps: "0.1" }, /radius/],
    [{ eps: undefined }, /either a radius/],
    [{ maxRadius: true }, /either a radius/],
    [{ positions: [9] }, /position 9 is out of range.* 0 to 8/],
    [{ positions: [-1] }, /position -1 is out of range/],
    [{ positions: [1.5] }, /positions must be/],
    [{ positions: [] }, /positions must be/],
    [{ position: [4] }, /no field "position"/],
    [{ words: ["fun"] }, /"fun" is not in the text/],
    [{ text: "funny, warm", words: ["funny"] }, /no tokens of its own/],
    [{ text: "" }, /text is empty/],
    [{ text: " \n\t" }, /text is empty/],
    [{ text: "film ".repeat(64) }, /65 tokens.* at most 64/],
    [{ text: "a".repeat(2e6) }, /2000000 characters/],
    [{ text: undefined, tokenIds: [2, 99999] }, /outside the model's vocabulary/],
    [{ text: undefined, tokenIds: [2, -1] }, /token id must be/],
    [{ text: undefined, input: [[1, 2], [3]] }, /differ in length/],
    [{ text: undefined, input: [2, Number.NaN] }, /holds NaN/],
    [{ tokenIds: [2] }, /exactly one of/],
    [{ feed: { mask: [1] } }, /"mask" is not one of/],
    [{ norm: 3 }, /norm must be 1, 2 or 'inf'/],
    [{ label: "neutral" }, /not one of the model's 2 classes/],
    [{ kind: "fairness" }, /kind must be/],
  ])("property, case %#", (change, pattern) =>
    expectRefusal(certify({ model, property: { ...good, ...change } }), pattern),
  );

  it.each([
    [{ timeout: 0 }, /timeout/],
    [{ maxMemory: "lots" }, /memory limit/],
    [{ backend: "tpu" }, /backend must be/],
    [{ backend: "cuda", device: 4096 }, /cuda backend is not available: .*(libcuda|GPU)/],
    [{ domain: "octagon" }, /domain must be/],
    [{ precision: "float16" }, /precision must be/],
    [{ eps: 1 }, /no field "eps"/],
  ])("option %j", (options, pattern) => expectRefusal(certify({ model, property: good, ...options }), pattern));
});

describe("a file", () => {
  const whole = readFileSync(`${EXAMPLE.model}/model.onnx`);

  it.each([0, 1, 100, 5000, whole.length >> 1, whole.length - 4, whole.length - 1])("cut to %i bytes", (length) =>
    expectRefusal(loadModel(whole.subarray(0, length)), /not an ONNX model, or is truncated/),
  );

  it("that is something else, or is missing", async () => {
    await expectRefusal(loadModel(`${EXAMPLE.model}/tokenizer.json`), /tokenizer.json is not an ONNX model/);
    await expectRefusal(loadModel(Buffer.from("version https://git-lfs.github.com/spec/v1\n")), /Git LFS pointer/);
    await expectRefusal(loadModel(join(folder, "absent")), /no model file or folder/);
    await expectRefusal(loadModel("docs"), /holds no .onnx file/);
  });

  it("without a tokenizer, or with a broken one", async () => {
    const model = join(folder, "bare");
    mkdirSync(model);
    copyFileSync(`${EXAMPLE.model}/model.onnx`, join(model, "model.onnx"));
    const run = () => certify({ model, property: { kind: "robustness", text: "film", eps: 0 } });
    await expectRefusal(run(), /no tokenizer.json in .*bare/);
    for (const [content, pattern] of [
      ["{", /tokenizer.json is not valid JSON/],
      ["{}", /not a tokenizer that can be used/],
    ]) {
      writeFileSync(join(model, "tokenizer.json"), content);
      await expectRefusal(run(), pattern);
    }
  });
});

describe("external data", () => {
  const home = join(folder, "external");
  const weights = new Uint8Array(Float32Array.of(7, 0, 5).buffer);
  beforeAll(() => {
    mkdirSync(join(home, "inner"), { recursive: true });
    for (const place of [folder, join(home, "inner")]) writeFileSync(join(place, "weights"), weights);
    symlinkSync(join(folder, "weights"), join(home, "link"));
  });

  function saved(entries) {
    const w = new Writer();
    const model = onnx.ModelProto.decode(w.finish(w.op("Add", [w.input("x", [1, 2]), w.tensor([0, 0])])));
    const externalData = Object.entries(entries).map(([key, value]) => ({ key, value }));
    Object.assign(model.graph.initializer[0], { rawData: undefined, dataLocation: 1, externalData });
    writeFileSync(join(home, "model.onnx"), onnx.ModelProto.encode(model).finish());
    return home;
  }

  it("is read from inside the model's folder", async () => {
    const model = saved({ location: "inner/weights", offset: "4", length: "8" });
    expect((await certify({ model, property: { kind: "robustness", input: [1, 1], eps: 1 } })).scores).toEqual([1, 6]);
  });

  it.each([
    [{ location: "../weights" }, /outside the model's folder/],
    [{ location: join(folder, "weights") }, /outside the model's folder/],
    [{ location: "link" }, /outside the model's folder/],
    [{ location: "inner" }, /not a file/],
    [{ location: "absent" }, /external data "absent" of weight "w0"/],
    [{ location: "inner/weights", offset: "8", length: "8" }, /truncated/],
    [{ location: "inner/weights" }, /holds 3 values/],
  ])("is refused, case %#", (entries, pattern) => expectRefusal(loadModel(saved(entries)), pattern));
});

describe("a graph", () => {
  const plus = (make) => (w, x) => w.op("Add", [x, w.op("Cast", [make(w)], { to: 1 })]);
  const byte = (w, value) => w.op("Cast", [w.ints([value])], { to: 2 });

  it.each([
    [
      "an unknown operator",
      (w, x) => w.op("Hardmax", [x]),
      /node "Hardmax_0" \(Hardmax\): this operator is not supported/,
    ],
    [
      "quantised activations",
      (w, x) => w.op("DynamicQuantizeLinear", [x], {}, 3)[0],
      /quantises activations.*weight-only/,
    ],
    ["an unknown attribute", (w, x) => w.op("Relu", [x], { slope: 2 }), /node "Relu_0".*attribute "slope"/],
    ["an unknown attribute value", (w, x) => w.op("Gelu", [x], { approximate: "fast" }), /node "Gelu_0".*"fast"/],
    ["a NaN weight", (w, x) => w.op("Add", [x, w.tensor([0, Number.NaN])]), /weight "w0" holds NaN/],
    ["an infinite weight", (w, x) => w.op("Add", [x, w.tensor([0, 1 / 0])]), /holds Infinity/],
    ["shapes that do not fit", (w, x) => w.op("Add", [x, w.noise([3])]), /node "Add_0".*do not match/],
    [
      "a decision on the input",
      (w, x) => w.op("Where", [w.op("Less", [x, w.scalar(0)]), x, x]),
      /node "Less_0".*perturbed input/,
    ],
    [
      "a NaN test that drops its operand",
      (w, x) => w.op("Where", [w.op("IsNaN", [w.op("Sqrt", [x])]), w.scalar(1), x]),
      /node "Where_2"/,
    ],
    [
      "a mask that hides every key",
      (w, x) => w.op("Neg", [w.op("Softmax", [w.op("Add", [x, w.scalar(-1 / 0)])])]),
      /hides every key/,
    ],
    [
      "an infinite mask times 0",
      (w, x) =>
        w.op("Neg", [w.op("Softmax", [w.op("Mul", [w.op("Add", [x, w.tensor([0, -1 / 0])]), w.tensor([1, 0])])])]),
      /holds -Infinity/,
    ],
    [
      "a constant that float16 would round",
      plus((w) => w.op("Cast", [w.scalar(1000.2)], { to: 10 })),
      /not a value of the type/,
    ],
    ["integers that wrap", plus((w) => w.op("Sub", [byte(w, 0), byte(w, 1)])), /overflow/],
    [
      "batch statistics",
      (w, x) => w.op("BatchNormalization", [x, ...[1, 2, 3, 4].map(() => w.tensor([1, 1]))], {}, 5)[0],
      /training mode/,
    ],
    ["a huge tensor", (w, x) => w.op("Expand", [x, w.ints([2 ** 40, 2])]), /past the limit/],
  ])("with %s", async (_, make, pattern) => {
    const w = new Writer();
    const model = w.finish(make(w, w.input("x", [1, 2])));
    await expectRefusal(certify({ model, property: { kind: "robustness", input: [-1, -2], eps: 0 } }), pattern);
    expect(await inspect(model).then(({ problems }) => problems[0], String)).toMatch(pattern);
  });

  it.each([6, 22])("of opset %i", (opset) => {
    const w = new Writer({ opset });
    return expectRefusal(loadModel(w.finish(w.op("Relu", [w.input("x", [1, 2])]))), /opset from 7 to 21/);
  });

  it("that reads word embeddings a second time", () => {
    const w = new Writer();
    const [table, ids] = [w.noise([9, 2]), w.input("ids", [3], INT64)];
    const first = w.op("Gather", [table, w.op("Gather", [ids, w.ints([0])])]);
    const model = w.finish(w.op("Add", [first, w.mean(w.op("Gather", [table, ids]), 0)]));
    return expectRefusal(
      certify({ model, property: { kind: "robustness", tokenIds: [1, 2, 3], eps: 1 } }),
      /a second time/,
    );
  });
});
