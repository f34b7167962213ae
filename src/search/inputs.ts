// Branch and bound on the inputs, for networks that have few. Each box gets its neurons' bounds afresh.

import { einsum } from "../../kernels/einsum.js";
import { range } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { backward, mixOf, overBox, type Pass, tighten } from "../domains/backward/pass.js";
import type { Skeleton } from "../domains/backward/skeleton.js";
import { TINY } from "../domains/rounding.js";
import { rowOf } from "./balls.js";
import { type Branching, branch, freshKey, isProof, type Part, type Problem } from "./branching.js";

interface Box extends Part {
  readonly lower: Float64Array;
  readonly upper: Float64Array;
  /** The clauses that are not yet proved here. */
  readonly open: Problem["clauses"];
}

/** Sizes of batches: one for the first few boxes, and one that keeps the device busy. */
const BATCHES = { cpu: [4, 32], gpu: [64, 4096] };

/** The longest clause whose margins are summed in pairs, and about the most sums. Each costs as much as a neuron. */
const [MOST_PAIRED, MOST_SUMS] = [6, 64];

/** A box this thin, as a share of the whole, is given up. */
const THINNEST = 1e-9;

/** For each box and sum of margins: a lower `bound`, its `slopes` in the inputs, and the `blame` of each input for its slack. */
function trace(
  skeleton: Skeleton,
  sums: readonly (readonly number[])[],
  size: number,
): Record<"bound" | "slopes" | "blame", Tensor> {
  const [lower, upper] = ["lower", "upper"].map((name) => Tensor.input(name, [size, 1, skeleton.inputs]));
  const least = (pass: Pass): Tensor => overBox(pass, lower, upper);
  const { choices, passes } = tighten(skeleton, least);
  const mix = Float64Array.from(
    sums.flatMap((sum) => range(skeleton.margins.size).map((margin) => +sum.includes(margin))),
  );
  const last = backward(
    skeleton,
    mixOf(skeleton.margins, Tensor.data(mix, [1, sums.length, skeleton.margins.size])),
    choices,
  );
  const shape = [size, sums.length, skeleton.inputs];
  // A neuron's slack is shared out by how much of its range each input makes.
  const blames = passes.map(([low, high], k) => {
    const spreads = low.coefficients.abs().add(high.coefficients.abs()).mul(upper.sub(lower));
    return einsum("brj,bje->bre", last.weights[k].abs().mul(last.heights[k]), spreads.div(spreads.sum(-1).add(TINY)));
  });
  const blame = blames.reduce((a, b) => a.add(b), upper.sub(lower).mul(TINY));
  return { bound: least(last), slopes: last.coefficients.expand(shape), blame: blame.expand(shape) };
}

/**
 * A clause also holds where a sum of its margins is positive. In a sum the neurons' coefficients cancel, so it may be
 * proved where no margin is. Returns the sums, the margins themselves first, and each clause as indices of them.
 */
function withSums({ skeleton, clauses }: Problem): { sums: (readonly number[])[]; clauses: Problem["clauses"] } {
  const sums: (readonly number[])[] = range(skeleton.margins.size).map((margin) => [margin]);
  const extended = clauses.map((clause) => {
    const pairs = clause.length <= MOST_PAIRED ? clause.flatMap((a, i) => clause.slice(0, i).map((b) => [a, b])) : [];
    const more = sums.length > MOST_SUMS ? [] : [...pairs, ...(clause.length > 2 ? [clause] : [])];
    return [...clause, ...more.map((sum) => sums.push(sum) - 1)];
  });
  return { sums, clauses: extended };
}

const best = (clause: readonly number[], bounds: Float64Array): number =>
  clause.reduce((a, b) => (bounds[b] > bounds[a] ? b : a));

