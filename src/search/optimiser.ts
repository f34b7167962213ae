// Optimises the bounds of a batch of parts on the device. Between steps the host reads only each part's bound.

import { range } from "../../kernels/shape.js";
import { ascend, scheduleOf } from "../domains/backward/ascent.js";
import { rowOf } from "./balls.js";
import { freshKey, isProof, type Problem } from "./branching.js";
import type { Cut, Ranges } from "./narrowing.js";
import { Recurrence, type Running } from "./recurrence.js";

/** One clause on one part. */
export interface Start {
  readonly clause: readonly number[];
  /** They hold at the part's counterexamples. A neuron that is split has a range on one side of 0. */
  readonly ranges: Ranges;
  /** Each neuron's α, or its β once it has a sign; then the margins' weights in the objective. */
  readonly parameters: Float32Array;
}

/** What the ascent saw at its best step. */
export interface Best extends Cut {
  readonly parameters: Float32Array;
  readonly weights: Float64Array;
}

/** It has a `best` if its bound is finite, and no proof. */
export interface Reached {
  readonly bound: number;
  readonly best?: Best;
}

export class Optimiser {
  /** Of each layer's parameters, and then of the margins' if any clause has several. */
  private readonly widths: number[];
  private readonly isMixed: boolean;
  private readonly recurrences = new Map<number, Recurrence>();
  readonly neurons: number;

  constructor(private readonly problem: Pick<Problem, "skeleton" | "balls" | "clauses" | "job">) {
    const { layers, margins } = problem.skeleton;
    this.isMixed = problem.clauses.some(({ length }) => length > 1);
    this.widths = [...layers, ...(this.isMixed ? [margins] : [])].map(({ size }) => size);
    this.neurons = layers.reduce((sum, { size }) => sum + size, 0);
  }

  private async recurrence(size: number): Promise<Recurrence> {
    const { isMixed } = this;
    const { skeleton, balls, job } = this.problem;
    let known = this.recurrences.get(size);
    if (!known) {
      const plan = await job.plan(freshKey(), function* () {
        yield;
        return ascend(skeleton, balls, size, isMixed);
      });
      const zeroed = [...plan.inputs.keys()].filter((name) => plan.outputs.has(name) && !name.startsWith("parameters"));
      known = new Recurrence(job, plan, ["schedule"], zeroed);
      this.recurrences.set(size, known);
    }
    return known;
  }

  /** The plan's inputs. The first part fills the rows that are left over. */
  private spread(starts: readonly Start[], size: number): Record<string, Float64Array> {
    const { widths, neurons } = this;
    const { layers, margins } = this.problem.skeleton;
    const rows = range(size).map((i) => starts[i] ?? starts[0]);
    const inputs: Record<string, Float64Array> = { clause: new Float64Array(size * margins.size) };
    for (const [i, { clause }] of rows.entries())
      for (const margin of clause) inputs.clause[i * margins.size + margin] = 1;
    let end = 0;
    for (const [k, width] of widths.entries()) {
      const columns = (field: "ranges" | "parameters", from: number): Float64Array => {
        const values = new Float64Array(size * width);
        for (const [i, row] of rows.entries()) values.set(row[field].subarray(from, from + width), i * width);
        return values;
      };
      inputs[`parameters ${k}`] = columns("parameters", end);
      if (k < layers.length) {
        inputs[`lower ${k}`] = columns("ranges", end);
        inputs[`negated ${k}`] = columns("ranges", neurons + end);
      }
      end += width;
    }
    return inputs;
  }

  /** Reads the device once. What it returns gives a row's best step, unless a NaN has spoiled the record of it. */
  private bests({ read }: Running): (row: number) => Best | undefined {
    const { widths, neurons, problem } = this;
    const [constants, slopes] = [read("best constant"), read("best coefficients")];
    const parameters = widths.map((_, k) => read(`best parameters ${k}`));
    const weights = problem.skeleton.layers.map((_, k) => read(`best weights ${k}`));
    return (row) => {
      // A step that is not finite reaches all that its row keeps, through the comparison of the bounds.
      if (!Number.isFinite(constants[row])) return undefined;
      const gathered = <T extends Float32Array | Float64Array>(layers: readonly Float64Array[], values: T): T => {
        let end = 0;
        for (const [k, layer] of layers.entries()) {
          values.set(rowOf(layer, row, widths[k]), end);
          end += widths[k];
        }
        return values;
      };
      return {
        constant: constants[row],
        coefficients: rowOf(slopes, row, problem.skeleton.symbols.length),
        parameters: gathered(parameters, new Float32Array(neurons + problem.skeleton.margins.size)),
        weights: gathered(weights, new Float64Array(neurons)),
      };
    };
  }

  /** Takes up to `steps` steps, in a batch of `size`. */
  async run(starts: readonly Start[], size: number, steps: number): Promise<Reached[]> {
    const recurrence = await this.recurrence(size);
    const reached = await recurrence.from(this.spread(starts, size), async (running): Promise<Reached[]> => {
      let bounds = starts.map(() => Number.NaN);
      for (let step = 1; step <= steps && !bounds.every(isProof); step++) {
        const { bound } = await running.step({ schedule: scheduleOf(step, steps) });
        bounds = bounds.map((old, i) => (Number.isFinite(bound[i]) && !(bound[i] <= old) ? bound[i] : old));
      }
      const bestOf = bounds.every(isProof) ? undefined : this.bests(running);
      return bounds.map((bound, i) => ({ bound, best: isProof(bound) ? undefined : bestOf?.(i) }));
    });
    // No kernel can drop a NaN. A part that met one after a finite bound goes on from its first step.
    const spoiled = range(starts.length).filter((i) => reached[i].bound <= 0 && !reached[i].best);
    if (steps === 1 || spoiled.length === 0) return reached;
    const again = await this.run(
      spoiled.map((i) => starts[i]),
      size,
      1,
    );
    return reached.map((own, i) => again[spoiled.indexOf(i)] ?? own);
  }
}
