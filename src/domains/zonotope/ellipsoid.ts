// Batches of ellipsoids. E(Q) = { x : w·x ≤ √(wᵀQw) for every w }, for a symmetric, positive semidefinite Q.
//
// A linear map sends E(Q) to E(MᵀQM). By Cauchy–Schwarz, a sum of sets E(Qᵢ) lies in E(Σ cᵢQᵢ) if Σ 1/cᵢ ≤ 1.
//
// A joint ellipsoid is one set for all the rows of a value. Its matrix has a block for each pair of rows, and the
// blocks on the diagonal are the ellipsoids of the rows alone.

import { range, type Shape, sameShape } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx, FLOOR } from "../approx.js";
import { countAlong, normAlong, roundUp } from "../rounding.js";
import { ROUNDOFF } from "../roundoff.js";
import { chunksOf } from "./chunks.js";
import { Pairs } from "./pairs.js";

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
  for (let i = 0; i < SQUARINGS; i++) power = Approx.einsum(`${first},${b}BC->${b}AC`, power, power, isSymmetric);
  const trace = Approx.einsum(`${b}AB,${second}->${b}`, power, power).arrange(`${b}->${b}yz`);
  const root = range(SQUARINGS).reduce((value) => Approx.of(value).root(), trace.root());
  return roundUp(root.mul(scale));
}

/**
 * What to add to each block's diagonal so that it covers the errors e of all blocks. For any positive s,
 * Σ eᵢⱼ‖xᵢ‖‖xⱼ‖ ≤ Σᵢ ‖xᵢ‖²·Σⱼ eᵢⱼsᵢ/sⱼ.
 */
function sharedShift(errors: Tensor, sizes: Tensor, pairs: Pairs): Tensor {
  const { rows, left } = pairs;
  const table = pairs.unfold(Approx.of(errors.expand([left.length, 1, 1]))).value;
  const weights = asWeights(sizes, 0);
  const shift = roundUp(table.div(weights).sum(1).reshape([rows, 1, 1]).mul(weights), rows + 4);
  return Tensor.join([shift, Tensor.of(0).expand([left.length - rows, 1, 1])]);
}

export class Ellipsoid {
  /** Encloses symmetric, positive semidefinite matrices [..., k, k], or the blocks of one, [pairs, k, k]. */
  readonly matrix: Approx;
  /** Set if it is joint. One row is the same either way, and has none. */
  readonly pairs?: Pairs;
  private readonly selections = new Map<string, Ellipsoid>();

  constructor(matrix: Approx, pairs?: Pairs) {
    this.matrix = matrix.pool(-1, -2);
    this.pairs = pairs?.rows === 1 ? undefined : pairs;
  }

