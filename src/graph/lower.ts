// Lowers an ONNX model, for inputs of known shape, to the graph that the domains walk.

import { type Shape, sameShape, sizeOf } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import type { Values } from "../../kernels/tensor.js";
import { InputError, messageOf } from "../errors.js";
import { allNodes, type Graph, type Host, isFloat, type OnnxModel, type OnnxNode } from "../onnx/model.js";
import { FORMATS } from "../onnx/tensors.js";
import { Builder } from "./builder.js";
import { valuesOf } from "./host.js";
import type { Node } from "./ir.js";
import { OPERATORS } from "./ops/index.js";
import { Call, type Operator } from "./ops/operator.js";
import { type Normalisation, normalised } from "./pixels.js";
import type { Trace } from "./trace.js";
import { known, matrixShape, nodeOf, numbersOf, reshaped, symbolic, type Value } from "./value.js";

/** A value for each of a model's inputs. */
export interface Feed {
  readonly values: ReadonlyMap<string, Host>;
  /** The input that is perturbed. If it holds token ids, their word embeddings are. */
  readonly main: string;
  /** Set if the main input holds an image's pixel levels. It is then one row, and is normalised on its way in. */
  readonly pixels?: Normalisation;
}

export const mainValues = ({ values, main }: Feed): Values => valuesOf(values.get(main) as Host);

export interface Lowered {
  readonly builder: Builder;
  readonly input: Node;
  readonly output: Node;
  readonly outputShape: Shape;
  /** The word embeddings, for a model that takes token ids. */
  readonly table?: Host;
  /** The tensor that looking them up gives, if that is done once. */
  readonly embeddings?: string;
  /** Set if the graph reads the token ids themselves: all of them, or only where they equal one of these, such as padding. */
  readonly reading?: "all" | readonly number[];
}

/** These pass their first input's values on unread. */
const PASSING = new Set(["Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"]);

const picksRows = ({ op, attributes }: OnnxNode): boolean => op === "Gather" && !attributes.get("axis");

/** The nodes that pick rows of a table by the input `name`, as it is given. */
export function directLookups(model: OnnxModel, name: string): OnnxNode[] {
  const [nodes, aliases] = [allNodes(model), new Set([name])];
  for (const { op, inputs, outputs } of nodes) if (PASSING.has(op) && aliases.has(inputs[0])) aliases.add(outputs[0]);
  return nodes.filter((node) => picksRows(node) && aliases.has(node.inputs[1]));
}

