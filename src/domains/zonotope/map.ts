// Linear maps that act on each row of a value separately.

import { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import { roundUp } from "../rounding.js";
import type { Ellipsoid } from "./ellipsoid.js";

/** x ↦ x · matrix, for a matrix [rows or 1, k, d], or x ↦ x ∘ scale, for a scale [rows or 1, 1, d or 1]. */
export class RowMap {
  static readonly IDENTITY = new RowMap(true, Approx.of(1).expand([1, 1, 1]));

  private constructor(
    private readonly isDiagonal: boolean,
    private readonly entries: Approx,
  ) {}

  /** `scale` is [rows or 1, d or 1]. */
  static diagonal(scale: Approx): RowMap {
    return new RowMap(true, scale.arrange("id->izd"));
  }

  /** `matrix` is [rows, k, d], or [k, d] for all rows. */
  static dense(matrix: Approx): RowMap {
    return new RowMap(false, (matrix.shape.length === 2 ? matrix.arrange("kd->zkd") : matrix).pool(-1, -2));
  }

  /** Applies it to each vector of x, [rows, vectors, k]. */
  apply(x: Approx): Approx {
    if (this === RowMap.IDENTITY) return x;
    return this.isDiagonal ? x.pool(-1, -2).mul(this.entries) : Approx.einsum("iEK,iKD->iED", x, this.entries);
  }

  /** This map, then `next`. */
  andThen(next: RowMap): RowMap {
    if (this === RowMap.IDENTITY) return next;
    if (!this.isDiagonal) return RowMap.dense(next.apply(this.entries));
    if (next.isDiagonal) return new RowMap(true, this.entries.mul(next.entries));
    return RowMap.dense(next.entries.mul(this.entries.arrange("izk->ikz")));
  }

  plus(other: RowMap, width: number): RowMap {
    if (this.isDiagonal && other.isDiagonal) return new RowMap(true, this.entries.add(other.entries));
    const [a, b] = [this, other].map((map) =>
      map.isDiagonal ? map.apply(Approx.of(Tensor.eye(width)).arrange("kd->zkd")) : map.entries,
    );
    return RowMap.dense(a.add(b));
  }

  rows(list: readonly number[]): RowMap {
    return this.entries.shape[0] === 1 ? this : new RowMap(this.isDiagonal, this.entries.rows(list));
  }

  /** An upper bound on how much it can lengthen a vector: [rows or 1, 1, 1]. */
  gain(): Tensor {
    return this.isDiagonal ? this.entries.magnitude().reduce("max", [-1]) : this.entries.norm(-1, -2);
  }

  /**
   * The image of an ellipsoid lies in `set` plus a ball of radius `slack`. A dense map's own error goes to the
   * ball, where it counts once; inside the two products it would be multiplied by the map's norm.
   */
  image(source: Ellipsoid): { set: Ellipsoid; slack?: Tensor } {
    if (this === RowMap.IDENTITY) return { set: source };
    if (this.isDiagonal) return { set: source.scaled(this.entries) };
    const error = this.entries.errorAlong([-1, -2]);
    const computed = Approx.sized(this.entries.value, [-1, -2], this.entries.norm(-1, -2));
    return { set: source.image(computed), slack: error && roundUp(error.mul(source.radius())) };
  }
}
