// Branch and bound on the signs of neurons, with each part's slopes and multipliers optimised by gradient.

import { gradients } from "../../kernels/gradient.js";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { backward, mixOf, overRegion } from "../domains/backward/pass.js";
import { furthest, rowOf } from "./balls.js";
import { type Branching, branch, freshKey, isProof, type Part, type Problem } from "./branching.js";
import { type Cut, Narrower, type Ranges } from "./narrowing.js";

/** One clause on one part. A child starts from its parent's parameters. */
interface Case extends Part {
  readonly clause: readonly number[];
  /** They hold at the part's counterexamples. A neuron that is split has a range on one side of 0. */
  readonly ranges: Ranges;
  /** Each neuron's α, or its β once it has a sign; then the margins' weights in the objective. */
  readonly parameters: Float32Array;
  readonly steps: number;
}

const BATCHES = { cpu: [4, 32], gpu: [32, 1024] };

/** Steps of gradient ascent: for a whole region, for a part, and for a part with nothing left to split. */
const [ROOT_STEPS, PART_STEPS, LEAF_STEPS] = [30, 5, 300];

/** Adam's settings. The step shrinks to this share of its first size. */
const [RATE, LAST_RATE, MOMENTUM, MEMORY] = [0.7, 0.12, 0.7, 0.99];

/** A neuron under its tangent costs the bound nothing directly, but splitting it still constrains the region. */
const TANGENT_SHARE = 0.05;

function trace({ skeleton, balls }: Problem, size: number, scale: number): Record<string, Tensor> {
  const { layers, margins } = skeleton;
  const input = (name: string, width: number): Tensor => Tensor.input(name, [size, 1, width]);
  const parameters = [
    ...layers.map(({ size: width }, k) => input(`parameters ${k}`, width)),
    input(`parameters ${layers.length}`, margins.size),
  ];
  const choices = layers.map(({ size: width }, k) => {
    const [lower, upper] = [input(`lower ${k}`, width), input(`negated ${k}`, width).neg()];
    const signs = upper.step().sub(lower.neg().step());
    return { lower, upper, alpha: parameters[k], push: signs.mul(parameters[k]).mul(scale) };
  });
  const pass = backward(skeleton, mixOf(margins, parameters[layers.length]), choices);
  const bound = overRegion(pass, skeleton, balls);
  const listed = (name: string, list: readonly Tensor[]): [string, Tensor][] =>
    list.map((tensor, k) => [`${name} ${k}`, tensor]);
  return {
    bound,
    constant: pass.constant,
    coefficients: pass.coefficients,
    ...Object.fromEntries([...listed("ascent", gradients(bound, parameters)), ...listed("weights", pass.weights)]),
  };
}

/** How far a neuron's relaxation is from it at worst, which is 0 once it has a sign. */
function heightOf(ranges: Ranges, j: number): number {
  const [below, above] = [-ranges[j], -ranges[ranges.length / 2 + j]];
  return below > 0 && above > 0 ? (below * above) / (below + above) : 0;
}

/** The best that the ascent reached for one case, and what it saw there. */
interface Reached extends Cut {
  bound: number;
  parameters: Float32Array;
  weights: Float64Array;
}

class Optimiser {
  private readonly key = freshKey();
  /** Of each layer, and then of the margins. */
  private readonly widths: number[];
  /** The size of a typical coefficient, which is that of a useful β. */
  private readonly scale: number;
  readonly neurons: number;

  constructor(private readonly problem: Problem) {
    const { layers, margins } = problem.skeleton;
    this.widths = [...layers, margins].map(({ size }) => size);
    this.neurons = layers.reduce((sum, { size }) => sum + size, 0);
    const total = margins.blocks
      .slice(1)
      .reduce((sum, block) => sum + block.reduce((own, value) => own + Math.abs(value), 0), 0);
    this.scale = total / (this.neurons * margins.size) || 1;
  }

  /** A program's tensors by layer, from a row for each case. */
  private spread(name: string, rows: readonly (Float32Array | Float64Array)[], size: number): [string, Float64Array][] {
    let end = 0;
    return this.widths.map((width, k) => {
      const values = new Float64Array(size * width);
      end += width;
      for (const [i, row] of rows.entries()) values.set(row.subarray(end - width, end), i * width);
      return [`${name} ${k}`, values];
    });
  }

  /** The reverse, for one case. */
  private gathered(name: string, results: Record<string, Float64Array>, i: number): Float64Array {
    const row = new Float64Array(this.widths.reduce((a, b) => a + b));
    let end = 0;
    for (const [k, width] of this.widths.entries()) {
      if (results[`${name} ${k}`]) row.set(rowOf(results[`${name} ${k}`], i, width), end);
      end += width;
    }
    return row;
  }

  /** One step of Adam, after which α is in [0, 1], β is not negative, and the weights are a mix of the clause's margins. */
  private climb(
    { ranges, clause }: Case,
    parameters: Float32Array,
    ascent: Float64Array,
    [mean, square]: Float64Array[],
    step: number,
    rate: number,
  ): void {
    const correction = Math.sqrt(1 - MEMORY ** step) / (1 - MOMENTUM ** step);
    const moved = (j: number): number => {
      mean[j] += (1 - MOMENTUM) * (ascent[j] - mean[j]);
      square[j] += (1 - MEMORY) * (ascent[j] ** 2 - square[j]);
      return Math.max(0, parameters[j] + (rate * correction * mean[j]) / (Math.sqrt(square[j]) + 1e-30));
    };
    for (let j = 0; j < this.neurons; j++)
      parameters[j] = ranges[j] < 0 && ranges[this.neurons + j] < 0 ? Math.min(1, moved(j)) : moved(j);
    if (clause.length === 1) return;
    const places = clause.map((margin) => this.neurons + margin);
    const average = places.reduce((sum, j) => sum + ascent[j] * parameters[j], 0);
    for (const j of places) ascent[j] -= average;
    const weights = places.map((j) => moved(j) + 1e-6);
    for (const [i, j] of places.entries()) parameters[j] = weights[i] / weights.reduce((a, b) => a + b);
  }

