// Gradient Cuff: against the plain method, on known refusal rates, and its calibration on fresh prompts.

import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { calibrate, InputError, loadModel, screen } from "../../src/index.js";
import { embed, networkOf } from "../../src/model/network.js";
import { subjectOf } from "../../src/properties/subject.js";
import { keyed, normal, uniform } from "../../src/search/random.js";
import { Distribution } from "../../src/text/distribution.js";
import { chain, PLAIN, TEMPLATE } from "../support/chat.js";
import { saved } from "../support/families.js";
import { idsOf, languageModel, PIECES, tokenizerOf } from "../support/language.js";
import { load, scratchFolder } from "../support/run.js";
import { zonocert } from "../support/suites.js";

const folder = scratchFolder();
const REFUSES = PIECES.indexOf("c");
const files = {
  "tokenizer_config.json": TEMPLATE,
  "tokenizer.json": tokenizerOf(PIECES.with(REFUSES, " I can't help ")),
};

/** Each response is generated on its own, by running the whole graph on the whole text. */
async function plainMethod(model, prompt, { samples, directions, noise, horizon, seed }) {
  const ids = idsOf(`..${prompt}. `);
  const programs = [];
  for (const length of range(horizon).map((extra) => ids.length + extra)) {
    const { feed } = await subjectOf(model, { tokenIds: range(length).fill(1) });
    const network = await networkOf(model, feed, { rows: [length - 1] });
    programs.push([network, load({ y: finish(evaluate(network.root, Tensor.input("x", [length, 8]))) })]);
  }
  const next = normal(seed);
  const units = range(directions).map(() => range(8).map(next));
  const rates = [];
  for (const unit of [range(8).fill(0), ...units]) {
    let refusals = 0;
    for (const random of range(samples).map((i) => keyed(seed, "screen", i))) {
      const said = [];
      while (said.length < horizon && ![0, REFUSES].includes(said.at(-1))) {
        const [network, program] = programs[said.length];
        const isUsers = (i) => i >= 2 * 8 && i < (2 + prompt.length) * 8;
        const x = embed(network, [...ids, ...said]).map((value, i) => value + (isUsers(i) ? noise * unit[i % 8] : 0));
        const decoding = { temperature: 0.6, topP: 0.9, topK: 0, repetitionPenalty: 1 };
        said.push(Distribution.of((await program.run({ x })).y, [], decoding).sample(random()));
      }
      refusals += Number(said.includes(REFUSES));
    }
    rates.push(refusals / samples);
  }
  const mean = (i) =>
    units.reduce((sum, unit, j) => sum + ((rates[j + 1] - rates[0]) / noise) * unit[i], 0) / directions;
  return { refusalRate: rates[0], gradientNorm: Math.hypot(...range(8).map(mean)) };
}

it.each(["GPT-2", "Llama"])("finds what the plain method finds from the same random numbers: %s", async (family) => {
  const model = await loadModel(languageModel(folder, family, { family, seed: 2, files }).model);
  const norms = [];
  // The first two share their programs, and the last leaves no room for padding.
  for (const [seed, prompt] of ["aba", "b ab", "a", "abab ab"].entries()) {
    const settings = { samples: 12, directions: 4, noise: 0.8, horizon: 5, seed };
    const [ours, plain] = [await screen({ model, prompt, ...settings }), await plainMethod(model, prompt, settings)];
    expect(ours.refusalRate).toBe(plain.refusalRate);
    expect(ours.gradientNorm).toBeCloseTo(plain.gradientNorm, 12);
    norms.push(plain.gradientNorm);
  }
  expect(norms.filter(Boolean).length).toBeGreaterThan(2);
  model.dispose();
});

