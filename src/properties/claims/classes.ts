// The claim that each row keeps its highest score: a classifier's class, or a language model's greedy tokens.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { type Builder, indexMap } from "../../graph/builder.js";
import { checkSize } from "../../graph/host.js";
import type { Node } from "../../graph/ir.js";
import type { Network } from "../../model/network.js";
import { rowOf } from "../../search/balls.js";
import type { Kept } from "../types.js";
import { absorb, type Claim, type Margins, readLastLayer, smallest } from "./claim.js";

/** Past this many classes, the margins are read off the last layer's input, and get no ellipsoid of their own. */
const MANY_CLASSES = 256;

export const highest = (scores: Float64Array): number =>
  scores.reduce((best, score, i) => (score > scores[best] ? i : best), 0);

/** A number is an index. A string is a name, in any letter case, or else an index written out. */
export function labelIndex(
  label: number | string,
  nameOf: (label: number) => string | undefined,
  classes: number,
): number {
  const text = typeof label === "string" ? label.trim().toLowerCase() : undefined;
  // A data frame writes a column of whole numbers as 1.0.
  const index = text?.replace(/^(\d+)[.,]0+$/, "$1");
  const matches = range(classes).filter(
    (i) => i === label || index === `${i}` || (text !== undefined && text === nameOf(i)?.toLowerCase()),
  );
  if (matches.length === 1) return matches[0];
  const problem =
    matches.length > 1 ? `could mean class ${matches.join(" or ")}` : `is not one of the model's ${classes} classes`;
  const names = range(Math.min(classes, 20)).flatMap((i) => nameOf(i) ?? []);
  throw new InputError(`label ${JSON.stringify(label)} ${problem}; their names are ${JSON.stringify(names)}`);
}

/** Column `label` less each column. It is left to the device, since a vocabulary makes it large. */
function contrast(builder: Builder, matrix: Node, label: number): Node {
  const { rows, width } = matrix;
  const negated = builder.make({ op: "mul", args: { a: matrix, b: builder.scalar(-1) } }, rows, width);
  return builder.add(negated, builder.select(matrix, range(rows), [label]));
}

function marginsOf({ builder, root }: Network, labels: readonly number[]): Margins {
  const isWide = root.width > MANY_CLASSES || root.rows > 1;
  const read = isWide && readLastLayer(builder, root, (rows, row) => contrast(builder, rows, labels[row]));
  if (read) return read;
  const absorbed = root.rows === 1 && absorb(builder, root, (rows) => contrast(builder, rows, labels[0]));
  if (absorbed) return { root: absorbed };
  const { width } = root;
  checkSize([width, width]);
  const identity = builder.take(
    builder.scalar(1),
    indexMap(width, width, (i, j) => (i === j ? 0 : -1)),
    width,
  );
  return { root, readouts: labels.map((label, row) => ({ row, weight: contrast(builder, identity, label) })) };
}

function logSoftmax(logits: Float64Array): Float64Array {
  const top = logits[highest(logits)];
  const shift = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit - top), 0));
  return logits.map((logit) => logit - top - shift);
}

export const probabilitiesOf = (logits: Float64Array): Float64Array => logSoftmax(logits).map(Math.exp);

/** The model's own output, from the logits. */
export const scoresOf = ({ ending }: Network, logits: Float64Array): number[] => [
  ...(!ending ? logits : ending === "softmax" ? probabilitiesOf(logits) : logSoftmax(logits)),
];

/** A lower bound on the lead in probability, from lower bounds mⱼ on the leads in logits. */
function leadAfterSoftmax(margins: Float64Array): number {
  const least = smallest(margins);
  // p − pⱼ = p·(1 − exp(−mⱼ)), and p = 1/(1 + Σ exp(−mⱼ)). Where mⱼ < 0, it is pⱼ·(exp(mⱼ) − 1) ≥ exp(mⱼ) − 1.
  const lead =
    least > 0 ? -Math.expm1(-least) / margins.reduce((sum, margin) => sum + Math.exp(-margin), 1) : Math.expm1(least);
  return lead - Math.abs(lead) * (margins.length + 64) * Number.EPSILON;
}

/** `labels` has the class to keep in each row. An outcome describes the first row that differs, or else the first. */
export function classClaim(
  network: Network,
  labels: readonly number[],
  nameOf: (label: number) => string | undefined,
  kept: Kept,
): Claim {
  const { rows, width } = network.root;
  const labelOf = (i: number): number => i - (i % width) + labels[Math.floor(i / width)];
  /** A class does not have to lead itself. */
  const rivalsOnly = (margins: Float64Array): Float64Array =>
    margins.map((margin, i) => (i === labelOf(i) ? Number.POSITIVE_INFINITY : margin));
  const lead = network.ending === "softmax" ? leadAfterSoftmax : smallest;
  return {
    key: `classes ${labels}`,
    statement: { kept, label: labels[0], labelName: nameOf(labels[0]) },
    margins: () => marginsOf(network, labels),
    at: (values) => rivalsOnly(values.map((value, i) => values[labelOf(i)] - value)),
    slope: (margin) =>
      new Float64Array(rows * width).map((_, i) => Number(i === labelOf(margin)) - Number(i === margin)),
    least: (lower) => Math.min(...range(rows).map((row) => lead(rowOf(rivalsOnly(lower), row, width)))),
    outcome(values) {
      const step = Math.max(
        0,
        labels.findIndex((label, row) => highest(rowOf(values, row, width)) !== label),
      );
      const logits = rowOf(values, step, width);
      const label = highest(logits);
      return {
        label,
        labelName: nameOf(label),
        scores: scoresOf(network, logits),
        step: kept.kind === "tokens" ? step : undefined,
      };
    },
  };
}
