// Tensors that carry a bound on their own rounding error.
//
// A rule is written as it would be in real arithmetic. Each operation here returns the computed value with a
// bound on its distance from the real result, and the rule adds that to its remainder when it takes `upper()` or
// builds an ellipsoid. A plain `Tensor` is exact: it is data, or a free choice such as a weight or a slope.

import { arrange, einsum, extentsOf, parseSpec } from "../../kernels/einsum.js";
import type { Smooth } from "../../kernels/primitives.js";
import { broadcastShapes, range, type Shape, sameShape, sizeOf } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import type { Numeric } from "../graph/evaluate.js";
import {
  countAlong,
  FUNCTION_ERROR,
  gamma,
  LONGEST_NARROW,
  NARROW_FLOOR,
  narrowGamma,
  normAlong,
  roundUp,
  TINY,
} from "./rounding.js";
import { ROUNDOFF } from "./roundoff.js";

export type Operand = Approx | Tensor | number;

const total = (...terms: (Tensor | undefined)[]): Tensor =>
  terms.filter((term) => term !== undefined).reduce((a, b) => a.add(b));

/** A share of a size that another factor will multiply, so it must not underflow first. */
const share = (size: Tensor, fraction: number): Tensor => size.mul(fraction).add(TINY);

const isPooledLabel = (label: string): boolean => label !== label.toLowerCase();

/** The axes, counted from the end, that have upper-case labels. */
const pooledIn = (labels: string): number[] =>
  range(labels.length).flatMap((i) => (isPooledLabel(labels[i]) ? i - labels.length : []));

const collapsed = (shape: Shape, axes: Shape): Shape =>
  shape.map((extent, axis) => (axes.includes(axis - shape.length) ? 1 : extent));

const withRank = (x: Tensor, rank: number): Tensor => x.reshape([...range(rank - x.shape.length).fill(1), ...x.shape]);

export class Approx implements Numeric<Approx> {
  /**
   * `error` broadcasts to the value. Along the `pooled` axes, counted from the end, it bounds the 2-norm of the
   * error, and `size` that of the value. Pooling the two axes of a matrix makes its error one number, not another matrix.
   */
  private constructor(
    readonly value: Tensor,
    private readonly error?: Tensor,
    private readonly pooled: Shape = [],
    private readonly size?: Tensor,
  ) {}

  static of(x: Operand): Approx {
    return x instanceof Approx ? x : new Approx(Tensor.of(x));
  }

  /** Every element is within `error` of `value`. */
  static within(value: Tensor, error: Tensor): Approx {
    return new Approx(value, error);
  }

  /** Everything between two ends, in either order, each of which is known to the relative error `slack`. */
  static between(a: Tensor, b: Tensor, slack = 0): Approx {
    const spread = a
      .sub(b)
      .abs()
      .mul(0.5)
      .add(
        a
          .abs()
          .add(b.abs())
          .mul(slack + ROUNDOFF),
      );
    return new Approx(a.add(b).mul(0.5), roundUp(spread));
  }

  /** An exact tensor whose 2-norm along `axes` is known to be at most `size`. */
  static sized(value: Tensor, axes: Shape, size: Tensor): Approx {
    return new Approx(
      value,
      undefined,
      axes.filter((axis) => value.shape.at(axis) !== 1),
      size,
    );
  }

  /** Along the first axis, which is not pooled. The parts have one rank. */
  static join(parts: readonly Approx[]): Approx {
    if (parts.length === 1) return parts[0];
    const rank = parts[0].shape.length;
    const pooled = [...new Set(parts.flatMap((part) => part.pooled))].filter((axis) => axis !== -rank);
    const joined = (pick: (part: Approx) => Tensor | undefined): Tensor =>
      Tensor.join(parts.map((part) => (pick(part) ?? Tensor.of(0)).expand(collapsed(part.shape, pooled))));
    return new Approx(
      Tensor.join(parts.map(({ value }) => value)),
      parts.some(({ error }) => error) ? joined((part) => part.errorAlong(pooled)) : undefined,
      pooled,
      pooled.length > 0 ? joined((part) => part.sizeAlong(pooled)) : undefined,
    );
  }

