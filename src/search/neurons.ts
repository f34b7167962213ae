// Branch and bound on the signs of neurons, with each part's slopes and multipliers optimised by gradient.

import { gradients } from "../../kernels/gradient.js";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { backward, mixOf, overRegion, tighten } from "../domains/backward/pass.js";
import type { Layer, Skeleton } from "../domains/backward/skeleton.js";
import { furthest, rowOf } from "./balls.js";
import { type Branching, branch, freshKey, isProof, type Part, type Problem } from "./branching.js";

/** One clause on one part. A child starts from its parent's parameters. */
interface Case extends Part {
  readonly clause: readonly number[];
  /** For each neuron, the sign that it was split to, or 0. */
  readonly signs: Int8Array;
  /** Each neuron's α, or its β once it is split; then the margins' weights in the objective. */
  readonly parameters: Float32Array;
  readonly steps: number;
}

const BATCHES = { cpu: [4, 32], cuda: [32, 1024] };

/** Steps of gradient ascent: for a whole region, for a part, and for a part with nothing left to split. */
const [ROOT_STEPS, PART_STEPS, LEAF_STEPS] = [30, 10, 300];

/** Adam's settings. The step shrinks to this share of its first size. */
const [RATE, LAST_RATE, MOMENTUM, MEMORY] = [0.15, 0.15, 0.7, 0.99];

/** A neuron under its tangent costs the bound nothing directly, but splitting it still constrains the region. */
const TANGENT_SHARE = 0.3;

function trace({ skeleton, balls }: Problem, size: number, scale: number): Record<string, Tensor> {
  const { layers, margins } = skeleton;
  const input = (name: string, width: number): Tensor => Tensor.input(name, [size, 1, width]);
  const parameters = [
    ...layers.map(({ size: width }, k) => input(`parameters ${k}`, width)),
    input(`parameters ${layers.length}`, margins.size),
  ];
  const choices = layers.map((layer, k) => {
    const signs = input(`signs ${k}`, layer.size);
    const lower = Tensor.data(layer.lower).mul(signs.step().neg().add(1));
    const upper = Tensor.data(layer.upper).mul(signs.neg().step().neg().add(1));
    return { lower, upper, alpha: parameters[k], push: signs.mul(parameters[k]).mul(scale) };
  });
  const pass = backward(skeleton, mixOf(margins, parameters[layers.length]), choices);
  const bound = overRegion(pass, skeleton, balls);
  const costs = pass.weights.map((weight, k) => weight.neg().max(weight.mul(TANGENT_SHARE)).mul(pass.heights[k]));
  const listed = (name: string, list: readonly Tensor[]): [string, Tensor][] =>
    list.map((tensor, k) => [`${name} ${k}`, tensor]);
  const { coefficients } = pass;
  const slopes = coefficients.view([size, 1, skeleton.inputs], coefficients.strides);
  return Object.fromEntries([
    ["bound", bound],
    ["slopes", slopes],
    ...listed("ascent", gradients(bound, parameters)),
    ...listed("costs", costs),
  ]);
}

/** The same skeleton, with each layer's bounds from a backward pass where that is tighter. */
async function tightened({ skeleton, balls, job }: Problem): Promise<Skeleton> {
  if (skeleton.layers.length < 2) return skeleton;
  const plan = await job.plan(freshKey(), function* () {
    const { choices } = tighten(skeleton, (pass) => overRegion(pass, skeleton, balls));
    yield;
    return Object.fromEntries(
      choices.flatMap(({ lower, upper }, k) => [
        [`lower ${k}`, lower],
        [`upper ${k}`, upper],
      ]),
    );
  });
  const ends = await job.run(plan, {}, { isLast: true });
  return {
    ...skeleton,
    layers: skeleton.layers.map(
      (layer, k): Layer => ({ ...layer, lower: ends[`lower ${k}`], upper: ends[`upper ${k}`] }),
    ),
  };
}

