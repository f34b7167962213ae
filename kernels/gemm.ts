// Maps a labelled contraction onto one strided, batched GEMM.

import type { Layout } from "./shape.js";

/** One matrix of a GEMM, as row-major BLAS takes it. */
export interface Matrix {
  readonly offset: number;
  readonly transposed: boolean;
  /** The distance between the starts of two stored rows. */
  readonly leading: number;
}

/** An axis of the contraction, with its stride in A, B and C. */
export interface Axis {
  readonly extent: number;
  readonly strides: readonly number[];
}

/** C[m,n] = A[m,k] B[k,n], at every index of the batch axes. C is never transposed. */
export interface Gemm {
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly matrices: readonly [Matrix, Matrix, Matrix];
  readonly batch: readonly Axis[];
  /** Whether A is the contraction's second argument, and B its first. */
  readonly swapped: boolean;
  /** Whether all three hold float32 values. */
  readonly isNarrow?: boolean;
}

/** How far an element lies from the matrix's first. */
export const indexIn = ({ transposed, leading }: Matrix, row: number, column: number): number =>
  transposed ? row + column * leading : row * leading + column;

export const UNIT: Axis = { extent: 1, strides: [0, 0, 0] };

/** Joins the axes that step through all three buffers as one longer axis would. */
function join(axes: readonly Axis[]): Axis[] {
  for (const outer of axes) {
    const inner = axes.find(
      (axis) => axis !== outer && axis.strides.every((stride, i) => outer.strides[i] === stride * axis.extent),
    );
    if (!inner) continue;
    const rest = axes.filter((axis) => axis !== outer && axis !== inner);
    return join([...rest, { extent: outer.extent * inner.extent, strides: inner.strides }]);
  }
  return [...axes].sort((a, b) => b.extent - a.extent);
}

function matrix(layouts: readonly Layout[], operand: number, rows: Axis, columns: Axis): Matrix | undefined {
  for (const transposed of [false, true]) {
    const [outer, inner] = transposed ? [columns, rows] : [rows, columns];
    const leading = outer.extent === 1 ? inner.extent : outer.strides[operand];
    if ((inner.extent === 1 || inner.strides[operand] === 1) && leading >= inner.extent) {
      return { offset: layouts[operand].offset, transposed, leading };
    }
  }
  return undefined;
}

/** The GEMM with the largest matrices that these layouts of A, B and C allow without a copy, if there is one. */
export function planGemm(labels: readonly string[], layouts: readonly Layout[]): Gemm | undefined {
  const axesIn = (pattern: string): Axis[] => {
    const matching = [...new Set(labels.join(""))].filter((label) =>
      labels.every((own, i) => own.includes(label) === (pattern[i] === "x")),
    );
    const owner = pattern.indexOf("x");
    const axes = matching.map((label) => ({
      extent: layouts[owner].shape[labels[owner].indexOf(label)],
      strides: layouts.map((layout, i) => layout.strides[labels[i].indexOf(label)] ?? 0),
    }));
    return join(axes.filter((axis) => axis.extent > 1));
  };
  const [summed, left, right, shared] = ["xx-", "x-x", "-xx", "xxx"].map(axesIn);
  if (summed.length > 1) return undefined;
  const k = summed[0] ?? UNIT;
  for (const m of left.length > 0 ? left : [UNIT]) {
    for (const n of right.length > 0 ? right : [UNIT]) {
      const batch = join([...shared, ...left, ...right].filter((axis) => axis !== m && axis !== n));
      for (const swapped of [false, true]) {
        const [rows, columns] = swapped ? [n, m] : [m, n];
        const a = matrix(layouts, swapped ? 1 : 0, rows, k);
        const b = matrix(layouts, swapped ? 0 : 1, k, columns);
        const c = matrix(layouts, 2, rows, columns);
        if (!a || !b || !c || c.transposed) continue;
        const ordered = batch.map(({ extent, strides: [x, y, z] }) => ({
          extent,
          strides: swapped ? [y, x, z] : [x, y, z],
        }));
        return { m: rows.extent, n: columns.extent, k: k.extent, matrices: [a, b, c], batch: ordered, swapped };
      }
    }
  }
  return undefined;
}

/** The same product `extent` times, with A, B and C `strides` further on each time. */
export function repeatGemm(gemm: Gemm, extent: number, strides: readonly number[]): Gemm {
  return { ...gemm, batch: join([{ extent, strides }, ...gemm.batch]) };
}

export function flopsOf({ m, n, k, batch }: Gemm): number {
  return batch.reduce((flops, axis) => flops * axis.extent, 2 * m * n * k);
}

/** The block of C from row `top` and column `left` on. */
export function blockOf(gemm: Gemm, top: number, left: number, m: number, n: number): Gemm {
  const [a, b, c] = gemm.matrices;
  const moved = (own: Matrix, row: number, column: number): Matrix => ({
    ...own,
    offset: own.offset + indexIn(own, row, column),
  });
  return { ...gemm, m, n, matrices: [moved(a, top, 0), moved(b, 0, left), moved(c, top, left)] };
}

/** Fewer rows than this are not worth a product of their own. */
const FEW_ROWS = 512;

function halvesOf(gemm: Gemm): Gemm[] {
  const { m, n, batch } = gemm;
  // Where the whole batch shares a tall A, each part takes some of its rows, which then stay in cache.
  const isTall = m > Math.max(n, FEW_ROWS) && batch.every(({ strides }) => strides[0] === 0);
  const axis = isTall ? undefined : batch.find(({ extent }) => extent > 1);
  const half = Math.ceil((axis?.extent ?? Math.max(m, n)) / 2);
  if (!axis && m > n) return [blockOf(gemm, 0, 0, half, n), blockOf(gemm, half, 0, m - half, n)];
  if (!axis) return [blockOf(gemm, 0, 0, m, half), blockOf(gemm, 0, half, m, n - half)];
  const resized = (extent: number): Axis[] => batch.map((own) => (own === axis ? { ...own, extent } : own));
  const [a, b, c] = gemm.matrices.map((own, i) => ({ ...own, offset: own.offset + half * axis.strides[i] }));
  return [
    { ...gemm, batch: resized(half) },
    { ...gemm, batch: resized(axis.extent - half), matrices: [a, b, c] },
  ];
}

/** Cuts a GEMM into parts of about `limit` operations at most. */
export function splitGemm(gemm: Gemm, limit: number): Gemm[] {
  if (flopsOf(gemm) <= Math.max(limit, 2 * gemm.k)) return [gemm];
  return halvesOf(gemm).flatMap((half) => splitGemm(half, limit));
}

/** The offsets of A, B and C at every index of `batch`. */
export function batchOffsets(matrices: readonly Matrix[], batch: readonly Axis[]): number[][] {
  let all = [matrices.map(({ offset }) => offset)];
  for (const { extent, strides } of batch) {
    all = all.flatMap((offsets) =>
      Array.from({ length: extent }, (_, i) => offsets.map((at, j) => at + i * strides[j])),
    );
  }
  return all;
}
