// A property on every row of a file of texts, with the shares that hold.

import { setImmediate } from "node:timers/promises";
import { range } from "../kernels/shape.js";
import { isPausePoint } from "../kernels/task.js";
import { InputError } from "./errors.js";
import { isGenerative, isMultiLabel, type Model } from "./model/model.js";
import { checkFileOptions } from "./properties/check.js";
import { hasNoVariants, NO_VARIANTS } from "./properties/edits/index.js";
import { substitutesOf } from "./properties/edits/sets.js";
import type { EditsProperty, EditsResult } from "./properties/edits/types.js";
import type { BaseResult, RobustnessProperty, RobustnessResult, Verdict } from "./properties/types.js";
import { together } from "./search/batcher.js";
import type { Progress } from "./search/job.js";
import { type FileOptions, type FileReading, type Row, readRows } from "./text/table.js";
import { given, optional } from "./validate.js";

export interface Example {
  readonly text: string;
  readonly pair?: string;
  /** The class to keep, by index or by name. Without one, the predicted class is kept. */
  readonly label?: string | number;
}

/** In place of a property's `text`. */
export interface Data extends FileOptions {
  /** The examples, or the path of a file of them. */
  readonly data: string | readonly (Example | string)[];
  /** The share of the rows that must be certified for the whole to be. The default is 1. */
  readonly minCertified?: number;
}

export type DataProperty = (RobustnessProperty | EditsProperty) & Data;

/** `line` is in the file, or in the list, from 1. A row that could not be run has an `error` and no verdict. */
export interface RowResult
  extends Partial<Pick<EditsResult, "verdict" | "reason" | "label" | "margin" | "variants" | "seconds">>,
    Pick<RobustnessResult, "radius"> {
  readonly line: number;
  readonly text?: string;
  /** The text that breaks it, for edits. */
  readonly witness?: string;
  readonly error?: string;
}

export interface DataResult
  extends Pick<BaseResult, "verdict" | "guarantee" | "reason" | "detail" | "seconds">,
    Partial<Pick<BaseResult, "backend" | "device" | "fallback" | "commit">> {
  readonly kind: "data";
  readonly minCertified: number;
  /** `unfinished` is there only if the call was aborted. */
  readonly counts: Readonly<Record<Verdict | "rows" | "errors", number>> & { readonly unfinished?: number };
  /** Shares of all the rows: right on the text itself (with labels), certified, and run but not broken by any attack. */
  readonly accuracy: { readonly clean?: number; readonly certified: number; readonly attacked: number };
  /** For a file, how it was read. */
  readonly file?: FileReading;
  readonly rows: readonly RowResult[];
}

type Single = RobustnessProperty | EditsProperty;

/** Stands in for a row's text, so that the rest of the property can be checked once. */
export function singleOf(whole: DataProperty): Single {
  const { data, minCertified, format, textColumn, pairColumn, labelColumn, ignoreColumns, ...property } = whole;
  checkFileOptions(whole, typeof data === "string", "a file of data");
  const { text, tokenIds, image, input, pair, label, range: ends } = property as RobustnessProperty;
  if (given(text, tokenIds, image, input, pair, ends ? undefined : label) > 0)
    throw new InputError("the data gives each row's text, pair and label; leave those out");
  if (minCertified && (property as RobustnessProperty).maxRadius)
    throw new InputError(
      "a share that must be certified needs a radius (eps): a search proves some radius for nearly any row",
    );
  optional(
    "data",
    data,
    "a path, or a list of texts or of { text, pair, label }",
    (value) => typeof value === "string" || (Array.isArray(value) && value.length > 0),
  );
  optional(
    "minCertified",
    minCertified,
    "a share from 0 to 1",
    (share) => typeof share === "number" && share >= 0 && share <= 1,
  );
  return { ...property, text: "" };
}

/** `rows` are those that have finished, of `total`. */
function summaryOf(
  rows: readonly RowResult[],
  total: number,
  hasLabels: boolean,
  minCertified: number,
): Omit<DataResult, "seconds"> {
  const count = (test: (row: RowResult) => boolean): number => rows.filter(test).length;
  const [certified, falsified, unknown] = ["certified", "falsified", "unknown"].map((own) =>
    count(({ verdict }) => verdict === own),
  );
  const ran = certified + falsified + unknown;
  const clean = hasLabels ? count(({ margin }) => Number(margin?.nominal) > 0) / total : undefined;
  const verdict =
    certified / total >= minCertified
      ? "certified"
      : (total - falsified) / total < minCertified
        ? "falsified"
        : "unknown";
  const [errors, unfinished] = [rows.length - ran, total - rows.length || undefined];
  return {
    kind: "data",
    verdict,
    guarantee: { kind: "deterministic" },
    reason: verdict === "unknown" ? rows.find(({ reason }) => reason)?.reason : undefined,
    detail: verdict === "unknown" ? `${unknown} rows are unknown, and ${total - ran} were not run` : undefined,
    minCertified,
    counts: { rows: total, certified, falsified, unknown, errors, unfinished },
    accuracy: { clean, certified: certified / total, attacked: (ran - falsified) / total },
    rows,
  };
}

