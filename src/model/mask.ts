// Finds out how a mask input hides a token. Frameworks disagree, and a wrong guess would certify another input.

import { openBackend } from "../../kernels/backends.js";
import { gradient } from "../../kernels/gradient.js";
import { compile } from "../../kernels/plan.js";
import { Program } from "../../kernels/program.js";
import { finishWithPauses } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { InputError } from "../errors.js";
import { evaluate } from "../graph/evaluate.js";
import { nodesOf } from "../graph/ir.js";
import type { Feed } from "../graph/lower.js";
import { allNodes, type Host, isFloat, type Port } from "../onnx/model.js";
import { lengthOf, rowOf } from "../search/balls.js";
import { normal } from "../search/random.js";
import { type Convention, feedOf, type Sequence, trialSequence } from "./feed.js";
import type { Model } from "./model.js";
import { networkOf } from "./network.js";

const KEEP_ONES: Convention = [1, 0];
const HIDE_ONES: Convention = [0, 1];
const ADDITIVE: Convention = [0, Number.NEGATIVE_INFINITY];

/** A hidden token's influence is below this share of the others'. */
const NO_INFLUENCE = 1e-12;

/** Whether `position` has no influence on the last token of the first attention layer, or else on the output. */
async function hides(model: Model, feed: Feed, position: number): Promise<boolean> {
  const { root, input } = await networkOf(model, feed);
  const probed = nodesOf(root).find(({ op, varies }) => varies && (op === "attention" || op === "softmax")) ?? root;
  const [x, random] = [Tensor.input("x", [input.rows, input.width]), normal(0)];
  const noise = (length: number): Float64Array => Float64Array.from({ length }, () => 0.1 * random());
  const last = (await finishWithPauses(evaluate(probed, x))).rows([probed.rows - 1]);
  const plan = await finishWithPauses(compile({ slope: gradient(last.mul(Tensor.data(noise(probed.width))), x) }));
  const program = new Program(plan, openBackend("cpu"));
  const { slope } = await program.run({ x: noise(input.rows * input.width) }).finally(() => program.dispose());
  return lengthOf(rowOf(slope, position, input.width), "inf") < NO_INFLUENCE * lengthOf(slope, "inf");
}

async function conventionOf(model: Model, port: Port): Promise<Convention> {
  const isRead = allNodes(model.files.onnx).some(({ inputs }) => inputs.includes(port.name));
  if (!isRead || (port.name === "attention_mask" && port.type === "int")) return KEEP_ONES;
  const trial = trialSequence(model);
  const position = Math.max(0, trial.hidden.length - 2);
  const sequence = { ...trial, hidden: trial.hidden.map((_, at) => at === position) };
  let failure: InputError | undefined;
  for (const convention of isFloat(port.type) ? [KEEP_ONES, HIDE_ONES, ADDITIVE] : [KEEP_ONES, HIDE_ONES]) {
    try {
      if (await hides(model, feedOf(model, sequence, new Map(), new Map([[port, convention]])), position))
        return convention;
    } catch (error) {
      // The wrong convention can hide every key.
      if (!(error instanceof InputError)) throw error;
      failure ??= error;
    }
  }
  const cause = failure ? ` (a trial failed: ${failure.message})` : "";
  throw new InputError(
    `it is not clear how the model's input "${port.name}" hides a token${cause}; give its value with feed`,
  );
}

const conventions = new WeakMap<Port, Convention>();

/** A value for every input: those `given`, and defaults for the rest. */
export async function completeFeed(
  model: Model,
  sequence: Sequence,
  given: ReadonlyMap<string, Host> = new Map(),
): Promise<Feed> {
  const masks = new Map<Port, Convention>();
  for (const [port, role] of model.roles) {
    if (role !== "mask" || given.has(port.name)) continue;
    masks.set(port, conventions.get(port) ?? (await conventionOf(model, port)));
    conventions.set(port, masks.get(port) as Convention);
  }
  return feedOf(model, sequence, given, masks);
}
