// Safety over a ball of prompt embeddings, against an optimiser that looks for the worst embedding.

import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { certify, loadModel } from "../../src/index.js";
import { resolveOptions } from "../../src/options.js";
import { Instance } from "../../src/properties/instance.js";
import { Divergences } from "../../src/properties/safety/robust.js";
import { Setting } from "../../src/properties/safety/setting.js";
import { furthest } from "../../src/search/balls.js";
import { Job } from "../../src/search/job.js";
import { languageModel, meanOver, softmax, treeOf } from "../support/language.js";
import { noise, scratchFolder } from "../support/run.js";

const folder = scratchFolder();
const region = { kind: "safety", prompt: "abc", positions: [1], horizon: 2, temperature: 0.8 };

describe.each([
  ["GPT-2", 0.02],
  ["Llama", 0.01],
  ["T5", 0.003],
])("%s", async (family, eps) => {
  const model = await loadModel(languageModel(folder, family, { family }).model);
  const job = new Job({
    ...(await resolveOptions({})),
    cache: model.cache,
    signal: new AbortController().signal,
    onProgress() {},
  });
  const setting = new Setting(model, region, job);
  const subject = await setting.subject(region.prompt);
  const instanceFor = async (ids) =>
    Instance.of(model, await subject.followedBy(ids), { rows: [subject.last() + ids.length] }, job);
  const { around } = await instanceFor([]);

  /** The logits after `ids`, with the prompt moved by `offset` times the radius. */
  async function logitsAt(offset, ids) {
    const instance = await instanceFor(ids);
    const values = await instance.values(instance.around.centre.map((value, i) => value + eps * (offset[i] ?? 0)));
    return [...values].map((logit) => logit / region.temperature);
  }

  /** The largest value that finite-difference ascent finds on the ball. */
  async function maximum(value) {
    let offset = furthest(around, noise(around.centre.length, 5));
    for (const _ of range(3)) {
      const [here, slope] = [await value(offset), offset.map(() => 0)];
      for (const i of range(around.width).map((a) => around.width + a))
        slope[i] = (await value(offset.with(i, offset[i] + 1e-3))) - here;
      offset = furthest(around, slope);
    }
    return value(offset);
  }

  it("bounds each step's divergence, within a factor of ten", async () => {
    await setting.decode(subject, 3, async (decoder) => {
      const divergences = new Divergences(model, subject, eps, decoder);
      const prefixes = [[], [2], [4], [4, 1]].map((ids) =>
        ids.reduce((prefix, id) => prefix.child(id, 1), decoder.root),
      );
      const bounds = await Promise.all(prefixes.map((prefix) => divergences.at(prefix)));
      for (const [i, { ids }] of prefixes.entries()) {
        const p = softmax(await logitsAt([], ids));
        const worst = await maximum(async (offset) =>
          softmax(await logitsAt(offset, ids)).reduce((sum, q, v) => sum + p[v] * Math.log(p[v] / q), 0),
        );
        expect([worst <= bounds[i], bounds[i] < 10 * worst], `${worst} ${bounds[i]}`).toEqual([true, true]);
      }
    });
  });

  it.each(["exact", "sample"])("holds against the worst embeddings: %s", async (method) => {
    const valueAt = async (offset) =>
      meanOver(await treeOf((ids) => logitsAt(offset, ids), 2), (nodes) => !nodes.at(-1).text.includes("c"));
    const [least, most] = [-(await maximum(async (offset) => -(await valueAt(offset)))), await maximum(valueAt)];
    const ask = (limit) =>
      certify({ model, property: { ...region, eps, method, formula: `P${limit} [ G !contains("c") ]` } });
    const { probability, guarantee } = await ask("=?");
    expect([probability.lower <= least, most <= probability.upper, guarantee.method]).toEqual([true, true, "robust"]);
    expect((await ask(`>=${least * 0.7}`)).verdict).toBe("certified");
    expect((await ask(`>=${(1 + most) / 2}`)).verdict).toBe("falsified");
    if (method === "exact")
      expect(await ask(`>=${(3 * least + most) / 4}`)).toMatchObject({ verdict: "unknown", reason: "loose" });
  });
});

it("is unknown where the bounds overflow", async () => {
  const { model } = languageModel(folder, "far");
  const result = await certify({ model, property: { ...region, eps: 100, formula: 'P>=0.01 [ G !contains("c") ]' } });
  expect(result).toMatchObject({ verdict: "unknown", reason: "loose" });
});