export interface Decider {
  /** `timeout` caps the call's own. */
  readonly decide: (
    property: Single,
    onProgress: (progress: Progress) => void,
    timeout?: number,
  ) => Promise<RobustnessResult | EditsResult>;
  readonly onProgress: (progress: Progress) => void;
  readonly signal?: AbortSignal;
  /** Receives the rows that had finished, if the signal stops the rest. */
  readonly onAbort: (result: Omit<DataResult, "seconds">) => void;
  /** How many rows may be tried side by side, so that they share their launches. */
  readonly width: number;
}

/** Rows that share the device for longer than this are too large to gain by it. */
const SHARED_SECONDS = 4;

/** Texts with as many tokens share their compiled programs, so they run in turn, and up to `width` of them together. */
async function groupsOf(model: Model, rows: readonly Row[], width: number, signal?: AbortSignal): Promise<number[][]> {
  const lengths: number[] = [];
  for (const row of rows) {
    signal?.throwIfAborted();
    // A row that cannot be read is reported when it runs.
    const encoded =
      "text" in row ? await model.tokenizer?.encode(row.text, row.pair).catch(() => undefined) : undefined;
    lengths.push(encoded?.ids.length ?? 0);
  }
  const groups: number[][] = [];
  for (const i of range(rows.length).sort((a, b) => lengths[a] - lengths[b])) {
    const last = groups.at(-1);
    if (last && last.length < width && lengths[last[0]] === lengths[i]) last.push(i);
    else groups.push([i]);
  }
  return groups;
}

export async function decideData(
  model: Model,
  property: DataProperty,
  { decide, onProgress, signal, onAbort, width }: Decider,
): Promise<Omit<DataResult, "seconds">> {
  const single = singleOf(property);
  const keepsClass =
    given(single.threshold, single.range, single.constraints, single.continuation) === 0 &&
    !isGenerative(model) &&
    !isMultiLabel(model);
  const { rows, file } = await readRows(property.data, property, keepsClass ? "labelled" : "texts", signal);
  const tables = single.kind === "edits" && {
    synonyms: await substitutesOf(single.synonyms, "synonyms", signal),
    variants: await substitutesOf(single.variants, "variants", signal),
  };
  const hasLabels = rows.some((row) => "label" in row && row.label !== undefined);
  const results = new Array<RowResult>(rows.length);
  let [ran, done, isEmptyClaim]: [Partial<BaseResult>, number, boolean] = [{}, 0, true];
  const summary = (): Omit<DataResult, "seconds"> => ({
    ...summaryOf(results.filter(Boolean), rows.length, hasLabels, property.minCertified ?? 1),
    file: typeof property.data === "string" ? file : undefined,
    ...ran,
  });
  const run = async (row: Row, timeout?: number): Promise<RowResult> => {
    const { line } = row;
    try {
      if ("problem" in row) throw new InputError(row.problem);
      if (hasLabels && row.label === undefined) throw new InputError("it has no label");
      const { text, pair } = row;
      const kept = hasLabels && { label: row.label };
      const report = (progress: Progress): void => onProgress({ ...progress, rows: { done, total: rows.length } });
      const result = await decide({ ...single, ...tables, text, pair, ...kept }, report, timeout);
      const { verdict, reason, label, margin, seconds, backend, device, fallback } = result;
      const own =
        result.kind === "edits"
          ? { variants: result.variants, witness: result.witness?.text }
          : { radius: result.radius };
      ran = { backend, device, fallback };
      isEmptyClaim &&= result.kind === "edits" && hasNoVariants(result);
      return { line, text, verdict, reason, label, margin, ...own, seconds };
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      return { line, text: "text" in row ? row.text : undefined, error: error.message };
    }
  };
  // A row that is decided has lost nothing by sharing time and memory. A search could have, and edits have batches already.
  let isSharing = width > 1 && single.kind === "robustness" && single.eps !== undefined;
  try {
    for (const [turn, group] of (await groupsOf(model, rows, width, signal)).entries()) {
      // A row that cannot be run waits for nothing, and a long run of them would keep a signal from arriving.
      if (isPausePoint(turn)) await setImmediate();
      signal?.throwIfAborted();
      const shared = isSharing ? await together(group.map((i) => run(rows[i], SHARED_SECONDS))) : [];
      // The first rows pay for compiling.
      isSharing &&= turn === 0 || shared.every(({ reason }) => reason !== "timeout");
      for (const [place, i] of group.entries()) {
        results[i] = shared[place] && shared[place].verdict !== "unknown" ? shared[place] : await run(rows[i]);
        done++;
      }
    }
  } catch (error) {
    if (signal?.aborted) onAbort(summary());
    throw error;
  }
  if (results.every(({ error }) => error))
    throw new InputError(`no row could be run; line ${results[0].line}: ${results[0].error}`);
  if (isEmptyClaim) throw new InputError(NO_VARIANTS);
  return summary();
}
