// Cuts a ball into slabs, across the direction in which the network stretches it most. In a trained model one direction
// stands far out from the rest, and the remainders grow with the square of the longest axis.

import { SLAB_EDGES, type Slab } from "../domains/region.js";
import { TINY } from "../domains/rounding.js";
import { furthest, lengthOf, type Neighbourhood } from "./balls.js";
import { normal } from "./random.js";

const POWER_STEPS = 12;

/** The step of a finite difference, as a share of the input's largest value. */
const NUDGE = 1e-6;

/** Slabs overlap by this share of the ball, which is far more than rounding moves their edges. */
const OVERLAP = 1e-6;

/** By power iteration. `strain` is the gradient at a point of the squared distance that values have moved from the centre's. */
export async function longestAxis(
  around: Neighbourhood,
  strain: (point: Float64Array) => Promise<Float64Array>,
): Promise<Float64Array> {
  const { centre } = around;
  const unit = (direction: Float64Array): Float64Array => furthest({ ...around, norm: 2 }, direction);
  const nudge = NUDGE * (lengthOf(centre, "inf") || 1);
  let axis = unit(centre.map(normal(1)));
  for (let step = 0; step < POWER_STEPS; step++)
    axis = unit(await strain(centre.map((value, i) => value + nudge * axis[i])));
  return axis;
}

/** Slabs that cover the balls, whatever the axis. By Hölder's inequality, axis · x is within the radius times its dual norm. */
export function slabsOf({ norm, positions }: Neighbourhood, axis: Float64Array, radius: number): Slab<Float64Array>[] {
  const extent = norm === "inf" ? radius * lengthOf(axis, 1) : radius * lengthOf(axis, 2) * Math.sqrt(positions.length);
  return SLAB_EDGES.map(([low, high]) => ({
    axis,
    middle: Float64Array.of((extent * (low + high)) / 2),
    half: Float64Array.of(extent * ((high - low) / 2 + OVERLAP) + TINY),
  }));
}
