// Batches of ellipsoids. E(Q) = { x : w·x ≤ √(wᵀQw) for every w }, for a symmetric, positive semidefinite Q.
//
// A linear map sends E(Q) to E(MᵀQM). By Cauchy–Schwarz, a sum of sets E(Qᵢ) lies in E(Σ cᵢQᵢ) if Σ 1/cᵢ ≤ 1.

import { range, type Shape } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx, FLOOR } from "../approx.js";
import { countAlong, normAlong, roundUp } from "../rounding.js";
import { ROUNDOFF } from "../roundoff.js";

/** No merge weight falls below this share of the largest, as its reciprocal multiplies rounding errors. */
const LEAST_SHARE = 1e-6;

/** How often a matrix is squared before its trace is taken: the bound on λ is then (Σ λᵢ¹⁶)^(1/16). */
const SQUARINGS = 3;

/** Labels for the batch axes of a tensor whose last `own` axes are not. */
export const batchLabels = ({ shape }: { shape: Shape }, own = 2): string => "pqr".slice(0, shape.length - own);

/** Any estimate of sizes, made positive along one axis. */
function asWeights(sizes: Tensor, axis: number): Tensor {
  return sizes.add(sizes.reduce("max", [axis]).mul(LEAST_SHARE)).add(FLOOR);
}

/** Factors cᵢ with Σ 1/cᵢ ≤ 1 along `axis`. For sets whose traces are `sizes` squared, they minimise the trace. */
export function mergeFactors(sizes: Tensor, axis: number): Tensor {
  const weights = asWeights(sizes, axis);
  return roundUp(weights.sum(axis).div(weights), countAlong(weights.shape, [axis]) + 2);
}

/** The factors fᵢ that put Σ tᵢxᵢ in E(Σ fᵢQᵢ), for |tᵢ| ≤ `reach` and xᵢ in E(Qᵢ): with wᵢ = reachᵢ·sizeᵢ, reachᵢ²·Σw/wᵢ. */
export function mixFactors(reach: Tensor, sizes: Tensor, axis: number): Tensor {
  const weights = asWeights(sizes, axis);
  return Approx.of(reach).mul(weights).sum(axis).mul(reach).div(weights).upper();
}

/** An estimate of the square root of the trace of matrices [..., k, k]: [..., 1, 1]. */
function rootTrace({ value }: Approx): Tensor {
  const diagonal = value.diagonal();
  return diagonal.abs().sum(-1).apply("sqrt").reshape(diagonal.shape.with(-1, 1).concat(1));
}

/** An upper bound on the largest eigenvalue of matrices whose eigenvalues are real and not negative: [..., 1, 1]. */
export function topEigenvalue(matrix: Approx, isSymmetric = false): Tensor {
  const b = batchLabels(matrix);
  const scale = matrix.norm(-1, -2);
  // A symmetric matrix may stand as its own transpose, which a backend can exploit.
  const [first, second] = isSymmetric ? [`${b}BA`, `${b}AB`] : [`${b}AB`, `${b}BA`];
  let power = matrix.pool(-1, -2).div(scale);
  for (let i = 0; i < SQUARINGS; i++) power = Approx.einsum(`${first},${b}BC->${b}AC`, power, power);
  const trace = Approx.einsum(`${b}AB,${second}->${b}`, power, power).arrange(`${b}->${b}yz`);
  const root = range(SQUARINGS).reduce((value) => Approx.of(value).root(), trace.root());
  return roundUp(root.mul(scale));
}

export class Ellipsoid {
  /** Encloses a symmetric, positive semidefinite matrix, [..., k, k]. */
  readonly matrix: Approx;
  private readonly selections = new Map<string, Ellipsoid>();

  constructor(matrix: Approx) {
    this.matrix = matrix.pool(-1, -2);
  }

