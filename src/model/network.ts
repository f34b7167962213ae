// A model's graph from its input to one tensor, fused and sliced, for one shape of input.

import { range, type Shape } from "../../kernels/shape.js";
import { finishWithPauses, type Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import { apply, sameCurve } from "../graph/curve.js";
import { valuesOf } from "../graph/host.js";
import type { Node } from "../graph/ir.js";
import { type Feed, type Lowered, lower, mainValues } from "../graph/lower.js";
import { optimise } from "../graph/optimise.js";
import { Trace } from "../graph/trace.js";
import type { Host } from "../onnx/model.js";
import { Recent } from "../search/recent.js";
import type { Model } from "./model.js";

/** Which values are wanted. */
export interface View {
  /** The default is the output named `logits`, or else the first. */
  readonly tensor?: string;
  /** The default is all rows. */
  readonly rows?: readonly number[];
  /** Whether only the order within a row matters. A last softmax keeps it, so bounding that would only lose. */
  readonly isOrdinal?: boolean;
  /** Whether the network keeps its `trace`. */
  readonly isTraced?: boolean;
}

/** A last operation that keeps the order within each row. */
export type Ending = "softmax" | "log-softmax";

export interface Network extends Omit<Lowered, "output"> {
  /** Determines the graph. */
  readonly key: string;
  readonly name: string;
  readonly root: Node;
  /** The shape of the whole tensor. */
  readonly outputShape: Shape;
  /** Set if the tensor is this function of `root`, and not `root` itself. */
  readonly ending?: Ending;
  readonly trace?: Trace;
}

/** Batched evaluation takes one for each length of text. */
const MOST_NETWORKS = 64;

export function splitEnding(output: Node): { logits: Node; ending?: Ending } {
  if (output.op === "softmax") return { logits: output.args.x, ending: "softmax" };
  const isLog = output.op === "activation" && output.curve !== "relu" && sameCurve(output.curve, apply("log"));
  const inner = isLog && !output.args.up && !output.args.down ? output.args.x : undefined;
  return inner?.op === "softmax" ? { logits: inner.args.x, ending: "log-softmax" } : { logits: output };
}

function* lowerNetwork({ files: { onnx } }: Model, feed: Feed, view: View): Task<Omit<Network, "key">> {
  const name = view.tensor ?? (onnx.outputs.find((port) => port.name === "logits") ?? onnx.outputs[0]).name;
  const trace = view.isTraced ? new Trace() : undefined;
  const { output, ...lowered } = yield* lower(onnx, feed, name, trace);
  const { rows = range(output.rows), isOrdinal } = view;
  if (rows.some((row) => row >= output.rows))
    throw new InputError(`"${name}" has shape [${lowered.outputShape}], and not a row for each token`);
  const { logits, ending } = isOrdinal ? splitEnding(output) : { logits: output, ending: undefined };
  const root = yield* optimise(lowered.builder.select(logits, rows), lowered.builder);
  if (!root.varies) throw new InputError(`"${name}" does not depend on the perturbed input`);
  return { ...lowered, name, root, ending, trace };
}

const networks = new WeakMap<Model, Recent<string, Omit<Network, "key">>>();

export async function networkOf(model: Model, feed: Feed, view: View = {}, signal?: AbortSignal): Promise<Network> {
  const recent = networks.get(model) ?? new Recent(MOST_NETWORKS);
  networks.set(model, recent);
  let fresh: Promise<Omit<Network, "key">> | undefined;
  const make = (): Promise<Omit<Network, "key">> => {
    fresh ??= finishWithPauses(lowerNetwork(model, feed, view), signal);
    return fresh;
  };
  // Most graphs see the ids only through their embeddings, and so serve every text of the same length.
  const inputs = [...feed.values].map(([name, host]) => `${host.shape}:${name === feed.main ? "" : valuesOf(host)}`);
  const shapeKey = JSON.stringify([view, feed.main, inputs, feed.pixels]);
  const shared = await recent.obtain(shapeKey, make, signal);
  if (!shared.reading) return { ...shared, key: shapeKey };
  const ids = mainValues(feed);
  const marked = shapeKey + patternOf(shared, ids);
  const own = await recent.obtain(marked, make, signal);
  // Other marks may have led to a branch that reads more.
  if (`${own.reading}` === `${shared.reading}`) return { ...own, key: marked };
  const key = `${marked} ${ids}`;
  return { ...(await recent.obtain(key, make, signal)), reading: "all", key };
}

/** Texts of one shape share a graph if this is the same for them. */
export function patternOf({ reading }: Pick<Network, "reading">, ids: ArrayLike<number>): string {
  return reading ? `${Array.from(ids, (id) => (reading === "all" ? id : reading.indexOf(id)))}` : "";
}

export function expectInVocabulary({ table }: Network, id: number): number {
  const [count] = (table as Host).shape;
  if (id >= count) throw new InputError(`token id ${id} is outside the model's vocabulary of ${count}`);
  return id;
}

/** The word embeddings of these ids, end to end. */
export function embed(network: Network, ids: ArrayLike<number>): Float64Array {
  const {
    data,
    offset,
    shape: [, width],
    stride: [down, across],
  } = network.table as Host;
  const rows = new Float64Array(ids.length * width);
  for (let at = 0; at < ids.length; at++) {
    const start = offset + expectInVocabulary(network, ids[at]) * down;
    if (across === 1) rows.set(data.subarray(start, start + width), at * width);
    else for (let i = 0; i < width; i++) rows[at * width + i] = data[start + i * across];
  }
  return rows;
}