/** A margin grows by |slope| with each step from its worst corner, so it can be at most 0 only near that corner. */
function clipped(box: Box, bounds: Float64Array, slopes: Float64Array): Pick<Box, "lower" | "upper"> {
  const count = box.lower.length;
  const [lower, upper] = [box.upper.slice(), box.lower.slice()];
  for (const clause of box.open) {
    for (let e = 0; e < count; e++) {
      let [low, high] = [box.lower[e], box.upper[e]];
      for (const margin of clause) {
        const slope = slopes[margin * count + e];
        const reach = (-bounds[margin] / Math.abs(slope)) * (1 + 1e-12) + 1e-14;
        if (slope > 0 && reach > 0) high = Math.min(high, box.lower[e] + reach);
        if (slope < 0 && reach > 0) low = Math.max(low, box.upper[e] - reach);
      }
      [lower[e], upper[e]] = [Math.min(lower[e], low), Math.max(upper[e], high)];
    }
  }
  return { lower, upper };
}

export async function splitInputs(problem: Problem): Promise<Branching> {
  const { skeleton, job, hunt, needsLeast } = problem;
  const { sums, clauses } = withSums(problem);
  const [count, margins, sizes, key] = [
    skeleton.inputs,
    sums.length,
    BATCHES[job.options.device.processor],
    freshKey(),
  ];
  let [least, isComplete] = [needsLeast ? Number.POSITIVE_INFINITY : Number.MIN_VALUE, true];

  const divide = async (boxes: Box[]): Promise<Box[] | undefined> => {
    const size = boxes.length <= sizes[0] ? sizes[0] : sizes[1];
    const plan = await job.plan(`${key} ${size}`, function* () {
      yield;
      return trace(skeleton, sums, size);
    });
    const ends = (end: "lower" | "upper"): Float64Array =>
      Float64Array.from(range(size * count), (i) => (boxes[Math.floor(i / count)] ?? boxes[0])[end][i % count]);
    const results = await job.run(plan, { lower: ends("lower"), upper: ends("upper") });
    if (!Object.values(results).every((values) => values.every(Number.isFinite))) return undefined;
    const [halves, points]: [Box[], Float64Array[]] = [[], []];
    for (const [i, whole] of boxes.entries()) {
      const [bounds, slopes] = [rowOf(results.bound, i, margins), rowOf(results.slopes, i, margins * count)];
      const open = whole.open.filter((clause) => {
        const sum = best(clause, bounds);
        const bound = bounds[sum];
        if (isProof(bound) && needsLeast) least = Math.min(least, bound / sums[sum].length);
        return !isProof(bound);
      });
      if (open.length === 0) continue;
      const { lower, upper } = needsLeast ? whole : clipped({ ...whole, open }, bounds, slopes);
      if (lower.some((low, e) => low > upper[e])) continue;
      const worst = open.map((clause) => best(clause, bounds)).reduce((a, b) => (bounds[b] < bounds[a] ? b : a));
      points.push(lower.map((low, e) => (slopes[worst * count + e] > 0 ? low : upper[e])));
      const blames = rowOf(results.blame, i * margins + worst, count).map(
        (blame, e) => (blame * (upper[e] - lower[e])) / (whole.upper[e] - whole.lower[e] + TINY),
      );
      const at = blames.indexOf(Math.max(...blames));
      if (upper[at] - lower[at] < THINNEST) isComplete = false;
      else {
        const [middle, shared] = [(lower[at] + upper[at]) / 2, { open, bound: bounds[worst], share: whole.share / 2 }];
        halves.push(
          { ...shared, lower, upper: upper.with(at, middle) },
          { ...shared, lower: lower.with(at, middle), upper },
        );
      }
    }
    return (points.length > 0 && (await hunt?.(points))) || !isComplete ? undefined : halves;
  };
  const whole = {
    lower: new Float64Array(count).fill(-1),
    upper: new Float64Array(count).fill(1),
    open: clauses,
    bound: 0,
    share: 1,
  };
  return { ...(await branch(problem, [whole], sizes[1], divide)), least };
}