  /**
   * An ellipsoid with an exact matrix that contains E(T), where `matrix` encloses any matrix whose symmetric part is T.
   * The computed symmetric part is within the error of T in the spectral norm, so with that on its diagonal it
   * dominates T. Settling between two maps keeps the second from multiplying the first one's error by its norm.
   */
  static settled({ matrix, pairs }: Pick<Ellipsoid, "matrix" | "pairs">): Ellipsoid {
    const { value } = matrix;
    const width = value.shape[value.shape.length - 1];
    const size = matrix.norm(-1, -2);
    const rounding = size.mul(4 * ROUNDOFF);
    const errors = roundUp(matrix.errorAlong([-1, -2])?.add(rounding) ?? rounding);
    let [shift, mirror] = [errors, value.transpose()];
    if (pairs) {
      const isOwn = Tensor.data(Float32Array.from(pairs.left, (i, p) => Number(i === pairs.right[p]))).reshape([
        value.shape[0],
        1,
        1,
      ]);
      shift = sharedShift(errors, rootTrace(matrix.rows(range(pairs.rows))), pairs);
      mirror = mirror.mul(isOwn).add(value.mul(isOwn.neg().add(1)));
    }
    const exact = value.add(mirror).mul(0.5).add(Tensor.eye(width).mul(shift));
    return new Ellipsoid(Approx.sized(exact, [-1, -2], roundUp(size.add(shift.mul(width)))), pairs);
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

  /** Contains the sum of the sets. `sizes` may replace those of their rows, to weigh them otherwise. */
  static sum(parts: readonly Ellipsoid[], sizes?: readonly Tensor[]): Ellipsoid {
    if (parts.length === 1) return parts[0];
    const [joint, separate] = [parts.filter(({ pairs }) => pairs), parts.filter(({ pairs }) => !pairs)];
    if (joint.length > 0 && separate.length > 0) return Ellipsoid.sum([...joint, Ellipsoid.sum(separate).joint()]);
    const weights = parts.map((part, i) => part.weight(sizes?.[i]));
    const total = weights.reduce((a, b) => a.add(b));
    const terms = parts.map(({ matrix }, i) => matrix.mul(roundUp(total.div(weights[i]), parts.length + 2)));
    return new Ellipsoid(
      terms.reduce((a, b) => a.add(b)),
      parts[0].pairs,
    );
  }

  get width(): number {
    return this.matrix.shape[this.matrix.shape.length - 1];
  }

  get count(): number {
    return this.pairs?.rows ?? this.matrix.shape[0];
  }

  /** An estimate of the square root of each row's trace: [..., 1, 1]. */
  size(): Tensor {
    return rootTrace(this.byRow().matrix);
  }

  /**
   * Its weight in a sum, from its rows' sizes. Later rules depend on the longest axes, so by default those are the roots
   * of Frobenius norms, and not of traces. A set that is all rounding error needs a weight too.
   */
  private weight(sizes = this.byRow().matrix.value.apply("square").sum(-1, -2).apply("sqrt").apply("sqrt")): Tensor {
    const error = this.byRow()
      .matrix.errorAlong([-1, -2])
      ?.mul(Math.ceil(Math.sqrt(this.width)))
      .apply("sqrt");
    const weights = (error ? sizes.add(error) : sizes).add(FLOOR);
    return this.pairs ? weights.apply("square").sum(0).apply("sqrt") : weights;
  }

  /** The ellipsoid of each row alone. */
  byRow(): Ellipsoid {
    return this.pairs ? this.remembered("own", () => new Ellipsoid(this.matrix.rows(range(this.count)))) : this;
  }

  /** One ellipsoid over all rows. Separate ones are summed as independent sets. */
  joint(): Ellipsoid {
    const { count, width } = this;
    if (this.pairs || count === 1) return this;
    const pairs = Pairs.all(count);
    const zeros = Tensor.of(0).expand([pairs.left.length - count, width, width]);
    const blocks = [this.matrix.mul(mergeFactors(this.weight(), 0)), Approx.sized(zeros, [-1, -2], Tensor.of(0))];
    return new Ellipsoid(Approx.join(blocks), pairs);
  }

  /** Its matrix as one ellipsoid over all rows: [rows, rows, k, k]. */
  unfolded(): Approx {
    return Pairs.all(this.count).unfold(this.joint().matrix);
  }

  /** An upper bound on the length of each row, as no eigenvalue passes the Frobenius norm: [..., 1, 1]. */
  radius(): Tensor {
    return Approx.of(this.byRow().matrix.norm(-1, -2)).root();
  }

  /** An upper bound on the squared length of each row: [..., 1, 1]. */
  top(): Tensor {
    return topEigenvalue(this.byRow().matrix, true);
  }

  /** The largest value of each coordinate: [..., k]. */
  extents(): Tensor {
    const b = batchLabels(this.matrix);
    return this.byRow().matrix.arrange(`${b}aa->${b}a`).root();
  }

  /** Something that has an entry for each row, on the left and on the right of each matrix. */
  sides(x: Approx): [Approx, Approx] {
    return this.pairs?.sides(x) ?? [x, x];
  }

  /** Its image under x ↦ x · map, for a map [..., k, d]. */
  image(map: Approx): Ellipsoid {
    const [b, [left, right]] = [batchLabels(this.matrix), this.sides(map)];
    const isSymmetric = !this.pairs || sameShape(this.pairs.left, this.pairs.right);
    const half = Approx.einsum(`${b}AB,${b}BD->${b}AD`, this.matrix, right);
    return new Ellipsoid(Approx.einsum(`${b}AC,${b}AD->${b}CD`, left, half, isSymmetric), this.pairs);
  }

  /** Its image under a map [rows, count · k, d], by which each new row reads all of the old ones. */
  mixed(map: Approx): Ellipsoid {
    const [rows, length] = map.shape;
    const whole = this.unfolded().pool(-1, -2, -3, -4).arrange("ijab->iajb").reshape([length, length]);
    const blocks = Approx.einsum("iAC,jAD->ijCD", map, Approx.einsum("AB,jBD->jAD", whole, map));
    const pairs = Pairs.all(rows);
    return new Ellipsoid(pairs.fold(blocks), pairs);
  }

  /** Its image under x ↦ x ∘ scale, for a scale [..., 1, k]. */
  scaled(scale: Approx): Ellipsoid {
    const [b, [left, right]] = [batchLabels(scale), this.sides(scale)];
    return new Ellipsoid(this.matrix.mul(right).mul(left.arrange(`${b}zk->${b}kz`)), this.pairs);
  }

  /** The product rule: if a is in E(A) and b in E(B), then a∘b is in E(A∘B). Both are joint, or neither is. */
  times(other: Ellipsoid): Ellipsoid {
    return new Ellipsoid(this.matrix.mul(other.matrix), this.pairs);
  }

  /** `fn` works block by block, so it is run on a few at a time. Each takes `each` values. */
  inChunks(each: number, room: number, fn: (blocks: Ellipsoid) => Ellipsoid): Ellipsoid {
    const chunks = chunksOf(this.matrix.shape[0], each, room);
    if (chunks.length === 1) return fn(this);
    const pairs = this.pairs ?? Pairs.own(this.count);
    const parts = chunks.map((list) => fn(new Ellipsoid(this.matrix.rows(list), pairs.some(list))).matrix);
    return new Ellipsoid(Approx.join(parts), this.pairs);
  }

  private remembered(key: string, make: () => Ellipsoid): Ellipsoid {
    if (!this.selections.has(key)) this.selections.set(key, make());
    return this.selections.get(key) as Ellipsoid;
  }

  /** The same rows always give the same object, so that two selections are known to stand for one variable. */
  rows(list: readonly number[]): Ellipsoid {
    if (sameShape(list, range(this.count))) return this;
    return this.remembered(`${list}`, () => {
      if (!this.pairs) return new Ellipsoid(this.matrix.rows(list));
      const pairs = Pairs.all(list.length);
      const [left, right] = [pairs.left, pairs.right].map((side) => side.map((row) => list[row]));
      return new Ellipsoid(this.pairs.pick(this.matrix, left, right), pairs);
    });
  }
}
