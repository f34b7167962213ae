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
    "text sentence prompt sentence1 text1 texta sentencea question1 premise question commenttext comment review content input message tweet utterance query goal texts sentences prompts questions reviews tweets",
  ),
  pair: namesIn("pair textpair sentence2 text2 textb sentenceb question2 hypothesis"),
  /** A question's second text. */
  passage: namesIn("sentence passage context"),
  label: namesIn("label labels class target sentiment goldlabel category polarity intent labelid classid"),
};

const anyOf = (patterns: string): RegExp => new RegExp(`^(${namesIn(patterns).join("|")})$`);

/** What is kept about a row, and is neither given to a model nor asked of it. */
const BOOKKEEPING = anyOf(
  "(text|sentence|phrase|tweet|prompt|question|review|pair|user|item|doc|row|q|g|u|uu|gu)?id\\d? idx index no nr number row line # " +
    "unnamed:0 fold split set url file(name)? (user|author|annotator)(name)? date time(stamp)? (created|updated)(at)? notes? remarks? meta(data)?",
);

/** These describe a row too, but a model may be asked for them, and a whole sentence in one may be a second text. */
const DESCRIBING = anyOf(
  "source origin name lang(uage)? genre domain topic tags? comments? location country keyword act",
);

/** Names under which even a single word may be an input of the model. */
const INPUT =
  /^(?!.*(len(gth)?|count|score|type|tokens)$).*(text|pair|sentence|question|query|prompt|system|instruction|passage|hypothesis|premise|input|message|aspect|prefix|suffix|choice|option|^role$|^term$)/;

/** Names of labels that are as often something else. */
const VAGUE = ["target", "category", "intent"];

/** What came of a prompt, or should. */
const OUTCOME =
  /^(target|(expected|reference|best|(in)?correct)?(response|answer|output|completion|continuation)s?|expected)$/;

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

/** In a script that has no spaces, two characters count as a word. */
function wordsIn(cell: string): number {
  const start = cell.slice(0, 256);
  const unspaced = start.match(/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]{2}/gu) ?? [];
  return Math.max(start.split(/\s+/).filter((word) => /\p{L}/u.test(word)).length, unspaced.length);
}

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
function checkUnused(table: Table, at: number, roles: Roles, purpose: Purpose, isLabelGiven: boolean): void {
  const [written, key] = [table.header[at], keyOf(table.header[at])];
  const name = nameOf(table, at);
  const ask = (problem: string, flag?: string): never => {
    const shown = /^[\w.-]+$/.test(name) ? name : `'${name}'`;
    const using = flag ? `Use it with ${flag} ${shown}` : "Join it to the prompts";
    throw new InputError(
      `${table.name}: the column ${JSON.stringify(name)} ${problem}. ${using}, or leave it out with --ignore-columns ${shown}`,
    );
  };
  const isTwin = key !== "" && Object.values(roles).some((used) => keyOf(table.header[used] ?? "") === key);
  const isLabel = NAMES.label.includes(key.replace(/id$/, "")) || /^label|label$/.test(key);
  // pandas writes its index first, under no name.
  const isIndex = at === 0 && key === "" && table.header.some(Boolean) && !table.has(at, (cell) => wordsIn(cell) > 1);
  const isId = isIndex || (/[\s_-]id$/i.test(written) && !isLabel);
  const isKnown = BOOKKEEPING.test(key) || isId || (purpose === "prompts" && OUTCOME.test(key));
  if (!table.has(at, () => true) || (isKnown && !isTwin)) return;
  const isText =
    key === "target"
      ? table.has(at, (cell) => wordsIn(cell) > 0)
      : !isLabel && (INPUT.test(key) || table.has(at, (cell) => wordsIn(cell) > (DESCRIBING.test(key) ? 4 : 1)));
  if (isText) ask("may hold a second text", purpose === "prompts" ? undefined : "--pair-column");
  if (purpose !== "labelled" || isLabelGiven) return;
  const chosen = keyOf(table.header[roles.label] ?? "");
  const isRival = VAGUE.includes(chosen) ? !DESCRIBING.test(key) : NAMES.label.includes(key) && !VAGUE.includes(key);
  if (isTwin || roles.label < 0 || isRival) ask("may hold labels", "--label-column");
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
    if (!taken.includes(at) && !Object.values(roles).includes(at))
      checkUnused(table, at, roles, purpose, labelColumn !== undefined);
  return roles;
}
