// One network around one input, with the programs that evaluate, attack and bound it.

import { gradient } from "../../kernels/gradient.js";
import type { Plan } from "../../kernels/plan.js";
import type { RunOptions } from "../../kernels/program.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import type { Contract, Method } from "../domains/index.js";
import { constants } from "../domains/interval.js";
import type { Region, Slab, Tabulate } from "../domains/region.js";
import { InputError } from "../errors.js";
import { evaluate } from "../graph/evaluate.js";
import { attentionsOf, type Node } from "../graph/ir.js";
import type { Feed } from "../graph/lower.js";
import { mainValues } from "../graph/lower.js";
import { HIGHEST_LEVEL } from "../model/image.js";
import type { Model } from "../model/model.js";
import { embed, type Network, networkOf, type View } from "../model/network.js";
import type { Neighbourhood } from "../search/balls.js";
import type { Job } from "../search/job.js";
import { longestAxis } from "../search/slabs.js";
import type { Claim } from "./claims/claim.js";
import { type Contracts, sensitivities } from "./heads.js";
import type { Subject } from "./subject.js";

/** What to bound. */
export type Target = Pick<Claim, "key" | "margins">;

/** What to bound, and how. `room` is the most values in a temporary. */
export interface Approach {
  readonly method: Method;
  readonly room: number;
  readonly target: Target;
  readonly slab?: Slab<Float64Array>;
}

export interface Box {
  readonly lower: Float64Array;
  readonly upper: Float64Array;
  /** Empty for a domain that makes none. */
  readonly contracts: Contracts;
  /** Empty unless it is of the backward domain, and the margins are a node's elements. */
  readonly tape: readonly Parts[];
  /** How long it ran, once it was compiled. */
  readonly seconds: number;
}

/** By name, the inputs of a plan that depend on the positions. */
type Tables = { readonly tables: Map<string, Tabulate> };

type Parts = Record<string, Float64Array>;

export const NOT_FINITE = {
  reason: "numeric",
  detail: "the model's output is not finite on the unperturbed input",
} as const;

export const allFinite = (parts: readonly Float64Array[]): boolean =>
  parts.every((part) => part.every(Number.isFinite));

/** A plan's outputs have flat names. Part `name` of item i in the list `list` is "list i name". */
const flatten = (list: string, items: readonly object[]): [string, Tensor][] =>
  items.flatMap((item, i) =>
    Object.entries(item).map(([name, tensor]): [string, Tensor] => [`${list} ${i} ${name}`, tensor]),
  );

function unflatten(list: string, outputs: Parts): Parts[] {
  const items: Parts[] = [];
  for (const [key, values] of Object.entries(outputs)) {
    const [own, i, name] = key.split(" ");
    if (own === list) items[Number(i)] = { ...items[Number(i)], [name]: values };
  }
  return items;
}

function centreOf(network: Network, feed: Feed): Float64Array {
  const given = mainValues(feed);
  const centre = network.table ? embed(network, given) : Float64Array.from(given);
  if (!centre.every(Number.isFinite)) throw new InputError("a word embedding of the input is infinite");
  return centre;
}

export class Instance {
  constructor(
    readonly job: Job,
    readonly network: Network,
    readonly around: Neighbourhood,
  ) {}

  static async of(model: Model, { feed, positions, norm }: Subject, view: View, job: Job): Promise<Instance> {
    const network = await networkOf(model, feed, view, job.options.signal);
    const limits = feed.pixels && ([0, HIGHEST_LEVEL] as const);
    return new Instance(job, network, {
      centre: centreOf(network, feed),
      width: network.input.width,
      positions,
      norm,
      limits,
    });
  }

