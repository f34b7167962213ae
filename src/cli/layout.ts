// What the reports of all commands are made of.

import type { BoundsResult, FileReading } from "../index.js";
import { short } from "./claims.js";

export type Row = readonly [string, string | false | undefined];

export const table = (rows: readonly Row[]): string[] =>
  rows.flatMap(([name, value]) => (value ? `  ${name.padEnd(11)} ${value}` : []));

export const more = (count: number, listed: number): string | false =>
  count > listed && `and ${count - listed} more; --json lists them`;

export const percent = (share: number): string => `${Number((100 * share).toPrecision(3))}%`;

/** Rounded down, so that what is printed is proved too. */
export function atLeast(value: number): string {
  const nearest = Number(value.toPrecision(5));
  return short(nearest <= value ? nearest : nearest - 10 ** (Math.floor(Math.log10(Math.abs(value))) - 4));
}

/** What moves, and how far. */
export function movement(
  { tokens, imageShape, positions, norm }: Pick<BoundsResult, "tokens" | "imageShape" | "positions" | "norm">,
  radius: number,
): string {
  const ball = `at most ${radius} in the ℓ${norm === "inf" ? "∞" : norm} norm`;
  if (imageShape) return `the ${imageShape[2]} × ${imageShape[1]} image's pixel levels (0 to 255) move by ${ball}`;
  const [first] = positions;
  if (positions.length === 1) {
    const subject = tokens
      ? `the embedding of ${JSON.stringify(tokens[first])} (position ${first})`
      : `position ${first} of the input`;
    return `${subject} moves by ${ball}`;
  }
  const isRun = positions.length > 2 && positions.every((position, i) => position === first + i);
  const listed = isRun ? `${first} to ${positions.at(-1)}` : positions.join(", ");
  return `${tokens ? "the embeddings at " : ""}positions ${listed} all move at once, each by ${ball}`;
}

export const passedOver = (fallback: string): string => `the GPU was not used: ${fallback.split("\n")[0]}`;

export function ranRows({
  domain,
  backend,
  device,
  fallback,
  seconds,
  commit,
}: Pick<BoundsResult, "backend" | "device" | "fallback" | "seconds" | "commit"> & { domain?: string }): Row[] {
  const model = commit ? `; the model at commit ${commit}` : "";
  return [
    ["ran", `${domain ? `${domain} domain ` : ""}on ${backend} (${device}), ${seconds.toFixed(2)} s${model}`],
    ["", fallback && passedOver(fallback)],
  ];
}

/** Which columns and lines of a file were used. */
export function fileRow(file: FileReading | undefined): Row {
  if (!file) return ["read", undefined];
  const { format, columns, skipped } = file;
  const named = (what: string, column?: string): string | false =>
    column !== undefined && `${what} from the column ${JSON.stringify(column)}`;
  const parts = [
    named("texts", columns?.text),
    named("second texts", columns?.pair),
    named("labels", columns?.label),
    Boolean(columns?.unused.length) && `not used: ${columns?.unused.map((name) => JSON.stringify(name)).join(", ")}`,
    skipped && `taken for titles or totals: line ${skipped.join(", ")}`,
  ];
  return ["read", [`as ${format}`, ...parts].filter(Boolean).join("; ")];
}
