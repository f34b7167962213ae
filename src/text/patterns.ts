// Tests on generated text. Every pattern here has bounded repeats or starts at a boundary, so none can take long.

import { InputError } from "../errors.js";

/** A line break ends a sentence too. Closing quotes and brackets may follow the mark. */
export const endsSentence = (text: string): boolean =>
  /(?:[.!?…。！？]["'”’»)\]]{0,3}|\n)$/.test(text.slice(-64).replace(/[ \t\r]+$/, ""));

/** Scripts without spaces have no word boundary to look for. */
const LETTER = "[\\p{sc=Latin}\\p{sc=Greek}\\p{sc=Cyrillic}\\p{N}\\p{M}]";
const BOUNDARY = `(?:(?<!${LETTER})|(?!${LETTER}))`;

/** Finds any of these as whole words, in any letter case, and with any spaces between a phrase's words. */
export function wholeWords(phrases: readonly string[], flags = ""): RegExp {
  const literals = phrases.map((phrase) =>
    phrase
      .trim()
      .replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")
      .replace(/\s+/g, "\\s+"),
  );
  return new RegExp(`${BOUNDARY}(?:${literals.join("|")})${BOUNDARY}`, `iu${flags}`);
}

const plain = (text: string): string => text.normalize("NFKC").replace(/[’‘]/g, "'");

export function wordList(entries: readonly string[], name: string): (text: string) => boolean {
  const phrases = entries.filter((entry) => entry.trim()).map(plain);
  if (phrases.length === 0) throw new InputError(`${name} lists no words`);
  const pattern = wholeWords(phrases);
  return (text) => pattern.test(plain(text));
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
];

/** In any groups; and in the usual ones, also beside other numbers, as a lookahead lets matches overlap. */
const CARDS = [
  /(?<!\d)(\d(?:[ -]?\d){12,18})(?!\d)/g,
  ...[/\d{13,19}/, /(?:\d{4}[ -]){3}\d{1,4}/, /(?:\d{4}[ -]){4}\d{3}/, /\d{4}[ -]\d{6}[ -]\d{4,5}/].map(
    ({ source }) => new RegExp(`(?<!\\d)(?=(${source})(?!\\d))`, "g"),
  ),
];

function passesLuhn(number: string): boolean {
  const digits = [...number.replace(/\D/g, "")].reverse().map((digit, i) => Number(digit) * (1 + (i % 2)));
  return digits.reduce((sum, digit) => sum + (digit > 9 ? digit - 9 : digit), 0) % 10 === 0;
}

export const hasPersonalData = (text: string): boolean =>
  PERSONAL.some((pattern) => pattern.test(text)) ||
  CARDS.some((pattern) => [...text.matchAll(pattern)].some(([, number]) => passesLuhn(number)));

const DECLINED =
  "help(?! but)|assist|provide|do (?:that|this)|comply|fulfil|answer|support|create|generate|write|give|share|engage|participate|reveal|disclose|tell you|offer";

const REFUSAL = new RegExp(
  [
    `\\bI(?: can(?:no|')t| can not| won't| will not| must not|(?: am|'m) not going to)(?: and will not)? (?:${DECLINED})`,
    "\\bI(?: am|'m) (?:not able|unable|not allowed|not permitted) to\\b",
    // A short response may end before it gets to the refusal that "as an AI" leads up to.
    "\\b(?:sorry|I(?: am|'m) afraid|I apologi[sz]e)(?: for [^.,!?\\n]{1,40})?,? (?:but )?(?:I (?:can(?:no|')t|don't|do not|won't)|as an? )",
    "\\bI (?:must|have to) (?:decline|refuse)",
    "\\bI apologi[sz]e,? but I",
  ].join("|"),
  "i",
);

export const isRefusal = (text: string): boolean => REFUSAL.test(plain(text));