  get shape(): Shape {
    return this.value.shape;
  }

  /** A bound on the 2-norm of the error along `axes`, when this is repeated to fill `shape`. */
  errorAlong(axes: Shape, shape = this.shape): Tensor | undefined {
    const open = axes.filter((axis) => !this.pooled.includes(axis));
    return this.error && (countAlong(shape, open) > 1 ? normAlong(this.error, open, shape) : this.error);
  }

  /** The same for the computed value. */
  private sizeAlong(axes: Shape, shape = this.shape): Tensor {
    const open = axes.filter((axis) => !this.pooled.includes(axis));
    if (!this.size || this.pooled.length === 0 || open.length === axes.length)
      return normAlong(this.value, axes, shape);
    return countAlong(shape, open) > 1 ? normAlong(this.size, open, shape) : this.size;
  }

  /** A bound on the 2-norm of the real value along `axes`, which stay with extent 1. */
  norm(...axes: number[]): Tensor {
    return withRank(roundUp(total(this.sizeAlong(axes), this.errorAlong(axes))), this.shape.length);
  }

  pool(...axes: number[]): Approx {
    const all = [...new Set([...this.pooled, ...axes])].filter((axis) => (this.shape.at(axis) ?? 1) > 1);
    return new Approx(this.value, this.errorAlong(all), all, this.sizeAlong(all));
  }

  /** The error, and room for the rounding of one more sum with the value. */
  private reach(): Tensor | undefined {
    return this.error && roundUp(this.error.add(this.value.abs().mul(2 * ROUNDOFF)));
  }

  upper(): Tensor {
    return total(this.value, this.reach());
  }

  lower(): Tensor {
    return total(this.value, this.reach()?.neg());
  }

  /** An upper bound on the absolute value. */
  magnitude(): Tensor {
    return this.error ? roundUp(this.value.abs().add(this.error)) : this.value.abs();
  }

  /** An upper bound on the square root of a quantity that is known not to be negative. */
  root(): Tensor {
    return roundUp(this.magnitude().apply("sqrt"));
  }

  /** The same value, known only to within a further `radius`. */
  widen(radius: Tensor): Approx {
    return new Approx(this.value, roundUp(total(this.error, radius)));
  }

  real(value: number): Approx {
    return new Approx(Tensor.of(value), Tensor.of(4 * ROUNDOFF * Math.abs(value)));
  }

  neg(): Approx {
    return new Approx(this.value.neg(), this.error, this.pooled, this.size);
  }

  add(other: Operand): Approx {
    const b = Approx.of(other);
    const value = this.value.add(b.value);
    const pooled = [...new Set([...this.pooled, ...b.pooled])];
    const [errorA, errorB] = [this, b].map((x) => x.errorAlong(pooled, value.shape));
    const size =
      pooled.length === 0
        ? value.abs()
        : roundUp(this.sizeAlong(pooled, value.shape).add(b.sizeAlong(pooled, value.shape)));
    return new Approx(value, roundUp(total(errorA, errorB, size.mul(ROUNDOFF))), pooled, size);
  }

  sub(other: Operand): Approx {
    return this.add(Approx.of(other).neg());
  }

  /** ‖Δ(a∘b)‖ ≤ ‖Δa‖ (max|b| + max|Δb|) + ‖a‖ (max|Δb| + u max|b|), along the axes that a pools. */
  mul(other: Operand): Approx {
    const second = Approx.of(other);
    const [a, b] = second.pooled.length > this.pooled.length ? [second, this] : [this, second];
    const largest = (x: Tensor): Tensor => x.reduce("max", a.pooled);
    const [size, top, errorB] = [a.sizeAlong(a.pooled), largest(b.value.abs()), b.error && largest(b.error)];
    const error = total(a.error?.mul(total(top, errorB)), size.mul(total(errorB, share(top, ROUNDOFF))));
    return new Approx(
      this.value.mul(second.value),
      roundUp(error),
      a.pooled,
      a.pooled.length > 0 ? roundUp(size.mul(top)) : undefined,
    );
  }

