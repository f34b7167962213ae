// Linear maps from the rows of one value to those of another.

import { range, sameShape } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import { normAlong, roundUp } from "../rounding.js";
import type { Ellipsoid } from "./ellipsoid.js";

/** Of `count` old rows, the one that each new row reads. Without a list, each reads all of them, end to end. */
interface Reading {
  readonly count: number;
  readonly list?: readonly number[];
}

/**
 * x ↦ x · matrix, for a matrix [rows or 1, k, d], or x ↦ x ∘ scale, for a scale [rows or 1, 1, d or 1].
 * Without a reading, x is the same row of the old value.
 */
export class RowMap {
  static readonly IDENTITY = new RowMap(true, Approx.of(1).expand([1, 1, 1]));

  private constructor(
    private readonly isDiagonal: boolean,
    private readonly entries: Approx,
    private readonly reading?: Reading,
  ) {}

  /** `scale` is [rows or 1, d or 1]. */
  static diagonal(scale: Approx): RowMap {
    return new RowMap(true, scale.arrange("id->izd"));
  }

  /** `matrix` is [rows, k, d], or [k, d] for all rows. */
  static dense(matrix: Approx, reading?: Reading): RowMap {
    return new RowMap(false, (matrix.shape.length === 2 ? matrix.arrange("kd->zkd") : matrix).pool(-1, -2), reading);
  }

  /** `blocks` is [rows, old rows, k, d]. */
  static mixing(blocks: Approx): RowMap {
    const [rows, count, k, d] = blocks.shape;
    return RowMap.dense(blocks.reshape([rows, count * k, d]), { count });
  }

  /** How many rows it makes, if each of them reads all the old ones. */
  get mixedRows(): number | undefined {
    return this.reading && !this.reading.list ? this.entries.shape[0] : undefined;
  }

  /** Applies it to each vector of x, [old rows, vectors, k]. */
  apply(x: Approx): Approx {
    if (this === RowMap.IDENTITY) return x;
    if (this.mixedRows) return Approx.einsum("TEK,iTKD->iED", x, this.blocks(x.shape[0], x.shape[2]));
    const read = this.reading?.list ? x.rows(this.reading.list) : x;
    return this.isDiagonal ? read.pool(-1, -2).mul(this.entries) : Approx.einsum("iEK,iKD->iED", read, this.entries);
  }

  /** Its own matrix for each row. `width` is that of the result. */
  private matrices(width: number): Approx {
    return this.isDiagonal
      ? Approx.of(Tensor.eye(width)).arrange("kd->zkd").pool(-1, -2).mul(this.entries)
      : this.entries;
  }

  /** As [rows, count, k, d], for old rows of width k. */
  private blocks(count: number, k: number): Approx {
    const { mixedRows, entries } = this;
    if (mixedRows) return entries.reshape([mixedRows, count, k, entries.shape[2]]);
    return Approx.einsum("it,iKD->itKD", Tensor.eye(count).rows(this.reading?.list ?? range(count)), this.matrices(k));
  }

  /** This map, then `next`, which picks no rows. `width` is that of the value between them. */
  andThen(next: RowMap, width: number): RowMap {
    if (this === RowMap.IDENTITY) return next;
    const { reading } = this;
    if (next.reading && !reading)
      return RowMap.mixing(
        Approx.einsum("tKL,itLD->itKD", this.matrices(width), next.blocks(next.reading.count, width)),
      );
    if (next.reading && reading)
      return RowMap.dense(next.apply(this.spread(reading.count, width).entries), { count: reading.count });
    if (!this.isDiagonal) return RowMap.dense(next.apply(this.entries), reading);
    if (next.isDiagonal) return new RowMap(true, this.entries.mul(next.entries), reading);
    return RowMap.dense(next.entries.mul(this.entries.arrange("izk->ikz")), reading);
  }

  /** The same map, written as one that reads all `count` old rows. */
  private spread(count: number, width: number): RowMap {
    return this.mixedRows ? this : RowMap.mixing(this.blocks(count, width));
  }

  plus(other: RowMap, width: number): RowMap {
    const reading = this.reading ?? other.reading;
    if (reading && JSON.stringify(this.reading) !== JSON.stringify(other.reading)) {
      const [a, b] = [this, other].map((map) => map.spread(reading.count, width));
      return a.plus(b, width);
    }
    if (this.isDiagonal && other.isDiagonal) return new RowMap(true, this.entries.add(other.entries), reading);
    return RowMap.dense(this.matrices(width).add(other.matrices(width)), reading);
  }

  /**
   * A term with only some of its rows. Where rows depend on each other, the source stays whole, so that it is still
   * known to be the variable that other terms name.
   */
  rows(source: Ellipsoid, list: readonly number[]): [Ellipsoid, RowMap] {
    const { isDiagonal, entries, reading, mixedRows } = this;
    const picked = entries.shape[0] === 1 && !mixedRows ? entries : entries.rows(list);
    if (mixedRows) return [source, new RowMap(false, picked, reading)];
    if (!source.pairs) return [source.rows(list), picked === entries ? this : new RowMap(isDiagonal, picked)];
    const [{ count }, read] = [source, list.map((row) => reading?.list?.[row] ?? row)];
    const isSame = sameShape(read, range(count));
    return [
      source,
      isSame && !reading ? this : new RowMap(isDiagonal, picked, isSame ? undefined : { count, list: read }),
    ];
  }

  /** From bounds on the lengths of the old rows, [count, 1, 1], those on what each new row reads. */
  private lengthsRead(lengths: Tensor): Tensor {
    if (!this.reading) return lengths;
    const { count, list } = this.reading;
    return list ? lengths.expand([count, 1, 1]).rows(list) : normAlong(lengths, [-3], [count, 1, 1]);
  }

  /** The same for the new rows themselves. */
  stretch(lengths: Tensor): Tensor {
    const gain = this.isDiagonal ? this.entries.magnitude().reduce("max", [-1]) : this.entries.norm(-1, -2);
    return roundUp(this.lengthsRead(lengths).mul(gain));
  }

  /**
   * The image of an ellipsoid lies in `set` plus a ball of radius `slack`. A dense map's own error goes to the
   * ball, where it counts once; inside the two products it would be multiplied by the map's norm.
   */
  image(source: Ellipsoid): { set: Ellipsoid; slack?: Tensor } {
    if (this === RowMap.IDENTITY) return { set: source };
    const read = this.reading?.list ? source.rows(this.reading.list) : source;
    if (this.isDiagonal) return { set: read.scaled(this.entries) };
    const error = this.entries.errorAlong([-1, -2]);
    const computed = Approx.sized(this.entries.value, [-1, -2], this.entries.norm(-1, -2));
    const slack = error && roundUp(error.mul(this.lengthsRead(source.radius())));
    return { set: this.mixedRows ? source.mixed(computed) : read.image(computed), slack };
  }
}
