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
}

const UNIT: Axis = { extent: 1, strides: [0, 0, 0] };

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

export function flopsOf({ m, n, k, batch }: Gemm): number {
  return batch.reduce((flops, axis) => flops * axis.extent, 2 * m * n * k);
}

/** Cuts a GEMM into parts of about `limit` operations at most. */
export function splitGemm(gemm: Gemm, limit: number): Gemm[] {
  if (flopsOf(gemm) <= limit) return [gemm];
  const halves = (extent: number, strides: readonly number[], resize: (extent: number) => Partial<Gemm>): Gemm[] => {
    const first = Math.ceil(extent / 2);
    const [a, b, c] = gemm.matrices.map((own, i) => ({ ...own, offset: own.offset + first * strides[i] }));
    const parts: Gemm[] = [
      { ...gemm, ...resize(first) },
      { ...gemm, ...resize(extent - first), matrices: [a, b, c] },
    ];
    return parts.flatMap((part) => splitGemm(part, limit));
  };
  const axis = gemm.batch.find(({ extent }) => extent > 1);
  if (axis) {
    return halves(axis.extent, axis.strides, (extent) => ({
      batch: gemm.batch.map((own) => (own === axis ? { ...own, extent } : own)),
    }));
  }
  const [a, b, c] = gemm.matrices;
  if (gemm.m > gemm.n) return halves(gemm.m, [a.transposed ? 1 : a.leading, 0, c.leading], (m) => ({ m }));
  return gemm.n > 1 ? halves(gemm.n, [0, b.transposed ? b.leading : 1, 1], (n) => ({ n })) : [gemm];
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
