// Batches of ellipsoids. E(Q) = { x : w·x ≤ √(wᵀQw) for every w }, for a symmetric, positive semidefinite Q.
//
// A linear map sends E(Q) to E(MᵀQM). By Cauchy–Schwarz, a sum of sets E(Qᵢ) lies in E(Σ cᵢQᵢ) if Σ 1/cᵢ ≤ 1.

import { arrange } from "../../../kernels/einsum.js";
import { range, type Shape } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx, FLOOR } from "../approx.js";
import { roundUp } from "../rounding.js";
import { ROUNDOFF } from "../roundoff.js";

/** No merge weight falls below this share of the largest, as its reciprocal multiplies rounding errors. */
const LEAST_SHARE = 1e-6;

/** How often a matrix is squared before its trace is taken: the bound on λ is then (Σ λᵢ¹⁶)^(1/16). */
const SQUARINGS = 3;

/** Labels for the batch axes of a tensor whose last `own` axes are not. */
export const batchLabels = ({ shape }: { shape: Shape }, own = 2): string => "pqr".slice(0, shape.length - own);

/** Any estimate of sizes, made positive along one axis. */
export function asWeights(sizes: Tensor, axis: number): Tensor {
  return sizes.add(sizes.reduce("max", [axis]).mul(LEAST_SHARE)).add(FLOOR);
}

/** Factors cᵢ with Σ 1/cᵢ ≤ 1 along `axis`. For sets whose traces are `sizes` squared, they minimise the trace. */
export function mergeFactors(sizes: Tensor, axis: number): Tensor {
  const weights = asWeights(sizes, axis);
  return Approx.of(weights).sum(axis).div(weights).upper();
}

/** The factors fᵢ that put Σ tᵢxᵢ in E(Σ fᵢQᵢ), for |tᵢ| ≤ `reach` and xᵢ in E(Qᵢ): with wᵢ = reachᵢ·sizeᵢ, reachᵢ²·Σw/wᵢ. */
export function mixFactors(reach: Tensor, sizes: Tensor, axis: number): Tensor {
  const weights = asWeights(sizes, axis);
  return Approx.of(reach).mul(weights).sum(axis).mul(reach).div(weights).upper();
}

/** An upper bound on the largest eigenvalue of matrices whose eigenvalues are real and not negative: [..., 1, 1]. */
export function topEigenvalue(matrix: Approx): Tensor {
  const b = batchLabels(matrix);
  const scale = arrange(matrix.value, `${b}aa`, `${b}az`)
    .abs()
    .sum(-2)
    .add(FLOOR ** 2);
  let power = matrix.pool(-1, -2).div(scale);
  for (let i = 0; i < SQUARINGS; i++) power = Approx.einsum(`${b}AB,${b}BC->${b}AC`, power, power);
  const trace = Approx.einsum(`${b}AB,${b}BA->${b}`, power, power).arrange(`${b}->${b}yz`);
  const root = range(SQUARINGS).reduce((value) => Approx.of(value).root(), trace.root());
  return roundUp(root.mul(scale));
}

export class Ellipsoid {
  private readonly selections = new Map<string, Ellipsoid>();

  /** `matrix` is [..., k, k], exact and exactly symmetric. `trace`, [..., 1, 1], is an upper bound. */
  private constructor(
    readonly matrix: Tensor,
    readonly trace: Tensor,
  ) {}

  /**
   * Contains E(T), where `matrix` encloses a matrix whose symmetric part T is positive semidefinite. The computed
   * matrix differs from T by at most its error in the spectral norm, so adding that to the diagonal dominates T.
   */
  static around(matrix: Approx): Ellipsoid {
    const { value } = matrix;
    const b = batchLabels(matrix);
    const diagonal = roundUp(arrange(value, `${b}aa`, `${b}az`).abs().sum(-2), value.shape[b.length] + 4);
    return Ellipsoid.shifted(matrix, value.add(value.transpose()).mul(0.5), diagonal);
  }

  /** `symmetric` is the computed value or its symmetric part, and `trace` bounds the computed value's trace. */
  private static shifted(matrix: Approx, symmetric: Tensor, trace: Tensor): Ellipsoid {
    const width = symmetric.shape[symmetric.shape.length - 1];
    const rounding = matrix.norm(-1, -2).mul(4 * ROUNDOFF);
    const shift = roundUp(matrix.errorAlong([-1, -2])?.add(rounding) ?? rounding);
    return new Ellipsoid(symmetric.add(Tensor.eye(width).mul(shift)), roundUp(trace.add(shift.mul(width))));
  }

  /** E(diag(entries)), for entries [..., k] that are not negative. */
  static diagonal(entries: Tensor): Ellipsoid {
    const width = entries.shape[entries.shape.length - 1];
    const column = entries.reshape([...entries.shape, 1]);
    return new Ellipsoid(Tensor.eye(width).mul(column), roundUp(column.sum(-2), width));
  }

  /** The ℓ2 ball of radius [..., 1]. */
  static ball(radius: Tensor, width: number): Ellipsoid {
    const square = roundUp(radius.apply("square")).reshape([...radius.shape, 1]);
    return new Ellipsoid(Tensor.eye(width).mul(square), roundUp(square.mul(width)));
  }

  /** Contains the sum of the sets. `sizes` may replace the square roots of their traces, to weigh them otherwise. */
  static sum(parts: readonly Ellipsoid[], sizes = parts.map((part) => part.size())): Ellipsoid {
    if (parts.length === 1) return parts[0];
    const weights = sizes.map((size) => size.add(FLOOR));
    const total = weights.map(Approx.of).reduce((a, b) => a.add(b));
    const factors = weights.map((weight) => total.div(weight).upper());
    // Equal operations on equal entries keep the sum exactly symmetric.
    const matrix = parts.map((part, i) => part.approx().mul(factors[i])).reduce((a, b) => a.add(b));
    const trace = parts.map((part, i) => part.trace.mul(factors[i])).reduce((a, b) => a.add(b));
    return Ellipsoid.shifted(matrix, matrix.value, roundUp(trace, 4 * parts.length));
  }

  get width(): number {
    return this.matrix.shape[this.matrix.shape.length - 1];
  }

  /** The Frobenius norm of a positive semidefinite matrix is at most its trace. */
  approx(): Approx {
    return Approx.sized(this.matrix, [-1, -2], this.trace);
  }

  /** An upper bound on the length of its points: [..., 1, 1]. */
  size(): Tensor {
    return Approx.of(this.trace).root();
  }

  /** The largest value of each coordinate: [..., k]. */
  extents(): Tensor {
    const b = batchLabels(this.matrix);
    return Approx.of(arrange(this.matrix, `${b}aa`, `${b}a`)).root();
  }

  /** Its image under x ↦ x · map, for a map [..., k, d]. */
  image(map: Approx): Ellipsoid {
    const b = batchLabels(this.matrix);
    const half = Approx.einsum(`${b}AB,${b}BD->${b}AD`, this.approx(), map);
    return Ellipsoid.around(Approx.einsum(`${b}AC,${b}AD->${b}CD`, map, half));
  }

  /** The same rows always give the same object, so that two selections are known to stand for one variable. */
  rows(list: readonly number[]): Ellipsoid {
    if (list.length === this.matrix.shape[0] && list.every((row, i) => row === i)) return this;
    const selection = this.selections.get(`${list}`) ?? new Ellipsoid(this.matrix.rows(list), this.trace.rows(list));
    this.selections.set(`${list}`, selection);
    return selection;
  }
}