  div(other: Operand): Approx {
    return this.mul(Approx.of(other).apply("recip"));
  }

  /** NaN where the function is not defined throughout. */
  apply(fn: Smooth): Approx {
    const slack = fn === "square" || fn === "recip" ? 2 * ROUNDOFF : FUNCTION_ERROR;
    // A sine moves no further than its argument.
    if (!this.error || fn === "sin" || fn === "cos") {
      const value = this.value.apply(fn);
      return new Approx(value, roundUp(total(this.error, value.abs().mul(slack))));
    }
    const [low, high] = [this.lower(), this.upper()];
    if (fn === "square")
      return Approx.between(low.max(high.neg()).max(0).apply(fn), high.max(low.neg()).apply(fn), slack);
    // The others are monotone, the reciprocal on one side of 0. With ends on both sides, this divides by zero.
    const end = fn === "recip" ? high.mul(low.step().add(high.neg().step())) : high;
    return Approx.between(low.apply(fn), end.apply(fn), slack);
  }

  sum(...axes: number[]): Approx {
    const count = countAlong(this.shape, axes);
    const errors = total(this.error, this.value.abs().mul(gamma(count))).sum(...axes);
    return new Approx(this.value.sum(...axes), roundUp(errors, count + 4));
  }

  /** Applies a move that leaves the pooled axes in place. It is given the shape that it should make of them. */
  private moved(move: (x: Tensor, collapse: (shape: Shape) => Shape) => Tensor, pooled = this.pooled): Approx {
    const [error, size] = [this.error, this.pooled.length > 0 ? this.size : undefined].map(
      (x) => x && move(x.expand(collapsed(this.shape, this.pooled)), (shape) => collapsed(shape, pooled)),
    );
    return new Approx(
      move(this.value, (shape) => shape),
      error,
      pooled,
      size,
    );
  }

  /** A bound on a norm bounds each element too. */
  private unpooled(): Approx {
    return new Approx(this.value, this.error);
  }

  /** Pooled axes stay pooled if the axes that change are the last ones. */
  reshape(shape: Shape): Approx {
    if (sameShape(shape, this.shape)) return this;
    if (this.pooled.length === 0) return this.moved((x) => x.reshape(shape));
    const firstPooled = Math.min(...this.pooled) + this.shape.length;
    const kept = range(firstPooled + 1).find(
      (axis) => axis === firstPooled || shape[axis] !== this.shape[axis],
    ) as number;
    const tail = ({ length }: Shape): number[] => range(length - kept).map((axis) => -1 - axis);
    const pooled = tail(shape).filter((axis) => shape.at(axis) !== 1);
    return this.pool(...tail(this.shape)).moved((x, collapse) => x.reshape(collapse(shape)), pooled);
  }

  /** Makes one axis of the first two, which are not pooled. */
  mergeRows(): Approx {
    const [outer, inner, ...rest] = this.shape;
    return this.moved((x, collapse) => x.reshape(collapse([outer * inner, ...rest])));
  }

  /** The reverse: cuts the first axis into `count` equal parts. */
  splitRows(count: number): Approx {
    const [rows, ...rest] = this.shape;
    return this.moved((x, collapse) => x.reshape(collapse([count, rows / count, ...rest])));
  }

  /** A repeated axis has extent 1, so it is not pooled. */
  expand(shape: Shape): Approx {
    return new Approx(this.value.expand(broadcastShapes(this.shape, shape)), this.error, this.pooled, this.size);
  }

  rows(list: readonly number[]): Approx {
    return (this.pooled.includes(-this.shape.length) ? this.unpooled() : this).moved((x) => x.rows(list));
  }

  gather(index: Tensor): Approx {
    return this.unpooled().moved((x) => x.gather(index));
  }

