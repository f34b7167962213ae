// A model as a classifier: a graph for its logits, and one for a class's lead over the others.

import { range } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import type { Builder } from "../graph/builder.js";
import { apply, sameCurve } from "../graph/curve.js";
import { tabulate } from "../graph/host.js";
import type { Node } from "../graph/ir.js";
import { type Feed, type Lowered, lower } from "../graph/lower.js";
import { optimise } from "../graph/optimise.js";
import type { Model } from "./model.js";

/** What the model's output is, as a function of the logits. */
export type Head = "logits" | "softmax" | "log-softmax";

export interface Classifier extends Omit<Lowered, "output" | "outputShape"> {
  /** One row. */
  readonly logits: Node;
  readonly head: Head;
}

/** The margins take a matrix of classes × classes. */
const MOST_CLASSES = 10_000;

/** A last softmax keeps the order of the classes, so bounding it would only lose. */
function splitHead(output: Node): { logits: Node; head: Head } {
  if (output.op === "softmax") return { logits: output.args.x, head: "softmax" };
  const isLog = output.op === "activation" && output.curve !== "relu" && sameCurve(output.curve, apply("log"));
  return isLog && output.args.x.op === "softmax"
    ? { logits: output.args.x.args.x, head: "log-softmax" }
    : { logits: output, head: "logits" };
}

/** The output is the one named `logits`, or else the first. */
export function* lowerClassifier({ files: { onnx, config } }: Model, feed: Feed): Task<Classifier> {
  const { name } = onnx.outputs.find((port) => port.name === "logits") ?? onnx.outputs[0];
  const { output, outputShape, ...rest } = yield* lower(onnx, feed, name);
  if (output.rows !== 1 || output.width < 2 || output.width > MOST_CLASSES) {
    throw new InputError(
      `output "${name}" has shape [${outputShape}], but robustness needs one row of 2 to ${MOST_CLASSES} class scores`,
    );
  }
  if (config.problem_type === "multi_label_classification")
    throw new InputError("the model is multi-label, and robustness covers one predicted class");
  const { logits, head } = splitHead(output);
  const optimised = yield* optimise(logits, rest.builder);
  if (!optimised.varies) throw new InputError(`output "${name}" does not depend on the input`);
  return { ...rest, logits: optimised, head };
}

/** x · weight, with the weight taken into the last layer, whose remainder is then merged for these columns alone. */
function absorb(builder: Builder, x: Node, weight: Node): Node {
  if (x.op === "add" && !x.args.b.varies && x.args.b.width === x.width) {
    return builder.add(absorb(builder, x.args.a, weight), builder.linear(x.args.b, weight));
  }
  if (x.op !== "activation" || !x.args.down) return builder.linear(x, weight);
  return builder.make({ ...x, args: { ...x.args, down: builder.linear(x.args.down, weight) } }, x.rows, weight.width);
}

/** The logit of `label` less each other logit, in order. */
export function marginsOf({ builder, logits }: Classifier, label: number): Node {
  const rivals = range(logits.width).filter((other) => other !== label);
  const entry = (i: number): number => {
    const row = Math.floor(i / rivals.length);
    return Number(row === label) - Number(row === rivals[i % rivals.length]);
  };
  return absorb(builder, logits, builder.constant(tabulate([logits.width, rivals.length], entry)));
}

/** The classes, from the highest score down. */
export const ranked = (scores: ArrayLike<number>): number[] =>
  range(scores.length).sort((a, b) => scores[b] - scores[a]);

/** How far `label` is ahead of the best other class. */
export function leadIn(scores: ArrayLike<number>, label: number): number {
  return scores[label] - Math.max(...Array.from(scores).filter((_, other) => other !== label));
}

/** A number is an index. A string is a name, in any letter case, or else an index written out. */
export function labelIndex(label: number | string, names: Readonly<Record<number, string>>, classes: number): number {
  const text = typeof label === "string" ? label.trim().toLowerCase() : undefined;
  const isNamed = (i: number): boolean => i in names && `${names[i]}`.toLowerCase() === text;
  const matches = range(classes).filter((i) => i === label || `${i}` === text || isNamed(i));
  if (matches.length === 1) return matches[0];
  const problem =
    matches.length > 1 ? `could mean class ${matches.join(" or ")}` : `is not one of the model's ${classes} classes`;
  throw new InputError(
    `label ${JSON.stringify(label)} ${problem}; their names are ${JSON.stringify(Object.values(names).slice(0, 20))}`,
  );
}

export function scoresOf(head: Head, logits: Float64Array): number[] {
  const top = Math.max(...logits);
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit - top), 0);
  const logarithms = [...logits].map((logit) => logit - top - Math.log(total));
  return head === "logits" ? [...logits] : head === "softmax" ? logarithms.map(Math.exp) : logarithms;
}

/** A lower bound on the lead in the model's own output, from lower bounds mⱼ on the lead in logits. */
export function leadOf(head: Head, margins: Float64Array): number {
  const least = Math.min(...margins);
  if (head !== "softmax") return least;
  // p − pⱼ = p·(1 − exp(−mⱼ)), and p = 1/(1 + Σ exp(−mⱼ)). Where mⱼ < 0, it is pⱼ·(exp(mⱼ) − 1) ≥ exp(mⱼ) − 1.
  const lead =
    least > 0 ? -Math.expm1(-least) / margins.reduce((sum, margin) => sum + Math.exp(-margin), 1) : Math.expm1(least);
  return lead - Math.abs(lead) * (margins.length + 64) * Number.EPSILON;
}
