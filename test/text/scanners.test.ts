// Whatever reads a text a step at a time must agree with reading it whole.

import { RE2JS } from "re2js";
import { expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { Slots } from "../../src/model/slots.js";
import { keyed } from "../../src/search/random.js";
import { folded, PERSONAL_DATA, REFUSAL, wholeWords, wordList } from "../../src/text/patterns.js";
import { Prefix } from "../../src/text/prefix.js";
import { matching } from "../../src/text/regex.js";
import { containing } from "../../src/text/scanner.js";
import { Tokenizer } from "../../src/text/tokenizer.js";
import { tokenizerOf } from "../support/language.js";
import { isFoundIn } from "./found.js";

const drawn = (random, list) => list[Math.floor(random() * list.length)];

/** Both answers must come up, so that agreeing says something. */
function expectAgreement(scanner, whole, pieces, steps) {
  const answers = new Set();
  for (const seed of range(20)) {
    const random = keyed(seed);
    let [state, text] = [scanner.start, ""];
    for (const _ of range(steps)) {
      const piece = drawn(random, pieces);
      [state, text] = [scanner.extend(state, piece), text + piece];
      answers.add(whole(text));
      if (scanner.holds(state) !== whole(text)) expect.fail(`they differ on ${JSON.stringify(text)}`);
    }
  }
  expect(answers.size).toBe(2);
}

it.each([
  "ab+a",
  "^b",
  "a$",
  "(?m)^a.$",
  "\\bab\\b",
  "\\Bb\\B",
  "(?i)É{2,3}",
  "(?s)b.*😀.*b",
  "[^ab\\n ]{3}",
  "a\\z|(b )*\\n\\n",
])("the pattern %s", (source) => {
  const pattern = RE2JS.compile(source);
  expectAgreement(matching(source), (text) => pattern.test(text), ["a", "b", " ", "\n", "é", "😀", "ab", ""], 12);
});

it("a pattern, on a character that comes in halves", () => {
  const scanner = matching("^.$");
  expect(scanner.holds([..."😀".split("")].reduce(scanner.extend, scanner.start))).toBe(true);
});

it("a substring", () =>
  expectAgreement(containing("abbab ba"), (text) => text.includes("abbab ba"), ["a", "b", " "], 300));

it("a list of words", () => {
  const phrases = ["ab ba", "baab", "好好人"];
  const whole = (text) => phrases.some((phrase) => wholeWords(phrase).test(text));
  expectAgreement(
    wordList(new Set(phrases.map(folded))),
    whole,
    ["a", "B", " ", " ".repeat(60), "好", "人", "xx"],
    200,
  );
});

it.each([
  [PERSONAL_DATA, ["555-", "010-", "0142", "7", "x@", ".io", "filler ".repeat(20)]],
  [REFUSAL, ["I", " can't", " help", " but", "x", "filler ".repeat(9)]],
])("a built-in test, case %#", (scanner, pieces) => {
  const whole = (text) => scanner.holds({ tail: text, from: 0 });
  expectAgreement(scanner, whole, pieces, 80);
  expect(isFoundIn(scanner, `${pieces.slice(0, 3).join("")}${" and".repeat(999)}`)).toBe(true);
});

const sequence = (...decoders) => ({ type: "Sequence", decoders });

it.each([
  [{ type: "ByteLevel" }, ["a", "Ġ", "Ã", "©", "å", "¥", "½"]],
  [{ type: "WordPiece", prefix: "##", cleanup: true }, ["a", "##b", ".", "n't", "do"]],
  [{ type: "Metaspace", replacement: "▁" }, ["▁a", "▁", "b"]],
  [
    sequence(
      { type: "Replace", pattern: { String: "▁" }, content: " " },
      { type: "ByteFallback" },
      { type: "Fuse" },
      { type: "Strip", content: " ", start: 1, stop: 0 },
    ),
    ["▁a", "▁", "<0xC3>", "<0xA9>", "<0x41>"],
  ],
  [null, ["a", "b"]],
])("a text that is decoded a token at a time, case %#", (decoder, pieces) => {
  const tokenizer = new Tokenizer({ ...tokenizerOf(["</s>", ...pieces]), decoder }, {});
  const language = {
    decode: (ids) => tokenizer.decode(ids),
    isOpenEnded: (id) => tokenizer.isOpenEnded(id),
    ends: [0],
    horizon: 14,
  };
  for (const seed of range(60)) {
    const random = keyed(seed);
    for (let prefix = new Prefix(language); !prefix.isLast; ) {
      prefix = prefix.child(random() < 0.05 ? 0 : 1 + Math.floor(random() * (pieces.length + 1)), 1);
      const whole = tokenizer.decode(prefix.ids.filter(Boolean));
      const { text, added, parent, isLast } = prefix;
      const expected = isLast ? whole : whole.replace(/\uFFFD+$/, "");
      expect([text, added === undefined ? text : parent.text + added]).toEqual([expected, expected]);
    }
  }
});

it("a pool that has to forget keeps every token of the texts that it is asked for", () => {
  const [random, slots, holders] = [keyed(1), new Slots(3 * 6), []];
  const prefixes = [new Prefix({ decode: () => "", isOpenEnded: () => false, ends: [], horizon: 6 })];
  for (const _ of range(500)) {
    const open = prefixes.filter(({ isLast }) => !isLast);
    const asked = range(3).map(() => drawn(random, open).child(Math.floor(3 * random()), 1));
    prefixes.push(...asked);
    for (const prefix of slots.admit(asked)) holders[slots.of(prefix)] = prefix;
    for (const prefix of asked) {
      const chain = [];
      for (let slot = slots.of(prefix); slot >= 0; slot = slots.parentOf(slot)) chain.unshift(holders[slot].ids);
      expect(chain).toEqual(prefix.lineage.map(({ ids }) => ids));
    }
  }
});
