// What a model holds, and whether it is supported.

import { InputError } from "../errors.js";
import { nodesOf } from "../graph/ir.js";
import { unsupportedIn } from "../graph/ops/index.js";
import { allNodes, type Port } from "../onnx/model.js";
import { expectFields } from "../validate.js";
import { trialSequence } from "./feed.js";
import { completeFeed } from "./mask.js";
import { type LoadOptions, labelsOf, Model, type ModelSource, maxTokensOf, readModel } from "./model.js";
import { networkOf } from "./network.js";
import type { Role } from "./roles.js";

export interface Inspection {
  readonly supported: boolean;
  /** Why it is not. */
  readonly problems: string[];
  /** For a model from the Hugging Face Hub. */
  readonly commit?: string;
  readonly opset: number;
  readonly parameters: number;
  readonly inputs: (Port & { readonly role?: Role })[];
  readonly outputs: readonly Port[];
  /** How often each ONNX operator occurs. */
  readonly operators: Record<string, number>;
  /** How often each operation occurs after fusion. */
  readonly fused?: Record<string, number>;
  readonly hasTokenizer: boolean;
  readonly maxTokens?: number;
  readonly labels: Readonly<Record<number, string>>;
}

function tally(names: readonly string[]): Record<string, number> {
  const counts = new Map<string, number>();
  for (const name of names.toSorted()) counts.set(name, (counts.get(name) ?? 0) + 1);
  return Object.fromEntries(counts);
}

/** Only lowering the graph for some input shows whether each operator is used in a supported way. */
async function fusedOperations(model: Model): Promise<string[]> {
  const feed = await completeFeed(model, trialSequence(model));
  const { root } = await networkOf(model, feed);
  return nodesOf(root).flatMap((node) =>
    !node.varies ? [] : node.op === "activation" && node.args.up && node.args.down ? "mlp" : node.op,
  );
}

export async function inspect(source: ModelSource | Model, options?: LoadOptions): Promise<Inspection> {
  if (source instanceof Model) expectFields(options ?? {}, "the options", ["signal", "onProgress"]);
  const files = source instanceof Model ? source.files : await readModel(source, options);
  const { opset, weights, inputs, outputs } = files.onnx;
  const problems = unsupportedIn(files.onnx);
  let model: Model | undefined;
  let fused: Record<string, number> | undefined;
  try {
    if (problems.length === 0) model = new Model(files);
    fused = model && tally(await fusedOperations(model));
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    problems.push(error.message);
  }
  return {
    supported: problems.length === 0,
    problems,
    ...(files.commit && { commit: files.commit }),
    opset,
    parameters: [...weights.values()].reduce((count, { values }) => count + values.size, 0),
    inputs: inputs.map((port) => ({ ...port, role: model?.roles.get(port) })),
    outputs,
    operators: tally(allNodes(files.onnx).map(({ op }) => op)),
    fused,
    hasTokenizer: files.tokenizerJson !== undefined,
    maxTokens: maxTokensOf(files),
    labels: labelsOf(files),
  };
}
