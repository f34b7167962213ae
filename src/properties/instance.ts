// One classifier around one input, with the programs that evaluate, attack and bound it.

import { gradient } from "../../kernels/gradient.js";
import type { Plan } from "../../kernels/plan.js";
import { finishWithPauses, type Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import type { Method } from "../domains/index.js";
import { InputError } from "../errors.js";
import { evaluate } from "../graph/evaluate.js";
import { slice, valuesOf } from "../graph/host.js";
import type { Feed } from "../graph/lower.js";
import { type Classifier, lowerClassifier, marginsOf } from "../model/classifier.js";
import type { Model } from "../model/model.js";
import type { Host } from "../onnx/model.js";
import type { Neighbourhood } from "../search/balls.js";
import { type Job, Recent } from "../search/job.js";
import type { Subject } from "./subject.js";

const MOST_GRAPHS = 8;

/** A model's graphs, by the inputs that they were lowered for. */
const graphs = new WeakMap<Model, Recent<string, Classifier>>();

async function classifierFor(
  model: Model,
  feed: Feed,
  signal: AbortSignal,
): Promise<{ classifier: Classifier; key: string }> {
  const recent = graphs.get(model) ?? new Recent<string, Classifier>(MOST_GRAPHS);
  graphs.set(model, recent);
  let fresh: Promise<Classifier> | undefined;
  const make = (): Promise<Classifier> => {
    fresh ??= finishWithPauses(lowerClassifier(model, feed), signal);
    return fresh;
  };
  // Most graphs see the ids only through their embeddings, and so serve every text of the same length.
  const shapeKey = JSON.stringify(
    [...feed.values].map(([name, host]) => [host.shape, name === feed.main ? [] : [...valuesOf(host)]]),
  );
  const classifier = await recent.obtain(shapeKey, make);
  if (!classifier.readsIds) return { classifier, key: shapeKey };
  const key = `${shapeKey}${valuesOf(feed.values.get(feed.main) as Host)}`;
  return { classifier: await recent.obtain(key, make), key };
}

function centreOf({ table }: Classifier, { values, main }: Feed): Float64Array {
  const given = valuesOf(values.get(main) as Host);
  if (!table) return Float64Array.from(given);
  const [count, width] = table.shape;
  const centre = new Float64Array(given.length * width);
  for (const [at, id] of given.entries()) {
    if (id >= count) throw new InputError(`token id ${id} is outside the model's vocabulary of ${count}`);
    centre.set(valuesOf(slice(table, 0, id, 1)), at * width);
  }
  if (!centre.every(Number.isFinite)) throw new InputError("a word embedding of the input is infinite");
  return centre;
}

export class Instance {
  readonly around: Neighbourhood;

  private constructor(
    readonly job: Job,
    readonly classifier: Classifier,
    private readonly key: string,
    { feed, positions, norm }: Subject,
  ) {
    this.around = { centre: centreOf(classifier, feed), width: classifier.input.width, positions, norm };
  }

  static async of(model: Model, subject: Subject, job: Job): Promise<Instance> {
    const { classifier, key } = await classifierFor(model, subject.feed, job.options.signal);
    return new Instance(job, classifier, key, subject);
  }

  private plan<Output extends string>(
    name: string,
    trace: (x: Tensor) => Task<Record<Output, Tensor>>,
  ): Promise<Plan<Output>> {
    const { rows, width } = this.classifier.input;
    return this.job.plan(`${this.key} ${name}`, () => trace(Tensor.input("x", [rows, width])));
  }

  async logits(x: Float64Array): Promise<Float64Array> {
    const { logits } = this.classifier;
    const plan = await this.plan("logits", function* (input) {
      return { logits: yield* evaluate(logits, input) };
    });
    return (await this.job.run(plan, { x })).logits;
  }

  /** The logits at x, and the gradient of their sum under `weights`. */
  async slope(x: Float64Array, weights: Float64Array): Promise<{ logits: Float64Array; gradient: Float64Array }> {
    const root = this.classifier.logits;
    const plan = await this.plan("gradient", function* (input) {
      const logits = yield* evaluate(root, input);
      return { logits, gradient: gradient(logits.mul(Tensor.input("weights", logits.shape)), input) };
    });
    return this.job.run(plan, { x, weights });
  }

  /** The radius is an input, so one plan serves a whole search. */
  boundPlan(method: Method, label: number): Promise<Plan<"lower">> {
    const { classifier } = this;
    const { positions, norm } = this.around;
    return this.plan(`${method.name} ${label} ${norm} ${positions}`, function* (centre) {
      const box = yield* method.bound(marginsOf(classifier, label), {
        centre,
        radius: Tensor.input("radius", []),
        positions,
        norm,
      });
      return { lower: box.lower() };
    });
  }

  /** Lower bounds on the lead of `label` over each other class, in logits. */
  async margins(
    method: Method,
    label: number,
    radius: number,
    onProgress?: (fraction: number) => void,
  ): Promise<Float64Array> {
    const inputs = { x: this.around.centre, radius: Float64Array.of(radius) };
    return (await this.job.run(await this.boundPlan(method, label), inputs, onProgress)).lower;
  }
}