/** The best that the ascent reached for one case, and what it saw there. */
interface Reached {
  bound: number;
  parameters: Float32Array;
  costs: Float64Array;
  slopes: Float64Array;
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
  private spread(name: string, rows: readonly (Float32Array | Int8Array)[], size: number): [string, Float64Array][] {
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
    { signs, clause }: Case,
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
    for (let j = 0; j < this.neurons; j++) parameters[j] = signs[j] === 0 ? Math.min(1, moved(j)) : moved(j);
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
    const signs = this.spread(
      "signs",
      cases.map((own) => own.signs),
      size,
    );
    const current = cases.map(({ parameters }) => parameters.slice());
    const moments = current.map(({ length }) => [new Float64Array(length), new Float64Array(length)]);
    const reached = new Array<Reached>(cases.length);
    const steps = Math.max(...cases.map((own) => own.steps));
    for (let step = 1; step <= steps && !range(cases.length).every((i) => isProof(reached[i]?.bound)); step++) {
      const results = await job.run(plan, Object.fromEntries([...signs, ...this.spread("parameters", current, size)]));
      for (const [i, own] of cases.entries()) {
        const bound = results.bound[i];
        if (!(bound <= reached[i]?.bound))
          reached[i] = {
            bound,
            parameters: current[i].slice(),
            costs: this.gathered("costs", results, i),
            slopes: rowOf(results.slopes, i, skeleton.inputs),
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

export async function splitNeurons(given: Problem): Promise<Branching> {
  const problem = { ...given, skeleton: await tightened(given) };
  const { skeleton, balls, clauses, job, hunt } = problem;
  const [optimiser, sizes] = [new Optimiser(problem), BATCHES[job.options.device.name]];
  const around = {
    ...balls,
    centre: new Float64Array(),
    ...(balls.norm === "inf"
      ? { positions: [0], width: skeleton.inputs }
      : { positions: range(balls.positions.length), width: skeleton.inputs / balls.positions.length }),
  };
  let least = Number.POSITIVE_INFINITY;

  const divide = async (cases: Case[]): Promise<Case[] | undefined> => {
    const reached = await optimiser.run(cases, cases.length <= sizes[0] ? sizes[0] : sizes[1]);
    const [children, points]: [Case[], Float64Array[]] = [[], []];
    let isStuck = false;
    for (const [i, { bound, parameters, costs, slopes }] of reached.entries()) {
      const own = cases[i];
      // The weights of a mix add up to 1 only within float32's rounding.
      if (isProof(bound)) least = Math.min(least, bound * (1 - 1e-6));
      if (isProof(bound)) continue;
      points.push(
        furthest(
          around,
          slopes.map((slope) => -slope),
        ),
      );
      const at = costs.reduce((best, cost, j) => (cost > costs[best] ? j : best), 0);
      if (costs[at] > 0 && Number.isFinite(bound)) {
        const start = parameters.with(at, 0);
        for (const sign of [1, -1])
          children.push({
            ...own,
            signs: own.signs.with(at, sign),
            parameters: start,
            bound,
            share: own.share / 2,
            steps: PART_STEPS,
          });
      } else if (own.steps < LEAF_STEPS && optimiser.neurons + own.clause.length > 1)
        children.push({ ...own, parameters, bound, steps: LEAF_STEPS });
      else isStuck = true;
    }
    return (points.length > 0 && (await hunt?.(points))) || isStuck ? undefined : children;
  };

  const slopes = skeleton.layers.flatMap(({ slope }) => [...slope]);
  const roots = clauses.map((clause): Case => {
    const mix = range(skeleton.margins.size).map((margin) => Number(clause.includes(margin)) / new Set(clause).size);
    return {
      clause,
      signs: new Int8Array(optimiser.neurons),
      parameters: Float32Array.from([...slopes, ...mix]),
      steps: ROOT_STEPS,
      bound: 0,
      share: 1 / clauses.length,
    };
  });
  return { ...(await branch(problem, roots, sizes[1], divide)), least };
}
