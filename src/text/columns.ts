// What each column of a table of texts is for. A column is used only for its name or at the caller's word, and one that
// could change the answer is left out only at the caller's word.

import { InputError } from "../errors.js";

/** A name, in any letter case, or a number from 1. */
export type Column = string | number;

export interface ColumnOptions {
  readonly textColumn?: Column;
  readonly pairColumn?: Column;
  readonly labelColumn?: Column;
  readonly ignoreColumns?: readonly Column[];
}

/** `labelled` texts have a class to keep. `texts` have none, and `prompts` have no second text either. */
export type Purpose = "labelled" | "texts" | "prompts";

/** Indices, or −1. */
export type Roles = Readonly<Record<"text" | "pair" | "label", number>>;

const namesIn = (list: string): string[] => list.split(" ");

/** The likeliest first. */
const NAMES = {
  text: namesIn(
    "text sentence prompt sentence1 text1 texta sentencea question1 premise question commenttext comment review content input message tweet",
  ),
  pair: namesIn("pair textpair sentence2 text2 textb sentenceb question2 hypothesis"),
  /** A question's second text. */
  passage: namesIn("sentence passage context"),
  label: namesIn("label labels class target sentiment goldlabel category polarity intent labelid classid"),
};

/** What is kept about a row, and never given to a model. */
const BOOKKEEPING = new RegExp(
  `^(${namesIn(
    "(text|sentence|phrase|tweet|prompt|question|review|pair|user|item|doc|row|g|u|uu|gu)?id idx index no nr number row line # unnamed:\\d+ " +
      "fold split set source origin url file(name)? (user|author|annotator)(name)? name date time(stamp)? (created|updated)(at)? " +
      "lang(uage)? genre domain topic tags? notes? comments? remarks? meta(data)?",
  ).join("|")})$`,
);

/** Names under which even a single word may be an input of the model. */
const INPUT =
  /text|pair|sentence|question|query|prompt|system|instruction|passage|hypothesis|premise|input|message|aspect/;

/** What came of a prompt, or should. */
const OUTCOME = /^(target|(expected|reference)?(response|answer|output|completion|continuation)s?|expected)$/;

export const keyOf = (name: string): string => name.toLowerCase().replace(/[\s_-]/g, "");

const find = (keys: readonly string[], names: readonly string[]): number =>
  names.map((name) => keys.indexOf(name)).find((at) => at >= 0) ?? -1;

/** Whether these cells name the texts' column. */
export function textColumnOf(cells: readonly string[], { textColumn }: ColumnOptions): number {
  const keys = cells.map(keyOf);
  if (typeof textColumn === "string") return keys.indexOf(keyOf(textColumn));
  return keys.includes("question") && find(keys, NAMES.passage) >= 0
    ? keys.indexOf("question")
    : find(keys, NAMES.text);
}

/** Several words, or several characters of a script that has no spaces. */
const isProse = (cell: string): boolean =>
  cell
    .slice(0, 256)
    .split(/\s+/)
    .filter((word) => /\p{L}/u.test(word)).length > 1 ||
  /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]{4}/u.test(cell);

export interface Table {
  /** For messages. */
  readonly name: string;
  /** Empty strings, if it has no header. */
  readonly header: readonly string[];
  /** Whether any cell of a column that is not empty passes the test. */
  readonly has: (column: number, test: (cell: string) => boolean) => boolean;
}

export const nameOf = ({ header }: Pick<Table, "header">, at: number): string => header[at]?.trim() || `${at + 1}`;

/** Throws if the column could change the answer. */
function checkUnused(table: Table, at: number, roles: Roles, purpose: Purpose): void {
  const [written, key] = [table.header[at], keyOf(table.header[at])];
  const name = nameOf(table, at);
  const ask = (problem: string, flag?: string): never => {
    const shown = /^[\w.-]+$/.test(name) ? name : `'${name}'`;
    const using = flag ? `Use it with ${flag} ${shown}` : "Join it to the prompts";
    throw new InputError(
      `${table.name}: the column ${JSON.stringify(name)} ${problem}. ${using}, or leave it out with --ignore-columns ${shown}`,
    );
  };
  const isLabel = key !== "target" && (NAMES.label.includes(key) || /^label|label$/.test(key));
  const isTwin = key !== "" && Object.values(roles).some((used) => keyOf(table.header[used] ?? "") === key);
  const isKnown = BOOKKEEPING.test(key) || /[\s_-]id$/i.test(written) || (purpose === "prompts" && OUTCOME.test(key));
  if (!table.has(at, () => true) || (isKnown && !isTwin)) return;
  const isInput = INPUT.test(key) && table.has(at, (cell) => /\p{L}/u.test(cell));
  if (!isLabel && (isInput || table.has(at, isProse)))
    ask("may hold a second text", purpose === "prompts" ? undefined : "--pair-column");
  // pandas writes its index first, under no name.
  const isIndex = at === 0 && key === "" && table.header.some(Boolean);
  if (purpose === "labelled" && (isTwin || (roles.label < 0 && !isIndex))) ask("may hold labels", "--label-column");
}

export function rolesOf(table: Table, options: ColumnOptions, purpose: Purpose): Roles {
  const { name, header } = table;
  const indexOf = (column: Column): number => {
    const at = typeof column === "number" ? column - 1 : header.map(keyOf).indexOf(keyOf(column));
    if (at >= 0 && at < header.length) return at;
    const names = header.map((_, own) => nameOf(table, own));
    throw new InputError(`${name} has no column ${JSON.stringify(column)}; it has ${names.slice(0, 50).join(", ")}`);
  };
  const { textColumn, pairColumn, labelColumn, ignoreColumns = [] } = options;
  const named = [textColumn, pairColumn, labelColumn].map((column) => (column === undefined ? -1 : indexOf(column)));
  const taken = [...named.filter((at) => at >= 0), ...ignoreColumns.map(indexOf)];
  if (new Set(taken).size < taken.length) throw new InputError(`${name}: one column is named twice`);
  if (labelColumn !== undefined && purpose !== "labelled")
    throw new InputError("labels are used only where a class is kept; leave the label column out");

  const free = header.map((cell, at) => (taken.includes(at) ? "" : cell));
  const isAlone = header.length === 1 && !header[0];
  const text = named[0] >= 0 ? named[0] : isAlone ? 0 : textColumnOf(free, {});
  if (text < 0)
    throw new InputError(
      `${name}: it is not clear which column holds the texts. Name it "text" in a header, or give --text-column with its name or number`,
    );
  const keys = free.map((cell, at) => (at === text ? "" : keyOf(cell)));
  const seconds = keyOf(header[text]) === "question" ? [...NAMES.passage, ...NAMES.pair] : NAMES.pair;
  const roles = {
    text,
    pair: named[1] >= 0 || purpose === "prompts" ? named[1] : find(keys, seconds),
    label: named[2] >= 0 || purpose !== "labelled" ? named[2] : find(keys, NAMES.label),
  };
  for (const at of header.keys())
    if (!taken.includes(at) && !Object.values(roles).includes(at)) checkUnused(table, at, roles, purpose);
  return roles;
}
