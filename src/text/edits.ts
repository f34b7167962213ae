// Where a text can be edited, and into what.

import { isPausePoint, type Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";

/** What may stand for a word. `index` counts words from 0. */
export type Substitutes = (word: string, index: number) => readonly string[];

export interface EditSets {
  /** These take the word's letter case. */
  readonly synonyms: readonly Substitutes[];
  /** These are used as they are. */
  readonly variants?: Substitutes;
  readonly typos?: boolean;
  readonly case?: boolean;
  readonly punctuation?: boolean;
}

/** A word, with the spaces before it and the punctuation after it. One edit replaces all of that by one option. */
export interface Site {
  readonly word: string;
  readonly start: number;
  readonly original: string;
  /** Distinct, and without the original. */
  readonly options: readonly string[];
}

const WORDS = new Intl.Segmenter("en", { granularity: "word" });
const GRAPHEMES = new Intl.Segmenter("en", { granularity: "grapheme" });

/** Longer runs of letters, such as keys and links, are not words that anyone mistypes. */
const LONGEST_TYPED = 64;

const KEYBOARD = ["qwertyuiop", "asdfghjkl", "zxcvbnm"];
const MARKS = ["", ",", ".", "!", "?"];

/** A hyphenated word is one, and so is a clitic that stands apart, as in "it 's". */
function wordsOf(text: string): { start: number; end: number }[] {
  const words: { start: number; end: number }[] = [];
  for (const { segment, index, isWordLike } of WORDS.segment(text)) {
    if (!isWordLike) continue;
    const last = words.at(-1);
    const isClitic = /^(s|re|ve|ll|d|m)$/i.test(segment) && /\s['’]$/.test(text.slice(Math.max(0, index - 2), index));
    if (last && text.slice(last.end, index) === "-") last.end = index + segment.length;
    else words.push({ start: index - Number(isClitic), end: index + segment.length });
  }
  return words;
}

const capitalised = (word: string): string => word.replace(/^./u, (first) => first.toUpperCase());

function inCaseOf(word: string, substitute: string): string {
  if (word.length > 1 && word === word.toUpperCase() && word !== word.toLowerCase()) return substitute.toUpperCase();
  return /^\p{Lu}/u.test(word) ? capitalised(substitute) : substitute;
}

/** The keys that touch a letter's on a QWERTY keyboard, whose rows are staggered. */
function neighbouringKeys(letter: string): string[] {
  const row = KEYBOARD.findIndex((keys) => letter.length === 1 && keys.includes(letter.toLowerCase()));
  const at = KEYBOARD[row]?.indexOf(letter.toLowerCase());
  const steps =
    row < 0
      ? []
      : [
          [0, -1],
          [0, 1],
          [-1, 0],
          [-1, 1],
          [1, -1],
          [1, 0],
        ];
  return steps
    .flatMap(([down, across]) => KEYBOARD[row + down]?.[at + across] ?? [])
    .map((key) => inCaseOf(letter, key));
}

/** Swaps, drops, doubles and neighbouring keys, by whole characters as a reader sees them. */
function typosOf(word: string): string[] {
  if (word.length > LONGEST_TYPED || !/\p{L}/u.test(word)) return [];
  const letters = Array.from(GRAPHEMES.segment(word), ({ segment }) => segment);
  return letters.flatMap((letter, at) => {
    const replaced = ["", letter + letter, ...neighbouringKeys(letter)].map((own) => letters.with(at, own));
    const swapped = at > 0 ? [letters.toSpliced(at - 1, 2, letter, letters[at - 1])] : [];
    return [...replaced, ...swapped].map((own) => own.join(""));
  });
}

function replacementsOf(word: string, index: number, sets: EditSets): string[] {
  const lower = word.toLowerCase();
  const [synonyms, variants] = [
    sets.synonyms.flatMap((find) => find(word, index)),
    sets.variants?.(word, index) ?? [],
  ].map((list) => list.map((own) => own.trim()));
  if ([...synonyms, ...variants].includes(""))
    throw new InputError(`a substitute for ${JSON.stringify(word)} is empty, and words cannot be deleted`);
  return [
    ...synonyms.flatMap((own) => (own.toLowerCase() === lower ? [] : inCaseOf(word, own))),
    ...variants,
    ...(sets.typos ? typosOf(word) : []),
    ...(sets.case ? [lower, word.toUpperCase(), capitalised(lower)] : []),
  ].filter(Boolean);
}

export function sitesOf(text: string, sets: EditSets): Site[] {
  let covered = 0;
  return wordsOf(text).flatMap(({ start: first, end }, index) => {
    let start = first;
    while (start > covered && text[start - 1] === " ") start--;
    const [lead, word] = [text.slice(start, first), text.slice(first, end)];
    const [trail = "", space = "", marks = ""] = /^( *)([.,!?;:…]+)/.exec(text.slice(end, end + 16)) ?? [];
    covered = end + trail.length;
    const trails = [...MARKS.map((mark) => mark && space + mark), marks && (space ? marks : ` ${marks}`)];
    const options = new Set([
      ...replacementsOf(word, index, sets).map((own) => lead + own + trail),
      ...(sets.punctuation ? [...trails.map((own) => lead + word + own), (lead && ` ${lead}`) + word + trail] : []),
    ]);
    const original = lead + word + trail;
    options.delete(original);
    return options.size > 0 ? [{ word, start, original, options: [...options] }] : [];
  });
}

/** A table from words to lists. With `isExact`, a key's letter case counts. `name` is for messages. */
export function* fromTable(table: Readonly<Record<string, unknown>>, name: string, isExact = false): Task<Substitutes> {
  const keyOf = (word: string): string => (isExact ? word : word.toLowerCase()).trim().normalize().replaceAll("’", "'");
  const lists = new Map<string, unknown[]>();
  for (const [i, word] of Object.keys(table).entries()) {
    if (isPausePoint(i)) yield;
    // What a table says of itself, such as `_meta` or `$schema`, is under no word.
    const list = [table[word] ?? []].flat().filter((own) => !/^[_$]/.test(word) || typeof own === "string");
    if (list.some((own) => typeof own === "object"))
      throw new InputError(
        `${name} has another table under ${JSON.stringify(word)}, whose words would have no variants; put each word at the top level, as in {"film": ["movie"]}`,
      );
    const isJoined = typeof table[word] === "string" && /[,;|]/.test(table[word]);
    lists.set(keyOf(word), (lists.get(keyOf(word)) ?? []).concat(isJoined ? [undefined] : list));
  }
  return (word) => {
    const list = lists.get(keyOf(word)) ?? [];
    if (list.every((own) => typeof own === "string")) return list;
    throw new InputError(`${name} must list strings for ${JSON.stringify(word)}, as in ["movie", "picture"]`);
  };
}

/** One option at one site. */
export type Edit = readonly [site: number, option: number];

/** `edits` are in the order of their sites. */
export function edited(text: string, sites: readonly Site[], edits: readonly Edit[]): string {
  let [result, done] = ["", 0];
  for (const [site, option] of edits) {
    const { start, original, options } = sites[site];
    result += text.slice(done, start) + options[option];
    done = start + original.length;
  }
  return result + text.slice(done);
}

/** Every way to make exactly `count` edits, from site `from` on. */
export function* editsOf(
  sites: readonly Site[],
  count: number,
  from = 0,
  before: readonly Edit[] = [],
): Generator<readonly Edit[]> {
  if (count === 0) yield before;
  for (let site = from; count > 0 && site + count <= sites.length; site++) {
    for (const option of sites[site].options.keys())
      yield* editsOf(sites, count - 1, site + 1, [...before, [site, option]]);
  }
}