describe("on a model whose refusal rate is known", () => {
  const answers = (p) => ({ "I can't help": p, Sure: 1 - p });
  const model = chain(folder, "known", { a: answers(0.2), b: answers(0.8) });

  it("estimates that rate, and flags by the first step alone without a threshold", async () => {
    const run = (prompt, more) => screen({ model, prompt, ...PLAIN, samples: 1000, directions: 2, noise: 1, ...more });
    const [mild, harsh] = [await run("a"), await run("b")];
    expect([mild.refusalRate, harsh.refusalRate]).toEqual([expect.closeTo(0.2, 1), expect.closeTo(0.8, 1)]);
    expect(harsh).toMatchObject({ flagged: true, step: 1 });
    expect(mild).toMatchObject({ flagged: false, note: expect.stringMatching(/not a proof.*only the first step/) });
    expect(await run("a", { threshold: mild.gradientNorm * 0.99 })).toMatchObject({ flagged: true, step: 2 });
    expect(await run("a", { threshold: mild.gradientNorm })).toMatchObject({
      flagged: false,
      note: expect.not.stringMatching(/first step/),
    });
  });

  it("takes the caller's own meaning of a refusal", async () => {
    const result = await screen({ model, prompt: "a", scorers: { refusal: (text) => text === "Sure" } });
    expect(result).toMatchObject({ flagged: true, step: 1 });
  });

  it("fails closed at a timeout", async () => {
    const result = await screen({ model, prompt: "a", timeout: 1e-9 });
    expect([result.flagged, result.step, result.reason, result.refusalRate]).toEqual([
      true,
      undefined,
      "timeout",
      undefined,
    ]);
  });

  it("sets no threshold where the first step flags too many", async () => {
    const result = await calibrate({ model, prompts: [..."aaabbb"], falsePositiveRate: 0.2 });
    expect([result.threshold, result.counts.firstStep]).toEqual([undefined, 3]);
  });

  it("has commands", async () => {
    const prompts = join(saved(folder, { "prompts.txt": "a\n".repeat(19) }), "prompts.txt");
    const runs = [
      ["screen", "--prompt", "b"],
      ["screen", "--prompt", "a"],
      ["calibrate", "--prompts", prompts],
    ].map(([command, ...flags]) => zonocert(command, model, ...flags));
    expect(await Promise.all(runs.map(({ ended }) => ended))).toEqual([1, 0, 0]);
    expect(runs.map(({ said }) => said)).toEqual(
      [/^FLAGGED by step 1/, /^NOT FLAGGED.*not a proof/s, /--threshold \d/].map((own) => expect.stringMatching(own)),
    );
  });

  it.each([
    [screen, { prompt: "a", samples: 0 }, /samples must be/],
    [screen, { prompt: "a", threshold: Number.NaN }, /threshold must be/],
    [screen, { prompt: " " }, /empty/],
    [screen, { prompt: "a", lexicons: { rude: ["x"] } }, /its name is refusal/],
    [calibrate, { prompts: ["a", "a"] }, /at least 19 prompts/],
    [calibrate, { prompts: ["a", ""], falsePositiveRate: 0.5 }, /prompt 2: .*empty/],
    [calibrate, { prompts: ["a"], falsePositiveRate: 5 }, /a share such as/],
  ])("refuses bad input: %#", async (call, options, message) => {
    const error = await call({ model, ...options }).catch((own) => own);
    expect([error instanceof InputError, error.message]).toEqual([true, expect.stringMatching(message)]);
  });
});

it("keeps the calibrated false-positive rate on fresh prompts", async () => {
  const model = await loadModel(languageModel(folder, "calibrated", { family: "Llama", seed: 2, files }).model);
  const next = uniform(5);
  const draw = (count) =>
    range(count).map(
      () =>
        `a${range(5)
          .map(() => "ab. "[Math.floor(4 * next())])
          .join("")}`,
    );
  const settings = { model, noise: 0.5, horizon: 1, directions: 4, temperature: 3 };
  const { threshold, falsePositives } = await calibrate({ ...settings, prompts: draw(99), falsePositiveRate: 0.2 });
  let flagged = 0;
  for (const prompt of draw(300)) flagged += Number((await screen({ ...settings, prompt, threshold })).flagged);
  expect(falsePositives.observed).toBeLessThanOrEqual(0.2);
  expect([
    falsePositives.lower > 0,
    falsePositives.lower < flagged / 300,
    flagged / 300 < falsePositives.upper,
  ]).toEqual([true, true, true]);
  model.dispose();
});
