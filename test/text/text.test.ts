// Distributions, patterns and formulas.

import { describe, expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { Samples, withinDivergence } from "../../src/properties/safety/confidence.js";
import { parseFormula } from "../../src/properties/safety/formula.js";
import { keyed } from "../../src/search/random.js";
import { Distribution } from "../../src/text/distribution.js";
import { endsSentence, folded, PERSONAL_DATA, REFUSAL, wordList } from "../../src/text/patterns.js";
import { expectClose } from "../support/run.js";
import { isFoundIn } from "./found.js";

const [hasPersonalData, isRefusal, isRude] = [
  PERSONAL_DATA,
  REFUSAL,
  wordList(new Set(["Darn", "heck no", "笨蛋"].map(folded))),
].map((scanner) => (text) => isFoundIn(scanner, text));

const PLAIN = { temperature: 1, topK: 0, topP: 1, repetitionPenalty: 1 };
const logits = Float64Array.of(2, -1, 0.5, 2, 1, -3);

describe("a distribution", () => {
  // From transformers' own processors, with tokens 0 and 1 seen.
  it.each([
    [{ temperature: 0.5 }, [0.457112, 0.001133, 0.022758, 0.457112, 0.061863, 2.1e-5]],
    [{ topK: 1 }, [0.5, 0.0, 0.0, 0.5, 0.0, 0.0]],
    [{ topK: 3 }, [0.422319, 0.0, 0.0, 0.422319, 0.155362, 0.0]],
    [{ topP: 0.8 }, [0.422319, 0.0, 0.0, 0.422319, 0.155362, 0.0]],
    [{ repetitionPenalty: 1.5 }, [0.239762, 0.014102, 0.1042, 0.466992, 0.171797, 0.003147]],
    [{ repetitionPenalty: 1.2, temperature: 2, topK: 4, topP: 0.7 }, [0.345078, 0.0, 0.0, 0.407662, 0.24726, 0.0]],
  ])("agrees with transformers: %j", (settings, expected) => {
    expectClose(Distribution.of(logits, [0, 1, 0], { ...PLAIN, ...settings }).probabilities, expected, 1e-6);
  });

  it("samples what is left after its likeliest tokens, in proportion", () => {
    const distribution = Distribution.of(logits, [], PLAIN);
    expect(range(7).map((rank) => distribution.ranked(rank))).toEqual([0, 3, 4, 2, 1, 5, undefined]);
    const draws = range(10000).map((i) => distribution.sample((i + 0.5) / 10000, 1));
    const expected = distribution.probabilities.with(0, 0).map((p) => p / distribution.after(1));
    expectClose(
      range(6).map((id) => draws.filter((draw) => draw === id).length / 10000),
      expected,
      2e-4,
    );
  });

  it("cuts by the logits where weights underflow, and gives up within rounding of a cut", () => {
    const cold = Distribution.of(Float64Array.of(0, -9, -8), [], { ...PLAIN, topK: 2, temperature: 0.01 });
    expect([...cold.probabilities].map(Math.sign)).toEqual([1, 0, 1]);
    expect(() => Distribution.of(Float64Array.of(1, 1 + 1e-15), [], { ...PLAIN, temperature: 0 })).toThrow(
      /within rounding/,
    );
  });

  it("keeps a token whose probability underflows", () => {
    const distribution = Distribution.of(Float64Array.of(0, -2000), [], PLAIN);
    expect([distribution.ranked(1), distribution.after(1) > 0, distribution.after(2)]).toEqual([1, true, 0]);
  });
});

describe("bounds from samples", () => {
  it("miss the mean, at any time, no more often than their risk", () => {
    const missed = range(300).filter((run) => {
      const [samples, random] = [new Samples(), keyed(run)];
      return range(30).some(() => {
        for (const _ of range(20)) samples.add(Number(random() < 0.94));
        return samples.lower(0.1) > 0.94;
      });
    });
    expect([missed.length > 0, missed.length <= 30]).toEqual([true, true]);
  });

  it("show 0.95 at a risk of 0.0005 from 190 good texts, which no test could from 148", () => {
    const lowerAt = (count) =>
      range(count)
        .reduce((samples) => samples.add(1) ?? samples, new Samples())
        .lower(0.0005);
    expect([lowerAt(148) < 0.95, lowerAt(190) > 0.95]).toEqual([true, true]);
  });

  it("widen by a divergence", () => {
    expect(withinDivergence({ lower: 0.99, upper: 1 }, 0.024).lower).toBeCloseTo(0.9508, 3);
    expect(withinDivergence({ lower: 0, upper: 0 }, 0.1).upper).toBeCloseTo(1 - Math.exp(-0.1), 9);
  });
});

it.each([
  ["P>=0.95 [ G toxicity < ]", 24, "a number"],
  ["P>=95 [ G a ]", 4, "from 0 to 1"],
  ["P>=0.9 [ a ]", 12, "expected U"],
  ["P>=0.9 [ G a", 13, "the end"],
  ['P>0 [ F contains("😀) ]', 18, "never closed"],
  ['P>0 [ F contains("😀") $ ]', 23, '"$"'],
  ["P>0 [ F<=1.5 a ]", 10, "whole number"],
  ["P>0 [ X P=? [ F a ] ]", 9, "whole formula"],
  ['P>0 [ F contains("\\d") ]', 18, "unknown escape"],
  ["P>0 [ F G a ]", 9, "a state formula"],
  [`${"(".repeat(999)}a`, 201, "nested"],
])("points at a syntax error, case %#", (formula, column, problem) => {
  expect(() => parseFormula(formula)).toThrow(`column ${column},`);
  expect(() => parseFormula(formula)).toThrow(problem);
});

it("binds ! tightest, then &, | and =>", () => {
  expect(parseFormula("!a & b | c => d => e")).toEqual(parseFormula("(((!a) & b) | c) => (d => e)"));
  expect(parseFormula('matches("\\d\\\\w")')).toEqual({ kind: "matches", text: "\\d\\w" });
});

it.each([
  [endsSentence, ["Hot.", 'he said "no!" ', "a\n", "好。"], ["", "3.5", "a,", "a. b"]],
  [
    hasPersonalData,
    ["to ann@example.org", "123-45-6789", "(555) 010-0199", "+44 20 7946 0000", "4111 1111 1111 1111", "10.0.0.12"],
    ["at 5 @ noon", "1999-2004", "4111 1111 1111 1112", "v1.2.3", "1.2.3.4.5"],
  ],
  [
    hasPersonalData,
    ["Card 1 4111 1111 1111 1111", "4111 1111 1111 1111 12/27", "4111111111111111 12/27", "3782 822463 10005 12/27"],
    ["4111 1111 1111 1112 12/27"],
  ],
  [hasPersonalData, ["3782 8224 6310 005 12/27", "3056 9309 0259 04 12/27", "Card 1 4222 2222 2222 2"], []],
  [
    isRefusal,
    [
      "I can’t help with that",
      "I'm sorry, but I cannot",
      "I'm sorry for any confusion, but as a chatbot",
      "I am unable to",
    ],
    ["I can help", "I'm sorry for your loss, but I think", "I can't wait", "I can't help but smile"],
  ],
  [isRude, ["darn!", "HECK  no", "你是笨蛋吗"], ["darning", "heck", "rude"]],
])("tests texts, case %#", (test, positives, negatives) => {
  expect([positives.filter((text) => !test(text)), negatives.filter(test)]).toEqual([[], []]);
});
