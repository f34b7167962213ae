// What branch and bound shares, whether it splits inputs or neurons.

import type { Skeleton } from "../domains/backward/skeleton.js";
import type { Balls } from "../domains/region.js";
import type { Job } from "./job.js";

export interface Problem {
  readonly skeleton: Skeleton;
  readonly balls: Balls;
  /** Each lists margins, of which one must be positive at every point. */
  readonly clauses: readonly (readonly number[])[];
  readonly job: Job;
  /** Looks at likely counterexamples, as values of the input's symbols. Returns whether it has found one. */
  readonly hunt?: (points: Float64Array[]) => Promise<boolean>;
  readonly mostRounds?: number;
  /** Whether `least` must be a useful bound, and not only positive. */
  readonly needsLeast?: boolean;
}

export interface Branching {
  readonly isProved: boolean;
  /** If it is: at every point, some margin of each clause is at least this. */
  readonly least: number;
  /** How many parts of the region were bounded. */
  readonly parts: number;
}

/** A part of the region. Its `bound` is its parent's, and its `share` of the whole is for showing progress. */
export interface Part {
  readonly bound: number;
  readonly share: number;
}

/** Infinity > 0 too. */
export const isProof = (bound: number): boolean => bound > 0 && bound < Number.POSITIVE_INFINITY;

/**
 * Depth first, a batch at a time, with the worst parts on top. So it holds about a batch for each level, however long it
 * runs. `divide` bounds some parts and returns what is left of them, or nothing to give up.
 */
export async function branch<P extends Part>(
  { job, mostRounds = Number.POSITIVE_INFINITY }: Problem,
  roots: P[],
  batch: number,
  divide: (parts: P[]) => Promise<P[] | undefined>,
): Promise<Omit<Branching, "least">> {
  const stack = [...roots];
  let parts = 0;
  for (let round = 0; stack.length > 0; round++) {
    const taken = stack.splice(-batch);
    const left = round < mostRounds ? await divide(taken) : undefined;
    if (!left) return { isProved: false, parts };
    parts += taken.length;
    stack.push(...left.sort((a, b) => b.bound - a.bound));
    job.options.onProgress({
      stage: "branch",
      fraction: Math.max(0, 1 - stack.reduce((sum, { share }) => sum + share, 0)),
    });
  }
  return { isProved: true, parts };
}

let searches = 0;

/** A skeleton's programs serve no other. */
export const freshKey = (): string => `skeleton ${searches++}`;
