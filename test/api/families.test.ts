// Each family of models, from its files: values against onnxruntime, fusion, containment and a certificate.

import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { certify, inspect, loadModel } from "../../src/index.js";
import { Instance } from "../../src/properties/instance.js";
import { subjectOf } from "../../src/properties/subject.js";
import { containment, DOMAINS, escapes } from "../support/containment.js";
import { FAMILIES, saved, t5, VOCABULARY } from "../support/families.js";
import { logitsAfter } from "../support/language.js";
import { Writer } from "../support/onnx.js";
import { expectClose, noise, scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const tokenIds = [3, 17, 9, 5];
const pixels = { data: noise(72, 1), shape: [1, 3, 4, 6] };

const logitsOf = (files, decoded = []) =>
  logitsAfter(files, tokenIds, decoded, { pixel_values: ["float32", pixels.data, pixels.shape] });

describe.each(Object.keys(FAMILIES))("%s", (family) => {
  const files = FAMILIES[family](new Writer());
  const model = saved(join(folder, family), files);
  const region = family === "ViT" ? { input: pixels, norm: "inf" } : { tokenIds, positions: [1] };

  it("is certified, with onnxruntime's scores", async () => {
    const { verdict, scores } = await certify({ model, property: { kind: "robustness", eps: 1e-5, ...region } });
    expect(verdict).toBe("certified");
    expectClose(scores, await logitsOf(files), 2e-5);
  });

  it("has all its attention and norms fused", async () => {
    const { fused } = await inspect(model);
    expect([fused.attention, fused.softmax, fused.mean]).toEqual([
      family.startsWith("T5") ? 5 : 2,
      undefined,
      undefined,
    ]);
  });

  it.each(Object.keys(DOMAINS))("keeps every value inside its sets: %s", async (domain) => {
    const loaded = await loadModel(model);
    const subject = await subjectOf(loaded, region);
    const longer = family.startsWith("T5") ? await subject.followedBy([7]) : subject;
    const { network, around } = await Instance.of(loaded, longer, {}, { options: {} });
    const x = Tensor.input("x", [network.input.rows, network.input.width]);
    const radius = domain === "interval" ? 1e-9 : 2e-4;
    const graph = { root: network.root, x, centre: around.centre };
    expect(escapes(await containment(graph, domain, { ...around, radius, samples: 6, steps: 2 }))).toEqual([]);
  });
});

describe("an encoder-decoder", () => {
  const ask = (model, claim) =>
    certify({ model, property: { kind: "robustness", tokenIds, positions: [1], eps: 1e-6, ...claim } });

  it.each([false, true])("keeps the greedy continuation that onnxruntime gives, merged: %s", async (isMerged) => {
    const files = t5(new Writer(), { isMerged });
    const ids = [];
    for (const _ of range(3)) {
      const logits = await logitsOf(files, ids);
      ids.push(logits.indexOf(Math.max(...logits)));
    }
    const result = await ask(saved(join(folder, `greedy ${isMerged}`), files), { continuation: 3 });
    expect(result).toMatchObject({ verdict: "certified", kept: { ids } });
  });

  it("goes on from the decoder's ids, where they are given", async () => {
    const files = t5(new Writer());
    const { scores } = await ask(saved(join(folder, "given"), files), { feed: { decoder_input_ids: [0, 4, 2] } });
    expect(scores).toHaveLength(VOCABULARY);
    expectClose(scores, await logitsOf(files, [4, 2]), 2e-5);
  });

  it("is refused where its decoder sees ahead, has no start token, or is not its own", async () => {
    const ahead = saved(join(folder, "ahead"), t5(new Writer(), { isCausal: false }));
    await expect(ask(ahead, { continuation: 2 })).rejects.toThrow(/recognisably causal/);
    const files = t5(new Writer());
    await expect(ask(saved(join(folder, "bare"), { ...files, "config.json": {} }))).rejects.toThrow(
      /decoder_start_token_id/,
    );
    const stranger = { ...files, "decoder_model.onnx": FAMILIES["GPT-2"](new Writer())["model.onnx"] };
    await expect(ask(saved(join(folder, "stranger"), stranger))).rejects.toThrow(/no input "encoder_hidden_states"/);
  });
});
