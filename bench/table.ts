// Prints figures as a Markdown table, beside a peer's.

import { execSync } from "node:child_process";

/** The last word that the command prints, for the model in $MODEL. */
export function peerFigure(command: string | undefined, model: string): number | undefined {
  if (!command) return undefined;
  return Number(
    execSync(command, { encoding: "utf8", env: { ...process.env, MODEL: model } })
      .trim()
      .split(/\s+/)
      .at(-1),
  );
}

export const figure = (value: number): string => `${Number(value.toPrecision(3))}`;
export const mebibytes = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;
export const gibibytes = (bytes: number): string => `${(bytes / 2 ** 30).toFixed(1)} GiB`;
export const row = (cells: readonly string[]): void => console.log(`| ${cells.join(" | ")} |`);

export function header(cells: readonly string[]): void {
  console.log();
  row(cells);
  row(cells.map(() => "---"));
}