/** `trace` is filled in, if it is given. */
export function* lower(model: OnnxModel, feed: Feed, outputName: string, trace?: Trace): Task<Lowered> {
  const builder = new Builder();
  const values = new Map<string, Value>();
  const store = (weights: Graph["weights"]): void => {
    for (const [name, weight] of weights) values.set(name, known(weight.values, weight.type));
  };
  store(model.weights);
  for (const { name, type = "float" } of model.inputs) values.set(name, known(feed.values.get(name) as Host, type));
  const read = (name: string): Value => {
    const value = values.get(name);
    if (!value) throw new InputError(`no supported operator has produced "${name}"`);
    return value;
  };

  for (const { name } of model.inputs) trace?.feed(name, read(name));
  const main = read(feed.main);
  let input: Node | undefined;
  let table: Host | undefined;
  const lookups: string[] = [];
  let readsIds = false;
  const marks = new Set<number>();
  const fromIds = new Set<string>();
  if (isFloat(main.type)) {
    const shape = feed.pixels ? [sizeOf(main.shape)] : main.shape;
    input = builder.input(...matrixShape(shape));
    const x = reshaped(symbolic(input, shape, main.type), main.shape);
    values.set(feed.main, feed.pixels ? normalised({ builder }, x, feed.pixels) : x);
  } else fromIds.add(feed.main);

  const direct = directLookups(model, feed.main);
  /** Some exporters first wrap negative ids around, which leaves ours as they are. */
  const isLookup = (node: OnnxNode, [words, indices]: readonly Value[]): boolean =>
    (direct.length > 0 ? direct.includes(node) : picksRows(node)) &&
    isFloat(words.type) &&
    words.shape.length === 2 &&
    sameShape(numbersOf(indices), numbersOf(main));
  /** Stored tensors that the ids index in some other way. */
  const otherTables = new Map<unknown, OnnxNode>();

  const run = (node: OnnxNode): Value[] => {
    const inputs = node.inputs.map((name) => (name ? read(name) : undefined)) as Value[];
    const uses = node.inputs.map((name) => fromIds.has(name));
    if (uses[1] && isLookup(node, inputs)) {
      const [words, ids] = inputs;
      if (words.symbol) throw new InputError("the word embeddings are computed, and only a stored table is supported");
      if (table && table !== words.host)
        throw new InputError("the token ids index two tables, so it is unclear which to perturb");
      table = words.host;
      lookups.push(node.outputs[0]);
      const shape = [...ids.shape, words.shape[1]];
      input = builder.input(...matrixShape(shape));
      const embeddings = [symbolic(input, shape, words.type)];
      trace?.record(node, [], embeddings);
      return embeddings;
    }
    if (uses[1] && inputs[0].host) otherTables.set(inputs[0].host.data, node);
    const isMark = node.op === "Equal" && uses[0] && !uses[1] && sizeOf(inputs[1].shape) === 1;
    if (isMark) marks.add(numbersOf(inputs[1])[0]);
    else if (uses.includes(true) && node.op !== "Shape") {
      for (const name of node.outputs) fromIds.add(name);
      const isNarrowed = node.op === "Cast" && FORMATS[node.attributes.get("to") as number]?.type !== "int";
      readsIds ||= !PASSING.has(node.op) || isNarrowed || uses.lastIndexOf(true) > 0;
    }
    const results = [
      (OPERATORS.get(node.op) as Operator).lower(
        new Call(builder, node, model.opset, (graph) => enter(graph, node)),
        ...inputs,
      ),
    ].flat();
    trace?.record(node, inputs, results);
    return results;
  };

  const step = (node: OnnxNode): void => {
    try {
      for (const [i, result] of run(node).entries()) values.set(node.outputs[i], result);
    } catch (cause) {
      // Shapes that do not fit raise RangeError, and a missing operand TypeError: both are the model's doing.
      throw new InputError(`${node.label}: ${messageOf(cause)}`, { cause });
    }
  };

  /** A subgraph's own names end with it. */
  const enter = ({ weights, nodes, outputs }: Graph, owner: OnnxNode): Value[] => {
    const own = [...weights.keys(), ...nodes.flatMap((node) => node.outputs)].filter(Boolean);
    const taken = own.find((name) => values.has(name));
    if (taken) throw new InputError(`its subgraph defines "${taken}" a second time`);
    store(weights);
    for (const node of nodes) step(node);
    const results = outputs.map(({ name }) => read(name));
    const derived = owner.outputs.filter((_, i) => fromIds.has(outputs[i]?.name));
    for (const name of own) for (const names of [values, fromIds]) names.delete(name);
    for (const name of derived) fromIds.add(name);
    return results;
  };

  for (const node of model.nodes) {
    step(node);
    yield;
  }
  if (!input) throw new InputError(`no Gather looks up word embeddings by the input "${feed.main}"`);
  const second = table && otherTables.get(table.data);
  if (second)
    throw new InputError(`${second.label}: it reads word embeddings a second time, where they would not be perturbed`);
  const output = values.get(outputName);
  if (!output) throw new InputError(`the model has no tensor named "${outputName}"`);
  if (sizeOf(output.shape) === 0)
    throw new InputError(`"${outputName}" has shape [${output.shape}], and so no elements`);
  const reading = readsIds ? "all" : marks.size > 0 ? [...marks] : undefined;
  return {
    builder,
    input,
    output: nodeOf(builder, output),
    outputShape: output.shape,
    table,
    reading,
    embeddings: lookups.length === 1 ? lookups[0] : undefined,
  };
}