  /**
   * An ellipsoid with an exact matrix that contains E(T), where `matrix` encloses any matrix whose symmetric part is T.
   * The computed symmetric part is within the error of T in the spectral norm, so with that on its diagonal it
   * dominates T. Settling between two maps keeps the second from multiplying the first one's error by its norm.
   */
  static settled(matrix: Approx): Ellipsoid {
    const { value } = matrix;
    const width = value.shape[value.shape.length - 1];
    const size = matrix.norm(-1, -2);
    const rounding = size.mul(4 * ROUNDOFF);
    const shift = roundUp(matrix.errorAlong([-1, -2])?.add(rounding) ?? rounding);
    const exact = value.add(value.transpose()).mul(0.5).add(Tensor.eye(width).mul(shift));
    return new Ellipsoid(Approx.sized(exact, [-1, -2], roundUp(size.add(shift.mul(width)))));
  }

  /** E(diag(entries)), for entries [..., k] that are not negative. */
  static diagonal(entries: Tensor): Ellipsoid {
    const column = entries.reshape([...entries.shape, 1]);
    const matrix = Tensor.eye(entries.shape[entries.shape.length - 1]).mul(column);
    return new Ellipsoid(Approx.sized(matrix, [-1, -2], normAlong(column, [-2])));
  }

  /** The ℓ2 ball of radius [..., 1]. */
  static ball(radius: Tensor, width: number): Ellipsoid {
    return Ellipsoid.diagonal(roundUp(radius.apply("square")).expand(radius.shape.with(-1, width)));
  }

  /** Contains the sum of the sets. `sizes` may replace the square roots of their traces, to weigh them otherwise. */
  static sum(parts: readonly Ellipsoid[], sizes = parts.map((part) => part.size())): Ellipsoid {
    if (parts.length === 1) return parts[0];
    // A set that is all rounding error needs a weight too.
    const weights = parts.map(({ matrix, width }, i) => {
      const error = matrix.errorAlong([-1, -2])?.mul(width).apply("sqrt");
      return (error ? sizes[i].add(error) : sizes[i]).add(FLOOR);
    });
    const total = weights.reduce((a, b) => a.add(b));
    const terms = parts.map(({ matrix }, i) => matrix.mul(roundUp(total.div(weights[i]), parts.length + 2)));
    return new Ellipsoid(terms.reduce((a, b) => a.add(b)));
  }

  get width(): number {
    return this.matrix.shape[this.matrix.shape.length - 1];
  }

  /** An estimate of the square root of the trace, for weights: [..., 1, 1]. */
  size(): Tensor {
    return rootTrace(this.matrix);
  }

  /** An upper bound on the length of its points, as no eigenvalue passes the Frobenius norm: [..., 1, 1]. */
  radius(): Tensor {
    return Approx.of(this.matrix.norm(-1, -2)).root();
  }

  /** An upper bound on the squared length of its points: [..., 1, 1]. */
  top(): Tensor {
    return topEigenvalue(this.matrix, true);
  }

  /** The largest value of each coordinate: [..., k]. */
  extents(): Tensor {
    const b = batchLabels(this.matrix);
    return this.matrix.arrange(`${b}aa->${b}a`).root();
  }

  /** Its image under x ↦ x · map, for a map [..., k, d]. */
  image(map: Approx): Ellipsoid {
    const b = batchLabels(this.matrix);
    const half = Approx.einsum(`${b}AB,${b}BD->${b}AD`, this.matrix, map);
    return new Ellipsoid(Approx.einsum(`${b}AC,${b}AD->${b}CD`, map, half));
  }

  /** Its image under x ↦ x ∘ scale, for a scale [..., 1, k]. */
  scaled(scale: Approx): Ellipsoid {
    const b = batchLabels(scale);
    return new Ellipsoid(this.matrix.mul(scale).mul(scale.arrange(`${b}zk->${b}kz`)));
  }

  /** The same rows always give the same object, so that two selections are known to stand for one variable. */
  rows(list: readonly number[]): Ellipsoid {
    if (list.length === this.matrix.shape[0] && list.every((row, i) => row === i)) return this;
    const selection = this.selections.get(`${list}`) ?? new Ellipsoid(this.matrix.rows(list));
    this.selections.set(`${list}`, selection);
    return selection;
  }
}
