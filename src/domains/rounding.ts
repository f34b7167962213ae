// The model of floating-point error, and upper bounds computed under it.

import type { Shape } from "../../kernels/shape.js";
import type { Tensor } from "../../kernels/tensor.js";
import { ROUNDOFF } from "./roundoff.js";

/** More than underflow can lose in one result, yet large enough that its own square is a normal number. */
export const TINY = 1e-150;

/** The relative error allowed to sqrt, exp, log, tanh, erf, sin and cos: 16 ulp, where every backend keeps within 4. */
export const FUNCTION_ERROR = 32 * ROUNDOFF;

/** The relative error of a sum of `count` products, in any order. A power of two, so that kernels are shared. */
export function gamma(count: number): number {
  // γ_k = ku / (1 − ku) is at most 2ku while ku ≤ 1/2.
  return 2 ** Math.ceil(Math.log2(Math.max(count, 16))) * 2 * ROUNDOFF;
}

/** The longest sum that may run in float32, so that k·u stays below 1/250. */
export const LONGEST_NARROW = 2 ** 16;

/** The same for a product in float32, where rounding its two operands counts too. */
export const narrowGamma = (count: number): number => 1.01 * (count + 4) * 2 ** -24;

/**
 * Such a product's operands count as this much larger, for underflow. That loses at most m = 2⁻¹²⁶ of each operand, term
 * and partial sum, so m·(√N·(‖A‖ + ‖B‖) + 2k√N) in all, for N ≤ 2³¹ elements: less than γ·(η‖A‖ + η‖B‖ + η²).
 */
export const NARROW_FLOOR = 1e-12;

/** An upper bound on a non-negative quantity that `computed` approximates within `roundings` roundings. */
export function roundUp(computed: Tensor, roundings = 12): Tensor {
  return computed.mul(1 + gamma(roundings + 4)).add(TINY);
}

/** How many elements of a tensor of `shape` lie along `axes`, which count from the end. */
export function countAlong(shape: Shape, axes: Shape): number {
  return axes.reduce((count, axis) => count * (shape.at(axis) ?? 1), 1);
}

/** An upper bound on the 2-norm of x along `axes`, when x is repeated to fill `shape`. */
export function normAlong(x: Tensor, axes: Shape, shape: Shape = x.shape): Tensor {
  const own = countAlong(x.shape, axes);
  const repeats = 2 ** Math.ceil(Math.log2(countAlong(shape, axes) / own));
  if (own * repeats === 1) return x.abs();
  const squares = x.apply("square").sum(...axes);
  return roundUp((repeats === 1 ? squares : squares.mul(repeats)).add(TINY * TINY).apply("sqrt"), own + 4);
}