  async run(cases: readonly Case[], size: number): Promise<Reached[]> {
    const { problem, scale } = this;
    const { job, skeleton } = problem;
    const plan = await job.plan(`${this.key} ${size}`, function* () {
      yield;
      return trace(problem, size, scale);
    });
    const ends = ["lower", "negated"].flatMap((name, side) =>
      this.spread(
        name,
        cases.map(({ ranges }) => ranges.subarray(side * this.neurons, (side + 1) * this.neurons)),
        size,
      ),
    );
    const current = cases.map(({ parameters }) => parameters.slice());
    const moments = current.map(({ length }) => [new Float64Array(length), new Float64Array(length)]);
    const reached = new Array<Reached>(cases.length);
    const steps = Math.max(...cases.map((own) => own.steps));
    for (let step = 1; step <= steps && !range(cases.length).every((i) => isProof(reached[i]?.bound)); step++) {
      const results = await job.run(plan, Object.fromEntries([...ends, ...this.spread("parameters", current, size)]));
      for (const [i, own] of cases.entries()) {
        const bound = results.bound[i];
        if (!reached[i] || bound > reached[i].bound)
          reached[i] = {
            bound,
            parameters: current[i].slice(),
            weights: this.gathered("weights", results, i),
            constant: results.constant[i],
            coefficients: rowOf(results.coefficients, i, skeleton.symbols.length),
          };
        if (!isProof(reached[i].bound))
          this.climb(
            own,
            current[i],
            this.gathered("ascent", results, i),
            moments[i],
            step,
            RATE * LAST_RATE ** (step / steps),
          );
      }
    }
    return reached;
  }
}

export async function splitNeurons(problem: Problem): Promise<Branching> {
  const { skeleton, balls, clauses, job, hunt } = problem;
  const [optimiser, sizes] = [new Optimiser(problem), BATCHES[job.options.device.processor]];
  const [narrower, { neurons }] = [await Narrower.of(problem), optimiser];
  const around = {
    ...balls,
    centre: new Float64Array(),
    ...(balls.norm === "inf"
      ? { positions: [0], width: skeleton.inputs }
      : { positions: range(balls.positions.length), width: skeleton.inputs / balls.positions.length }),
  };
  let least = problem.needsLeast ? Number.POSITIVE_INFINITY : Number.MIN_VALUE;

  const divide = async (cases: Case[]): Promise<Case[] | undefined> => {
    const size = cases.length <= sizes[0] ? sizes[0] : sizes[1];
    const reached = await optimiser.run(cases, size);
    // The weights of a mix add up to 1 only within float32's rounding.
    for (const { bound } of reached) if (isProof(bound)) least = Math.min(least, bound * (1 - 1e-6));
    const open = range(cases.length).filter((i) => !isProof(reached[i].bound));
    if (open.some((i) => !Number.isFinite(reached[i].bound))) return undefined;
    const narrowed = await narrower.narrow(
      open.map((i) => cases[i].ranges),
      open.map((i) => reached[i]),
      size,
    );
    const [children, points]: [Case[], Float64Array[]] = [[], []];
    let isStuck = false;
    for (const [place, i] of open.entries()) {
      const [{ bound, parameters, weights, coefficients }, ranges] = [reached[i], narrowed[place]];
      const own = { ...cases[i], ranges, parameters, bound };
      points.push(
        furthest(
          around,
          coefficients.subarray(0, skeleton.inputs).map((slope) => -slope),
        ),
      );
      let [at, most, isEmpty] = [0, 0, false];
      for (let j = 0; j < neurons; j++) {
        const height = heightOf(ranges, j);
        const cost = Math.max(-weights[j], weights[j] * TANGENT_SHARE) * height;
        if (cost > most) [at, most] = [j, cost];
        if (height === 0 && heightOf(cases[i].ranges, j) > 0) parameters[j] = 0;
        isEmpty ||= ranges[j] + ranges[neurons + j] > 0;
      }
      if (isEmpty) continue;
      if (most > 0) {
        const halved = { ...own, parameters: parameters.with(at, 0), share: own.share / 2, steps: PART_STEPS };
        children.push(...[at, neurons + at].map((end) => ({ ...halved, ranges: ranges.with(end, 0) })));
      } else if (own.steps < LEAF_STEPS && neurons + own.clause.length > 1)
        children.push({ ...own, steps: LEAF_STEPS });
      else isStuck = true;
    }
    return (points.length > 0 && (await hunt?.(points))) || isStuck ? undefined : children;
  };

  const slopes = skeleton.layers.flatMap(({ slope }) => [...slope]);
  const roots = clauses.map((clause): Case => {
    const mix = range(skeleton.margins.size).map((margin) => Number(clause.includes(margin)) / new Set(clause).size);
    return {
      clause,
      ranges: narrower.whole,
      parameters: Float32Array.from([
        ...slopes.map((slope, j) => (heightOf(narrower.whole, j) > 0 ? slope : 0)),
        ...mix,
      ]),
      steps: ROOT_STEPS,
      bound: 0,
      share: 1 / clauses.length,
    };
  });
  return { ...(await branch(problem, roots, sizes[1], divide)), least };
}
