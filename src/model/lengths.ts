// One causal graph stands for texts of several lengths only if nothing in it changes with the length, as scaled RoPE can.

import { range } from "../../kernels/shape.js";
import { finishWithPauses } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { evaluate } from "../graph/evaluate.js";
import type { Node } from "../graph/ir.js";
import { type Feed, mainValues } from "../graph/lower.js";
import { startsAlike, type Traced } from "../graph/replay.js";
import { sliceRows } from "../graph/slice.js";
import type { Trace } from "../graph/trace.js";
import { lengthOf } from "../search/balls.js";
import type { Job } from "../search/job.js";
import { normal } from "../search/random.js";
import { type Model, portFor } from "./model.js";
import { embed, type Network, networkOf } from "./network.js";

/** The model's inputs for the prompt and some tokens after it, and the row of the prompt's last token. */
export interface Prompt {
  last(): number;
  followedBy(ids: readonly number[]): Promise<{ readonly feed: Feed }>;
}

/** The tokens that vary are the generated ones, so an encoder's become constants. */
export async function feedAfter(model: Model, prompt: Prompt, ids: readonly number[]): Promise<Feed> {
  const { feed } = await prompt.followedBy(ids);
  return { ...feed, main: portFor(model, "decoder ids")?.name ?? feed.main };
}

/** A real text may hide a difference: with one token repeated, every position has the same values. This one is random. */
export function probeAround(centre: Float64Array): Float64Array {
  const [next, size] = [normal(1), lengthOf(centre, 2) / Math.sqrt(centre.length) || 1];
  return centre.map((value) => value + size * next());
}

/** Whether two evaluations of one step's logits differ by no more than rounding. */
export function agree(some: Float64Array, others: Float64Array, { options }: Job): boolean {
  const tolerance = options.narrowing === "weights" ? 1e-3 : 1e-9;
  return some.every((logit, i) => Math.abs(logit - others[i]) <= tolerance * (1 + Math.abs(logit)));
}

/** What is known of one graph, from all the prompts that have shared it. */
interface Known {
  readonly agreements: Map<number, boolean>;
  /** The shortest text on which it has been run beside that text's own graph, and agreed. */
  shortest?: Traced;
}

/** A check in float32 is looser, so what it finds is kept apart. */
const KNOWN = { float64: new WeakMap<Node, Known>(), float32: new WeakMap<Node, Known>() };

/** The graph for a prompt and all of `ids`, as a stand-in for those with fewer of them. */
export class Lengths {
  private constructor(
    private readonly model: Model,
    private readonly prompt: Prompt,
    private readonly ids: readonly number[],
    private readonly job: Job,
    private readonly tensor: string | undefined,
    private readonly feed: Feed,
    readonly network: Network,
  ) {}

  /** Its network has the rows from `firstRow` on. */
  static async of(
    model: Model,
    prompt: Prompt,
    ids: readonly number[],
    job: Job,
    { firstRow = 0, tensor }: { firstRow?: number; tensor?: string } = {},
  ): Promise<Lengths> {
    const feed = await feedAfter(model, prompt, ids);
    const view = {
      tensor,
      rows: range(prompt.last() + 1 + ids.length).slice(firstRow),
      isOrdinal: true,
      isTraced: true,
    };
    return new Lengths(model, prompt, ids, job, tensor, feed, await networkOf(model, feed, view, job.options.signal));
  }

  /** Whether it gives what `short` gives for its last row, which is `missing` rows before this graph's last. */
  private async runsAlike(short: Network, missing: number): Promise<boolean> {
    const [{ job, network: long }, { rows, width }] = [this, short.input];
    const plan = await job.plan(`${long.key} starts as ${short.key}`, function* () {
      const [input, { builder, root }] = [Tensor.input("x", [long.input.rows, width]), long];
      return {
        own: yield* evaluate(short.root, input.view([rows, width], input.strides)),
        first: yield* evaluate(sliceRows(builder.select(root, [root.rows - 1 - missing]), builder), input),
      };
    });
    const x = embed(long, mainValues(this.feed));
    for (const point of [x, probeAround(x)]) {
      const { own, first } = await job.run(plan, { x: point }, { isLast: point !== x });
      if (!agree(own, first, job)) return false;
    }
    return true;
  }

  /** Every constant is compared at every length. The shortest text's own graph shows how extents grow, and is run as a check. */
  private async compare(count: number, state: Known): Promise<boolean> {
    const { model, prompt, ids, job, tensor, network } = this;
    const [feed, length] = [await feedAfter(model, prompt, ids.slice(0, count)), prompt.last() + 1 + count];
    const { signal } = job.options;
    let { shortest } = state;
    if (!shortest || length < shortest.length) {
      const short = await networkOf(
        model,
        feed,
        { tensor, rows: [length - 1], isOrdinal: true, isTraced: true },
        signal,
      );
      if (!(await this.runsAlike(short, ids.length - count))) return false;
      shortest = { trace: short.trace as Trace, length };
      // One token alone has no position to speak of, so it vouches for no other length.
      if (length > 1) state.shortest = shortest;
    }
    const long = { trace: network.trace as Trace, length: prompt.last() + 1 + ids.length };
    return finishWithPauses(startsAlike(long, shortest, length, feed.values, model.files.onnx.opset), signal);
  }

  /** Whether it serves for the prompt and `count` tokens. Lengths are cheapest to ask about from the shortest up. */
  async servesFor(count: number): Promise<boolean> {
    const [{ root }, length] = [this.network, this.prompt.last() + 1 + count];
    const known = KNOWN[this.job.options.narrowing === "weights" ? "float32" : "float64"];
    const state = known.get(root) ?? { agreements: new Map() };
    known.set(root, state);
    if (count < this.ids.length && !state.agreements.has(length))
      state.agreements.set(length, await this.compare(count, state));
    return state.agreements.get(length) ?? true;
  }
}
