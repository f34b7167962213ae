// The competition's own files: tables with a row for each instance, and result files.

import { finishWithPauses } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import type { VnnlibResult } from "../properties/vnnlib/types.js";
import { type Cells, sampleOf, split } from "../text/delimited.js";
import { readText } from "../text/read.js";
import { wordOf } from "./journal.js";

export interface Listed {
  readonly onnx: string;
  readonly vnnlib: string;
  readonly timeout?: number;
}

/** A number as a spreadsheet of any country writes it. */
export const numberIn = (cell: string | undefined): number => (cell ? Number(cell.replace(",", ".")) : Number.NaN);

export const isModel = (cell: string | undefined): boolean => /\.onnx(\.gz)?$/i.test(cell ?? "");

/** The rows from the first that names a model or a query. Those before it are titles or a header. */
export async function rowsWithModels(path: string): Promise<Cells[]> {
  const text = await readText(path);
  const firstIn = (rows: readonly Cells[]): number =>
    rows.findIndex(
      ({ cells }) => cells.length > 1 && cells.some((cell) => isModel(cell) || /\.vnnlib(\.gz)?$/i.test(cell)),
    );
  // A decimal comma may stand in a row that tabs or semicolons separate.
  const separator = ["\t", ";", ",", "|"].find((own) => firstIn(sampleOf(text, own)) >= 0);
  if (!separator) throw new InputError(`${path} has no row that names an .onnx file`);
  const rows = await finishWithPauses(split(text, separator, path));
  return rows.slice(firstIn(rows)).map(({ line, cells }) => ({ line, cells: cells.map((cell) => cell.trim()) }));
}

export async function readInstances(path: string): Promise<Listed[]> {
  const rows = await rowsWithModels(path);
  const grouped = rows.some(({ cells }) => cells[2]?.includes(",")) ? /^[1-9]\d{0,2}[.,]\d{3}$/ : undefined;
  return rows.map(({ line, cells: [onnx, vnnlib, limit, ...rest] }) => {
    if (grouped?.test(limit))
      throw new InputError(
        `${path}, line ${line}: ${limit} may be thousands or a fraction; write it with no separator`,
      );
    const timeout = limit ? numberIn(limit) : undefined;
    if (!onnx || !vnnlib || rest.some(Boolean) || !(timeout === undefined || timeout > 0))
      throw new InputError(`${path}, line ${line}: expected a model, a query and a timeout in seconds`);
    return { onnx, vnnlib, timeout };
  });
}

/** The contents of a competition's result file. */
export function competitionAnswer(result: VnnlibResult): string {
  const { witness } = result;
  const pairs = (letter: string, values: readonly number[]): string[] =>
    values.map((value, i) => `(${letter}_${i} ${value})`);
  const assignment =
    witness && `(${[...pairs("X", witness.input.values), ...pairs("Y", witness.output.values)].join("\n ")})\n`;
  return `${wordOf({ result })}\n${assignment ?? ""}`;
}
