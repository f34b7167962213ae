// β-CROWN: branch and bound on the signs of neurons, with each part's slopes and multipliers optimised by gradient.

import { range } from "../../kernels/shape.js";
import { furthest } from "./balls.js";
import { type Branching, branch, isProof, type Part, type Problem } from "./branching.js";
import { Narrower, type Ranges } from "./narrowing.js";
import { type Best, Optimiser, type Start } from "./optimiser.js";

/** A child starts from its parent's parameters. */
interface Case extends Part, Start {
  readonly steps: number;
}

const BATCHES = { cpu: [4, 32], gpu: [32, 1024] };

/** Steps of gradient ascent: for a whole region, for a part, and for a part with nothing left to split. */
const [ROOT_STEPS, PART_STEPS, LEAF_STEPS] = [30, 5, 300];

/** A neuron under its tangent costs the bound nothing directly, but splitting it still constrains the region. */
const TANGENT_SHARE = 0.05;

/** How far a neuron's relaxation is from it at worst, which is 0 once it has a sign. */
function heightOf(ranges: Ranges, j: number): number {
  const [below, above] = [-ranges[j], -ranges[ranges.length / 2 + j]];
  return below > 0 && above > 0 ? (below * above) / (below + above) : 0;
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
    const reached = await optimiser.run(cases, size, Math.max(...cases.map(({ steps }) => steps)));
    // The weights of a mix add up to 1 only within rounding.
    for (const { bound } of reached) if (isProof(bound)) least = Math.min(least, bound * (1 - 1e-6));
    const open = range(cases.length).filter((i) => !isProof(reached[i].bound));
    const bests = open.map((i) => reached[i].best);
    if (!bests.every((best): best is Best => best !== undefined)) return undefined;
    const narrowed = await narrower.narrow(
      open.map((i) => cases[i].ranges),
      bests,
      size,
    );
    const [children, points]: [Case[], Float64Array[]] = [[], []];
    let isStuck = false;
    for (const [place, i] of open.entries()) {
      const [{ bound }, { parameters, weights, coefficients }, ranges] = [reached[i], bests[place], narrowed[place]];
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
