// Prints figures as a Markdown table.

export const figure = (value: number): string => `${Number(value.toPrecision(3))}`;
export const mebibytes = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;
export const gibibytes = (bytes: number): string => `${(bytes / 2 ** 30).toFixed(1)} GiB`;
export const row = (cells: readonly string[]): void => console.log(`| ${cells.join(" | ")} |`);

export function header(cells: readonly string[]): void {
  console.log();
  row(cells);
  row(cells.map(() => "---"));
}
