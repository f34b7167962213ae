// Runs the wide part of a rule on a few rows at a time, so that its temporaries stay small.

import { range } from "../../../kernels/shape.js";
import { Approx } from "../approx.js";

/** Rows 0 to `count`, in runs that each hold at most `room` values, or else one row, if a row holds `each`. */
export function chunksOf(count: number, each: number, room: number): number[][] {
  const chunks = Math.ceil(count / Math.min(count, Math.max(1, Math.floor(room / each))));
  const start = (chunk: number): number => Math.floor((chunk * count) / chunks);
  return range(chunks).map((chunk) => range(count).slice(start(chunk), start(chunk + 1)));
}

/** Joins the results of the chunks, field by field, along their first axes. */
export function joined<T extends { [K in keyof T]: Approx | undefined }>(parts: readonly T[]): T {
  const names = Object.keys(parts[0]) as (keyof T)[];
  const entries = names.map((name) => [name, parts[0][name] && Approx.join(parts.map((part) => part[name] as Approx))]);
  return Object.fromEntries(entries);
}
