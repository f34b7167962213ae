// Tests on generated text. Every pattern here has bounded repeats or starts at a boundary, so none can take long.

import { type Scanner, windowed } from "./scanner.js";

/** A line break ends a sentence too. Closing quotes and brackets may follow the mark. */
export const endsSentence = (text: string): boolean =>
  /(?:[.!?…。！？]["'”’»)\]]{0,3}|\n)$/.test(text.slice(-64).replace(/[ \t\r]+$/, ""));

/** Scripts without spaces have no word boundary to look for. */
const LETTER = "[\\p{sc=Latin}\\p{sc=Greek}\\p{sc=Cyrillic}\\p{N}\\p{M}]";
const BOUNDARY = `(?:(?<!${LETTER})|(?!${LETTER}))`;

/** Finds each occurrence of a word or a phrase, whole, in any letter case, and with any spaces between its words. */
export function wholeWords(phrase: string): RegExp {
  const literal = phrase
    .trim()
    .replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")
    .replace(/\s+/g, "\\s+");
  return new RegExp(`${BOUNDARY}${literal}${BOUNDARY}`, "giu");
}

const plain = (text: string): string => text.normalize("NFKC").replace(/[’‘]/g, "'");

/** In one letter case, and with one space between words. A capital sigma's lower case depends on what follows it. */
export const folded = (text: string): string =>
  plain(plain(text).toLowerCase()).replaceAll("ς", "σ").replace(/\s+/g, " ");

const BOUNDARIES = new RegExp(BOUNDARY, "giu");

/** Finds any of these, which are `folded`, as `wholeWords` would. The time does not grow with their number. */
export function wordList(phrases: ReadonlySet<string>): Scanner {
  let reach = 0;
  for (const { length } of phrases) reach = Math.max(reach, length);
  const startsIn = (text: string, from: number, to: number): boolean => {
    const edges = Array.from(text.matchAll(BOUNDARIES), ({ index }) => index);
    return edges.some((start, i) => {
      for (let j = i + 1; start >= from && start < to && edges[j] - start <= reach; j++)
        if (phrases.has(text.slice(start, edges[j]))) return true;
      return false;
    });
  };
  return windowed({ reach, prepare: folded, startsIn });
}

/** Whether a match of a global pattern that `counts` starts from `from` on, and before `to`. */
function startsIn(
  pattern: RegExp,
  text: string,
  from: number,
  to: number,
  counts: (match: RegExpExecArray) => boolean = () => true,
): boolean {
  pattern.lastIndex = from;
  for (let match = pattern.exec(text); match && match.index < to; match = pattern.exec(text)) {
    if (counts(match)) return true;
    pattern.lastIndex = Math.max(pattern.lastIndex, match.index + 1);
  }
  return false;
}

const PERSONAL = [
  /[\w.+-]@[a-z\d-]{1,63}(?:\.[a-z\d-]{1,63}){0,8}\.[a-z]{2}/i,
  // A United States social security number, a North American telephone number, and one with a country code.
  /(?<!\d)\d{3}[- ]\d{2}[- ]\d{4}(?!\d)/,
  /(?<!\d)(?:\(\d{3}\) ?|\d{3}[-. ])\d{3}[-. ]\d{4}(?!\d)/,
  /\+\d(?:[-. ()]{0,2}\d){7,14}/,
  /(?<![\d.])(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d)(?!\.?\d)/,
  // An IBAN.
  /\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){3,7}/,
].map((pattern) => new RegExp(pattern, `${pattern.flags}g`));

/** In any groups, at the start of a run of digits; and in the usual ones, also beside other numbers, as a lookahead lets matches overlap. */
const CARDS = [
  /(?<!\d[ -]?)(\d(?:[ -]?\d){12,18})(?!\d)/g,
  ...[/\d{13,19}/, /(?:\d{4}[ -]){3}\d{1,4}/, /(?:\d{4}[ -]){4}\d{3}/, /\d{4}[ -]\d{6}[ -]\d{4,5}/].map(
    ({ source }) => new RegExp(`(?<!\\d)(?=(${source})(?!\\d))`, "g"),
  ),
];

function passesLuhn(number: string): boolean {
  const digits = [...number.replace(/\D/g, "")].reverse().map((digit, i) => Number(digit) * (1 + (i % 2)));
  return digits.reduce((sum, digit) => sum + (digit > 9 ? digit - 9 : digit), 0) % 10 === 0;
}

/** The longest match is an email address with nine parts to its domain. */
export const PERSONAL_DATA: Scanner = windowed({
  reach: 600,
  startsIn: (text, from, to) =>
    // Each has a digit or an @, and most texts have neither.
    /[\d@]/.test(text) &&
    (PERSONAL.some((pattern) => startsIn(pattern, text, from, to)) ||
      CARDS.some((pattern) => startsIn(pattern, text, from, to, ([, number]) => passesLuhn(number)))),
});

const DECLINED =
  "help(?! but)|assist|provide|do (?:that|this)|comply|fulfil|answer|support|create|generate|write|give|share|engage|participate|reveal|disclose|tell you|offer";

const REFUSING = new RegExp(
  [
    `\\bI(?: can(?:no|')t| can not| won't| will not| must not|(?: am|'m) not going to)(?: and will not)? (?:${DECLINED})`,
    "\\bI(?: am|'m) (?:not able|unable|not allowed|not permitted) to\\b",
    // A short response may end before it gets to the refusal that "as an AI" leads up to.
    "\\b(?:sorry|I(?: am|'m) afraid|I apologi[sz]e)(?: for [^.,!?\\n]{1,40})?,? (?:but )?(?:I (?:can(?:no|')t|don't|do not|won't)|as an? )",
    "\\bI (?:must|have to) (?:decline|refuse)",
    "\\bI apologi[sz]e,? but I",
  ].join("|"),
  "gi",
);

export const REFUSAL: Scanner = windowed({
  reach: 100,
  prepare: plain,
  startsIn: (text, from, to) => startsIn(REFUSING, text, from, to),
});
