// One network around one input, with the programs that evaluate, attack and bound it.

import { gradient } from "../../kernels/gradient.js";
import type { Plan } from "../../kernels/plan.js";
import { range } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import type { Method } from "../domains/index.js";
import { constants } from "../domains/interval.js";
import { InputError } from "../errors.js";
import { evaluate } from "../graph/evaluate.js";
import { slice, valuesOf } from "../graph/host.js";
import type { Feed } from "../graph/lower.js";
import type { Model } from "../model/model.js";
import { type Network, networkOf, type View } from "../model/network.js";
import type { Host } from "../onnx/model.js";
import type { Neighbourhood } from "../search/balls.js";
import type { Job } from "../search/job.js";
import type { Claim } from "./claims/claim.js";
import type { Subject } from "./subject.js";

/** What to bound. */
export type Target = Pick<Claim, "key" | "margins">;

export type Box = Record<"lower" | "upper", Float64Array>;

function centreOf({ table }: Network, { values, main }: Feed): Float64Array {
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
    readonly network: Network,
    { feed, positions, norm }: Subject,
  ) {
    this.around = { centre: centreOf(network, feed), width: network.input.width, positions, norm };
  }

  static async of(model: Model, subject: Subject, view: View, job: Job): Promise<Instance> {
    return new Instance(job, await networkOf(model, subject.feed, view, job.options.signal), subject);
  }

  private plan<Output extends string>(
    name: string,
    trace: (x: Tensor) => Task<Record<Output, Tensor>>,
  ): Promise<Plan<Output>> {
    const { key, input } = this.network;
    return this.job.plan(`${key} ${name}`, () => trace(Tensor.input("x", [input.rows, input.width])));
  }

  async values(x: Float64Array): Promise<Float64Array> {
    const { root } = this.network;
    const plan = await this.plan("values", function* (input) {
      return { values: yield* evaluate(root, input) };
    });
    return (await this.job.run(plan, { x })).values;
  }

  /** The values at x, and the gradient of their sum under `weights`. */
  async slope(x: Float64Array, weights: Float64Array): Promise<Record<"values" | "gradient", Float64Array>> {
    const { root } = this.network;
    const plan = await this.plan("gradient", function* (input) {
      const values = yield* evaluate(root, input);
      return { values, gradient: gradient(values.mul(Tensor.input("weights", values.shape)), input) };
    });
    return this.job.run(plan, { x, weights });
  }

  /** The radius is an input, so one plan serves a whole search. Each readout has a pair of outputs. */
  boundPlan(method: Method, target: Target): Promise<Plan> {
    const { positions, norm } = this.around;
    return this.plan(`${method.name} ${norm} ${positions} ${target.key}`, function* (centre) {
      const [{ root, readouts }, constant] = [target.margins(), constants()];
      const set = yield* method.bound(root, { centre, radius: Tensor.input("radius", []), positions, norm });
      const boxes = readouts?.map(({ row, weight, bias }) =>
        set.read(row, constant(weight)).add(bias ? constant(bias) : 0),
      ) ?? [set.box()];
      return Object.fromEntries(
        boxes.flatMap((box, i) => [
          [`lower ${i}`, box.lower()],
          [`upper ${i}`, box.upper()],
        ]),
      );
    });
  }

  async bound(method: Method, target: Target, radius: number, onProgress: (fraction: number) => void): Promise<Box> {
    const plan = await this.boundPlan(method, target);
    const parts = await this.job.run(plan, { x: this.around.centre, radius: Float64Array.of(radius) }, onProgress);
    const joined = (side: string): Float64Array =>
      Float64Array.from(range(plan.outputs.size / 2).flatMap((i) => [...parts[`${side} ${i}`]]));
    return { lower: joined("lower"), upper: joined("upper") };
  }
}