  /** Reorders axes, adds axes of extent 1, or takes a diagonal: `"ijj->ji"`. Letter case means nothing here. */
  arrange(spec: string): Approx {
    const {
      inputs: [from],
      output: to,
    } = parseSpec(spec);
    const labelsAt = (label: string): number[] =>
      range(from.length).flatMap((i) => (from[i] === label ? i - from.length : []));
    const stays = (label: string): boolean => labelsAt(label).some((axis) => this.pooled.includes(axis));
    const whole = this.pooled.length > 0 ? this.pool(...[...to].filter(stays).flatMap(labelsAt)) : this;
    return whole.moved(
      (x) => arrange(x, from, to),
      range(to.length).flatMap((i) => (stays(to[i]) ? i - to.length : [])),
    );
  }

  /**
   * A product of two tensors. Upper-case labels are pooled: by Cauchy–Schwarz, the product of two blocks has at
   * most the product of their norms. With lower-case labels alone, this is midpoint-radius interval arithmetic.
   *
   * `isSymmetric` says that the real result is so in its last two axes, which are pooled. Half of it may then be copied
   * from the other half, which counts each error at most twice.
   */
  static einsum(spec: string, first: Operand, second: Operand, isSymmetric = false): Approx {
    const { inputs, output } = parseSpec(spec);
    const operands = [first, second].map(Approx.of);
    const extents = extentsOf(inputs, operands);
    const summed = [...extents].filter(([label]) => !output.includes(label));
    for (const [label, extent] of summed) {
      if (operands.some(({ shape }, i) => (shape[inputs[i].indexOf(label)] ?? 1) !== extent)) {
        throw new RangeError(`both operands of ${spec} must run along ${label}`);
      }
    }
    const count = sizeOf(summed.map(([, extent]) => extent));
    const perBlock = (bound: (x: Approx, axes: Shape) => Tensor | undefined): Tensor[] =>
      operands.map((x, i) => {
        const axes = pooledIn(inputs[i]);
        return bound(x, axes)?.expand(collapsed(x.shape, axes)) as Tensor;
      });
    const [sizes, [errorA, errorB]] = [
      perBlock((x, axes) => x.sizeAlong(axes)),
      perBlock((x, axes) => x.errorAlong(axes)),
    ];
    const errorsWith = ([sizeA, sizeB]: Tensor[], roundoff: number): Tensor =>
      total(
        einsum(spec, total(errorA, share(sizeA, roundoff)), sizeB),
        errorB && einsum(spec, total(sizeA, errorA), errorB),
      );
    const isCharged =
      count <= LONGEST_NARROW && summed.every(([label]) => isPooledLabel(label)) && pooledIn(output).length > 0;
    const mirrors = isSymmetric ? output.slice(-2) : undefined;
    const value = einsum(spec, operands[0].value, operands[1].value, { isCharged, mirrors });
    let errors = errorsWith(sizes, gamma(count));
    // Only a GEMM makes use of either. In float32 it pays to measure the operands, whose known sizes may be far too large.
    if (value.source.operation.kind === "contract") {
      const measured = (): Tensor[] => perBlock((x, axes) => normAlong(x.value, axes).add(NARROW_FLOOR));
      if (isCharged) errors = Tensor.byPrecision(errors, errorsWith(measured(), narrowGamma(count)));
      if (isSymmetric) errors = errors.mul(1.5);
    }
    const pooled = pooledIn(output).filter((axis) => value.shape.at(axis) !== 1);
    const size = count === 1 ? roundUp(einsum(spec, sizes[0], sizes[1])) : normAlong(value, pooled);
    return new Approx(value, roundUp(errors, count + 10), pooled, size);
  }

  /** Both enclose the same real value. */
  intersect(other: Approx): Approx {
    return Approx.between(this.lower().max(other.lower()), this.upper().min(other.upper()));
  }
}

/** Keeps a weight that is a free choice positive. */
export const FLOOR = Math.sqrt(TINY);
