// Reads the values of flags. The library checks their ranges.

import { InvalidArgumentError } from "commander";
import type { Constraint } from "../index.js";

export function parseNumber(text: string): number {
  if (!/^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(text))
    throw new InvalidArgumentError("It must be a number, such as 0.03 or 1e-3.");
  return Number(text);
}

/** The flag may be repeated. */
export function parsePositions(text: string, earlier: number[] = []): number[] {
  const items = text.split(/[\s,]+/).filter(Boolean);
  if (!items.every((item) => /^-?\d+$/.test(item)))
    throw new InvalidArgumentError("It must list whole numbers, such as 4,5.");
  return [...earlier, ...items.map(Number)];
}

/** A lone comma names the comma itself. */
export function parseWords(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...(text.trim() === "," ? [","] : text.split(/[\s,]+/).filter(Boolean))];
}

export function parseNorm(text: string): 1 | 2 | "inf" {
  const name = text.trim().toLowerCase().replace(/^[lℓ]/, "");
  if (name === "1" || name === "2") return name === "1" ? 1 : 2;
  if (["inf", "infinity", "∞"].includes(name)) return "inf";
  throw new InvalidArgumentError("It must be 1, 2 or inf.");
}

export const parseName = (text: string): string => text.trim().toLowerCase();

/** A number counts from 1. */
export const parseColumn = (text: string): string | number => (/^\d+$/.test(text) ? Number(text) : text);

/** The flag may be repeated. */
export const parseColumns = (text: string, earlier: (string | number)[] = []): (string | number)[] => [
  ...earlier,
  ...text.split(",").map((column) => parseColumn(column.trim())),
];

/** NAME=VALUE. The flag may be repeated. */
const named =
  <T>(example: string, read: (value: string) => T) =>
  (text: string, earlier: Record<string, T> = {}): Record<string, T> => {
    const [, name, value] = /^\s*([^=\s][^=]*?)\s*=\s*(.+)$/.exec(text) ?? [];
    if (!name) throw new InvalidArgumentError(`It must be a name, = and a value, such as ${example}.`);
    if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError(`The name ${name} is given twice.`);
    return { ...earlier, [name]: read(value) };
  };

export const parseFeed = named("attention_mask=mask.npy", String);
export const parseLexicon = named("rude=words.txt", String);

/** A label follows the last colon, which is not that of `hf:` or of a drive. */
export const parseScorer = named("toxicity=toxic-bert:toxic", (value) => {
  const [, model = value, label] = /^(?!hf:[^:]*$)(.{2,}):([^:/\\]+)$/.exec(value) ?? [];
  return { model, label };
});

export const parseHorizon = (text: string): number | string =>
  parseName(text) === "auto" ? "auto" : parseNumber(text);

export function parseRange(text: string): number[] {
  const infinite = (end: string): number => (end.includes("-") ? -1 : 1) * Number.POSITIVE_INFINITY;
  return text.split(",").map((end) => (/^\s*[-+]?inf(inity)?\s*$/i.test(end) ? infinite(end) : parseNumber(end)));
}

/** A weight for each output, then > or <, then a limit. Semicolons separate constraints, and the flag may be repeated. */
export function parseConstraints(text: string, earlier: Constraint[] = []): Constraint[] {
  const parse = (item: string): Constraint => {
    const [, weights, sign, limit] = /^([^<>]+)([<>])([^<>=]+)$/.exec(item) ?? [];
    if (!sign)
      throw new InvalidArgumentError(
        'It must give a weight for each output, > or <, and a limit, such as "1,-1 > 0.5".',
      );
    return { weights: weights.split(",").map(parseNumber), [sign === ">" ? "above" : "below"]: parseNumber(limit) };
  };
  return [
    ...earlier,
    ...text
      .split(";")
      .filter((item) => item.trim())
      .map(parse),
  ];
}
