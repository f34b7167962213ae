// How a symmetric matrix of blocks is stored: as the list of its blocks on and below the diagonal.

import { range } from "../../../kernels/shape.js";
import { Approx } from "../approx.js";

/** Block p couples row `left[p]` of a value with row `right[p]`. */
export class Pairs {
  private constructor(
    readonly rows: number,
    readonly left: readonly number[],
    readonly right: readonly number[],
  ) {}

  /** The blocks on the diagonal alone. */
  static own(rows: number): Pairs {
    return new Pairs(rows, range(rows), range(rows));
  }

  /** One diagonal after another, from the main one down. */
  static all(rows: number): Pairs {
    const left = range(rows).flatMap((gap) => range(rows).slice(gap));
    const right = range(rows).flatMap((gap) => range(rows - gap));
    return new Pairs(rows, left, right);
  }

  some(list: readonly number[]): Pairs {
    const [left, right] = [this.left, this.right].map((side) => list.map((p) => side[p]));
    return new Pairs(this.rows, left, right);
  }

  /** Something that has an entry for each row, or one for all, on the left and on the right of each block. */
  sides(x: Approx): [Approx, Approx] {
    return x.shape[0] === 1 ? [x, x] : [x.rows(this.left), x.rows(this.right)];
  }

  /** Where `all` lists the block of rows i and j, or its transpose. */
  indexOf(i: number, j: number): number {
    const gap = Math.abs(i - j);
    return gap * this.rows - (gap * (gap - 1)) / 2 + Math.min(i, j);
  }

  /** From all blocks, [pairs, k, k], those of any rows. */
  pick(blocks: Approx, left: readonly number[], right: readonly number[]): Approx {
    const isAbove = left.map((i, p) => i < right[p]);
    const both = isAbove.includes(true) ? Approx.join([blocks, blocks.arrange("pab->pba")]) : blocks;
    return both.rows(left.map((i, p) => this.indexOf(i, right[p]) + (isAbove[p] ? this.left.length : 0)));
  }

  /** From all blocks to [rows, rows, k, k]. */
  unfold(blocks: Approx): Approx {
    const cells = range(this.rows ** 2);
    const [left, right] = [cells.map((cell) => Math.floor(cell / this.rows)), cells.map((cell) => cell % this.rows)];
    return this.pick(blocks, left, right).splitRows(this.rows);
  }

  /** The reverse. */
  fold(matrix: Approx): Approx {
    return matrix.mergeRows().rows(this.left.map((i, p) => i * this.rows + this.right[p]));
  }
}
