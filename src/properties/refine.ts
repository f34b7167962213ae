// Takes a bound of the backward domain further, by optimising its slopes and by branching.

import { range } from "../../kernels/shape.js";
import { type Skeleton, skeletonOf } from "../domains/backward/skeleton.js";
import type { Branching, Problem } from "../search/branching.js";
import { splitInputs } from "../search/inputs.js";
import { splitNeurons } from "../search/neurons.js";
import type { Box, Instance } from "./instance.js";

/** With up to this many inputs that move, halving them pays more than splitting neurons. */
export const FEW_INPUTS = 10;

/** Noise below this share of a margin's range is rounding alone. */
const ROUNDING_SHARE = 1e-6;

/** Whether all that is not linear in the network is among its neurons. */
export function isExact({ symbols, inputs, margins }: Skeleton): boolean {
  const size = margins.blocks.reduce((sum, block) => sum + block.reduce((own, value) => own + Math.abs(value), 0), 0);
  return (
    symbols.length === inputs &&
    margins.noise.every((noise, i) => noise <= ROUNDING_SHARE * (size + Math.abs(margins.centre[i])))
  );
}

/** `moving` lists the input's symbols that are not fixed. Nothing, if the bound recorded no margins. */
export function skeletonFrom({ around }: Instance, { tape }: Box, moving?: readonly number[]): Skeleton | undefined {
  const [inputs, margins] = [around.positions.length * around.width, tape.at(-1)];
  return margins && skeletonOf(tape.slice(0, -1) as never, margins as never, moving ?? range(inputs), inputs);
}

export function refine(problem: Problem): Promise<Branching> {
  const { skeleton, balls } = problem;
  const isFew = balls.norm === "inf" && skeleton.inputs <= FEW_INPUTS && skeleton.layers.length > 1;
  return isFew && isExact(skeleton) ? splitInputs(problem) : splitNeurons(problem);
}
