// Looks for an input that satisfies a query: batches of projected gradient descent, and a replay of what they find.

import { gradient } from "../../../kernels/gradient.js";
import { range } from "../../../kernels/shape.js";
import type { Task } from "../../../kernels/task.js";
import { Tensor } from "../../../kernels/tensor.js";
import { evaluateBatch } from "../../graph/batch.js";
import type { Node } from "../../graph/ir.js";
import { fullBatch } from "../../model/batch.js";
import type { Network } from "../../model/network.js";
import { lengthOf, rowOf } from "../../search/balls.js";
import type { Job } from "../../search/job.js";
import { uniform } from "../../search/random.js";
import type { Case } from "./cases.js";
import { stepped } from "./linear.js";

export interface Found {
  readonly input: Float64Array;
  readonly output: Float64Array;
}

/** A batch has about this many values of the input, in at least 4 and at most 64 points. */
const BATCH_VALUES = 4096;

/** A witness must win by this share of the outputs' size, or of 0.1, so that a float32 runtime agrees with it. */
const CLEAR_WIN = 1e-5;

/** Steps are these shares of the box, from the first to the last. */
const [FIRST_STEP, LAST_STEP] = [0.25, 0.002];

/** The smallest share of the box in which a search around the nearest point starts. */
const NEAREST_SCALE = 1e-3;

/** The nearest float32 from `lower` to `upper`, or else the nearest float64. */
function inside(value: number, lower: number, upper: number): number {
  const clamped = Math.min(Math.max(value, lower), upper);
  const nearest = Math.fround(clamped);
  const single =
    nearest < lower || nearest > upper ? Math.fround(stepped(nearest, nearest < lower ? 1 : -1, 2 ** -23)) : nearest;
  return single >= lower && single <= upper ? single : clamped;
}

export class Hunter {
  found?: Found;
  readonly batch: number;
  private readonly random: () => number;
  /** The point of the latest box that has come nearest to a witness. */
  private nearest?: { readonly inner: Case["inner"]; readonly shortfall: number; readonly point: Float64Array };

  /** A condition holds where its element of `margins` is at most 0. `sizes` has each one's largest weight. */
  constructor(
    private readonly network: Network,
    private readonly margins: Node,
    private readonly sizes: readonly number[],
    private readonly job: Job,
  ) {
    const { rows, width } = network.input;
    const wanted = (BATCH_VALUES * (job.options.device.processor === "gpu" ? 64 : 1)) / (rows * width);
    this.batch = Math.min(fullBatch(network, job), Math.max(4, Math.min(64, Math.floor(wanted))));
    this.random = uniform(job.options.seed);
  }

  /** With `focus`, also the gradient of the largest margin that it does not hide. */
  private async run(x: Float64Array, focus?: Float64Array): Promise<Record<string, Float64Array>> {
    const { network, margins, batch, job } = this;
    const plan = await job.plan(`${network.key} hunt ${margins.id} ${batch} ${Boolean(focus)}`, function* (): Task<
      Record<string, Tensor>
    > {
      const points = Tensor.input("x", [batch, network.input.rows, network.input.width]);
      const [outputs, values] = [yield* evaluateBatch(network.root, points), yield* evaluateBatch(margins, points)];
      const largest = values.add(Tensor.input("focus", values.shape)).reduce("max", [-1]);
      return { outputs, values, ...(focus && { slope: gradient(largest, points) }) };
    });
    return job.run(plan, focus ? { x, focus } : { x });
  }

  /** For each point, its clause that is nearest to holding, and by how much it fails to hold clearly. */
  private judge(
    { outputs, values }: Record<string, Float64Array>,
    { clauses }: Case,
  ): { clause: number; shortfall: number }[] {
    const { batch, sizes } = this;
    return range(batch).map((i) => {
      const room = CLEAR_WIN * Math.max(0.1, lengthOf(rowOf(outputs, i, outputs.length / batch), "inf"));
      const own = rowOf(values, i, values.length / batch);
      const shortfalls = clauses.map((clause) =>
        clause.reduce((most, margin) => Math.max(most, own[margin] + room * sizes[margin]), -Number.MAX_VALUE),
      );
      const shortfall = shortfalls.reduce((a, b) => Math.min(a, b));
      return { clause: Math.max(0, shortfalls.indexOf(shortfall)), shortfall };
    });
  }

  /** Moves a point to float32 numbers within the box, and evaluates it afresh, as it is and as a runtime would round it. */
  private async replay(point: Float64Array, box: Case): Promise<boolean> {
    const { lower, upper } = box.inner;
    const input = point.map((value, i) => inside(value, lower[i], upper[i]));
    const x = new Float64Array(this.batch * input.length);
    for (const copy of [input.map(Math.fround), input]) {
      x.set(copy);
      const results = await this.run(x);
      if (!(this.judge(results, box)[0].shortfall < 0)) return false;
      if (copy === input)
        this.found = { input, output: rowOf(results.outputs, 0, results.outputs.length / this.batch) };
    }
    return true;
  }

  /** Descends from `starts`, and from random points for the rest of a batch. Returns whether it has found a witness. */
  async search(box: Case, steps: number, starts: readonly Float64Array[] = []): Promise<boolean> {
    const { batch, random } = this;
    const { lower, upper } = box;
    const [size, count] = [lower.length, this.margins.width];
    const x = new Float64Array(batch * size);
    if (this.nearest?.inner !== box.inner) this.nearest = undefined;
    const reaches = range(batch).map((i) => {
      // A witness may fill a tiny part of the box, so half of the free points look around the nearest, at all scales.
      const near = i >= starts.length && i % 2 === 0 ? this.nearest?.point : undefined;
      const reach = near ? NEAREST_SCALE ** random() : i < starts.length ? 1 / 8 : 1;
      const drawn = (low: number, a: number): number => {
        const anywhere = low + random() * (upper[a] - low);
        return near ? near[a] + reach * (anywhere - near[a]) : anywhere;
      };
      x.set(starts[i] ?? lower.map(drawn), i * size);
      return reach;
    });
    const aims = range(batch).map(() => Math.floor(random() * box.clauses.length));
    let best = { shortfall: Number.POSITIVE_INFINITY, point: x };
    for (let step = 0; step <= steps; step++) {
      const focus = new Float64Array(batch * count).fill(-1e30);
      for (const [i, aim] of aims.entries()) for (const margin of box.clauses[aim]) focus[i * count + margin] = 0;
      const results = await this.run(x, steps > 0 ? focus : undefined);
      for (const [i, { clause, shortfall }] of this.judge(results, box).entries()) {
        if (shortfall < best.shortfall) best = { shortfall, point: rowOf(x, i, size).slice() };
        // Half of the points keep to a clause of their own, so that they do not all run to one place.
        if (i % 2 === 0 || i < starts.length) aims[i] = clause;
      }
      if (best.shortfall < 0 && step >= Math.min(steps, 4)) break;
      const length = FIRST_STEP * (LAST_STEP / FIRST_STEP) ** (step / steps);
      for (let i = 0; i < x.length && step < steps; i++) {
        const [a, reach] = [i % size, length * reaches[Math.floor(i / size)]];
        x[i] = Math.min(
          Math.max(x[i] - (Math.sign(results.slope[i]) || 0) * reach * (upper[a] - lower[a]), lower[a]),
          upper[a],
        );
      }
    }
    if (best.shortfall >= 0 && best.shortfall < (this.nearest?.shortfall ?? Number.POSITIVE_INFINITY))
      this.nearest = { ...best, inner: box.inner };
    return best.shortfall < 0 && this.replay(best.point, box);
  }
}
