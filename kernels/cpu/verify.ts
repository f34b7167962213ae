// Checks a BLAS before any bound rests on it. OpenBLAS 0.3.20's Cooperlake kernels, for one, give wrong float64 products.

import type { Gemm, Matrix } from "../gemm.js";
import type { Values } from "../tensor.js";
import type { Multiply } from "./blas.js";

/** Libraries have separate code for one row, for small products, and for those of several blocks along each axis. */
const SHAPES = [
  [1, 53, 37],
  [13, 17, 19],
  [71, 403, 41],
  [403, 37, 71],
  [53, 59, 403],
];

const LARGEST = 403 * 71;

/** Whole numbers from −8 to 7, so that every sum of products is exact in either precision. */
function smallIntegers(length: number, seed: number): Float64Array {
  const values = new Float64Array(length);
  for (let i = 0, state = seed; i < length; i++) {
    state = Math.imul(state, 1664525) + 1013904223;
    values[i] = state >> 28;
  }
  return values;
}

function timesVector(values: Values, { transposed, leading }: Matrix, rows: number, x: Float64Array): Float64Array {
  const [down, across] = transposed ? [1, leading] : [leading, 1];
  const y = new Float64Array(rows);
  for (let i = 0; i < rows; i++) for (let j = 0; j < x.length; j++) y[i] += values[i * down + j * across] * x[j];
  return y;
}

/** Freivalds' test: C = AB gives Cx = A(Bx), which takes no second product to compute. */
function isRight(multiply: Multiply, gemm: Gemm, operands: readonly Values[]): boolean {
  const { m, n, k, matrices } = gemm;
  const [a, b, c] = operands;
  multiply(gemm, [a, b, c.fill(Number.NaN)], [0, 0, 0]);
  const x = Float64Array.from({ length: n }, (_, i) => 1 + ((i * i) % 1021));
  const expected = timesVector(a, matrices[0], m, timesVector(b, matrices[1], k, x));
  return timesVector(c, matrices[2], m, x).every((value, i) => value === expected[i]);
}

export function multipliesRightly(multiply: Multiply): boolean {
  const wide = [1, 2, 3].map((seed) => smallIntegers(LARGEST, seed));
  const matrix = (transposed: boolean, rows: number, columns: number): Matrix => ({
    offset: 0,
    transposed,
    leading: transposed ? rows : columns,
  });
  return [false, true].every((isNarrow) => {
    const operands = isNarrow ? wide.map((values) => new Float32Array(values)) : wide;
    return SHAPES.every(([m, n, k]) =>
      [0, 1, 2, 3].every((turns) => {
        const matrices = [matrix(turns % 2 === 1, m, k), matrix(turns > 1, k, n), matrix(false, m, n)] as const;
        return isRight(multiply, { m, n, k, matrices, batch: [], swapped: false, isNarrow }, operands);
      }),
    );
  });
}
