// Checks on what callers pass, for those without a type checker.

import { inspect } from "node:util";
import { InputError } from "./errors.js";

export const shown = (value: unknown): string =>
  inspect(value, { maxStringLength: 80, maxArrayLength: 16, breakLength: 200 });

export function expectThat(holds: boolean, name: string, expected: string, value: unknown): void {
  if (!holds) throw new InputError(`${name} must be ${expected}, not ${shown(value)}`);
}

export function expectOneOf<T>(choices: readonly T[], name: string, value: unknown): T {
  const listed = choices.map(shown);
  expectThat(
    choices.includes(value as T),
    name,
    [listed.slice(0, -1).join(", "), listed.at(-1)].filter(Boolean).join(" or "),
    value,
  );
  return value as T;
}

/** A misspelt field would otherwise change the claim in silence. */
export function expectFields(object: unknown, name: string, fields: readonly string[]): void {
  expectThat(typeof object === "object" && object !== null, name, "an object", object);
  const unknown = Object.entries(object as object).find(
    ([field, value]) => value !== undefined && !fields.includes(field),
  );
  if (unknown) throw new InputError(`${name} has no field "${unknown[0]}"; its fields are ${fields.join(", ")}`);
}

export const given = (...values: unknown[]): number => values.filter((value) => value !== undefined).length;
export const isString = (value: unknown): boolean => typeof value === "string";
export const listOf =
  (test: (item: never) => boolean) =>
  (list: unknown): boolean =>
    Array.isArray(list) && list.length > 0 && list.every((item) => test(item as never));

export function optional<T>(name: string, value: T | undefined, expected: string, test: (value: T) => boolean): void {
  if (value !== undefined) expectThat(value !== null && test(value), name, expected, value);
}

export function optionalCount(name: string, value: number | undefined, most = Number.POSITIVE_INFINITY): void {
  const expected = `a whole number from 1${Number.isFinite(most) ? ` to ${most}` : ""}`;
  optional(name, value, expected, (count) => Number.isInteger(count) && count >= 1 && count <= most);
}