  private plan<Output extends string, Notes = unknown>(
    name: string,
    trace: (x: Tensor) => Task<Record<Output, Tensor>>,
    notes?: Notes,
  ): Promise<Plan<Output> & Notes> {
    const { key, input } = this.network;
    return this.job.plan(`${key} ${name}`, () => trace(Tensor.input("x", [input.rows, input.width])), notes);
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

  /** How much the sum of the values under `weights` depends on each head's output, by layer. */
  async sensitivities(weights: Float64Array): Promise<Parts> {
    const { root } = this.network;
    const plan = await this.plan("heads", (x) =>
      sensitivities(root, x, Tensor.input("weights", [root.rows, root.width])),
    );
    return this.job.run(plan, { x: this.around.centre, weights });
  }

  /** The direction in the balls that moves the results of the non-linear operations most. */
  async longestAxis(): Promise<Float64Array> {
    const [{ root }, { centre }] = [this.network, this.around];
    const plan = await this.plan("strain", function* (x) {
      const [resting, squares] = [new Map<Node, Tensor>(), [x.mul(0).sum(0, 1)]];
      yield* evaluate(root, Tensor.input("centre", x.shape), (node, value) => {
        if (node.varies && ["norm", "attention", "activation", "max"].includes(node.op)) resting.set(node, value);
        return value;
      });
      yield* evaluate(root, x, (node, value) => {
        const rest = resting.get(node);
        if (rest) squares.push(value.sub(rest).apply("square").sum(0, 1));
        return value;
      });
      return {
        strain: gradient(
          squares.reduce((a, b) => a.add(b)),
          x,
        ),
      };
    });
    return longestAxis(this.around, async (x) => (await this.job.run(plan, { x, centre })).strain);
  }

  /** The radius and the positions are inputs, so one plan serves a whole search, and every word of a text. */
  private boundPlan({ method, room, target, slab }: Approach, isBox: boolean): Promise<Plan & Tables> {
    const { positions, norm } = this.around;
    const network = this.network.root;
    const tables: Tables["tables"] = new Map();
    const asInput: Region["asInput"] = (shape, tabulate) => {
      const name = `table ${tables.size}`;
      tables.set(name, tabulate);
      return Tensor.input(name, shape);
    };
    const trace = function* (centre: Tensor): Task<Record<string, Tensor>> {
      const layers: Node[] = attentionsOf(network);
      const [{ root, readouts }, constant] = [target.margins(), constants()];
      const [radius, axis] = [Tensor.input("radius", isBox ? centre.shape : []), Tensor.input("axis", centre.shape)];
      const [middle, half] = ["middle", "half"].map((name) => Tensor.input(name, []));
      const region = { centre, radius, positions, asInput, norm, slab: slab && { axis, middle, half } };
      const contracts: Contract[] = [];
      const set = yield* method.bound(root, region, {
        room,
        onContract: (layer, contract) => {
          contracts[layers.indexOf(layer)] = contract;
        },
      });
      const boxes = readouts?.map(({ row, weight, bias }) =>
        set.read(row, constant(weight)).add(bias ? constant(bias) : 0),
      ) ?? [set.box()];
      const ends = boxes.map((box) => ({ lower: box.lower(), upper: box.upper() }));
      return Object.fromEntries([
        ...flatten("box", ends),
        ...flatten("layer", contracts),
        ...flatten("tape", (!readouts && set.tape) || []),
      ]);
    };
    const name = `${method.name} ${room} ${isBox} ${!slab} ${norm} ${positions.length} ${target.key}`;
    return this.plan(name, trace, { tables });
  }

  /** Under ℓ∞, `radius` may have one for each element of the input. */
  async bound(approach: Approach, radius: number | Float64Array, options: RunOptions): Promise<Box> {
    const inputs = { x: this.around.centre, radius: typeof radius === "number" ? Float64Array.of(radius) : radius };
    const plan = await this.boundPlan(approach, typeof radius !== "number");
    const tables = Object.fromEntries([...plan.tables].map(([name, own]) => [name, own(this.around.positions)]));
    let start = performance.now();
    const onStart = (): void => {
      start = performance.now();
    };
    const outputs = await this.job.run(plan, { ...inputs, ...tables, ...approach.slab }, { ...options, onStart });
    const seconds = (performance.now() - start) / 1000;
    const [lower, upper] = ["lower", "upper"].map((end) =>
      Float64Array.from(unflatten("box", outputs).flatMap((box) => [...box[end]])),
    );
    return {
      lower,
      upper,
      contracts: unflatten("layer", outputs) as Contracts,
      tape: unflatten("tape", outputs),
      seconds,
    };
  }
}
