// The GEMM for machines without BLAS: packed panels and a generated 4×2 register tile.

import { range } from "../shape.js";
import type { Values } from "../tensor.js";
import type { Multiplier, Multiply } from "./blas.js";

/** Eight sums and their six operands fit the 16 floating-point registers of x86-64. */
const [TILE_ROWS, TILE_COLUMNS] = [4, 2];
const [PANEL_DEPTH, PANEL_ROWS, PANEL_COLUMNS] = [256, 64, 512];

const left = new Float64Array(PANEL_ROWS * PANEL_DEPTH);
const right = new Float64Array(PANEL_COLUMNS * PANEL_DEPTH);

type Panel = (c: Values, at: number, leading: number, rows: number, columns: number, depth: number) => void;

/** Adds the product of the two packed panels into `c`. */
const addPanels: Panel = (() => {
  const cells = range(TILE_ROWS).flatMap((i) => range(TILE_COLUMNS).map((j) => [i, j]));
  const source = `return (c, at, leading, rows, columns, depth) => {
    for (let j = 0; j < columns; j += ${TILE_COLUMNS}) for (let i = 0; i < rows; i += ${TILE_ROWS}) {
      ${cells.map(([i, j]) => `let c${i}${j} = 0;`).join(" ")}
      let p = i * depth, q = j * depth;
      for (const end = p + depth * ${TILE_ROWS}; p < end; p = (p + ${TILE_ROWS}) | 0, q = (q + ${TILE_COLUMNS}) | 0) {
        ${range(TILE_ROWS)
          .map((i) => `const a${i} = left[(p + ${i}) | 0];`)
          .join(" ")}
        ${range(TILE_COLUMNS)
          .map((j) => `const b${j} = right[(q + ${j}) | 0];`)
          .join(" ")}
        ${cells.map(([i, j]) => `c${i}${j} += a${i} * b${j};`).join(" ")}
      }
      ${cells.map(([i, j]) => `if (i + ${i} < rows && j + ${j} < columns) c[at + (i + ${i}) * leading + j + ${j}] += c${i}${j};`).join("\n")}
    }
  }`;
  return new Function("left", "right", source)(left, right);
})();

/** Copies `lines` lines of `depth` values, interleaved `tile` at a time. Lines past the last are never stored. */
function pack(
  panel: Float64Array,
  from: Values,
  at: number,
  steps: readonly number[],
  lines: number,
  depth: number,
  tile: number,
): void {
  const [lineStep, depthStep] = steps;
  for (let line = 0; line < lines; line++) {
    const start = (line - (line % tile)) * depth + (line % tile);
    for (let k = 0, source = at + line * lineStep; k < depth; k++, source += depthStep)
      panel[start + k * tile] = from[source];
  }
}

const multiply: Multiply = ({ m, n, k, matrices }, [a, b, c], [atA, atB, atC]) => {
  const stepsA = matrices[0].transposed ? [1, matrices[0].leading] : [matrices[0].leading, 1];
  const stepsB = matrices[1].transposed ? [matrices[1].leading, 1] : [1, matrices[1].leading];
  const { leading } = matrices[2];
  for (let i = 0; i < m; i++) c.fill(0, atC + i * leading, atC + i * leading + n);
  for (let j = 0; j < n; j += PANEL_COLUMNS) {
    for (let q = 0; q < k; q += PANEL_DEPTH) {
      const [columns, depth] = [Math.min(PANEL_COLUMNS, n - j), Math.min(PANEL_DEPTH, k - q)];
      pack(right, b, atB + j * stepsB[0] + q * stepsB[1], stepsB, columns, depth, TILE_COLUMNS);
      for (let i = 0; i < m; i += PANEL_ROWS) {
        const rows = Math.min(PANEL_ROWS, m - i);
        pack(left, a, atA + i * stepsA[0] + q * stepsA[1], stepsA, rows, depth, TILE_ROWS);
        addPanels(c, atC + i * leading + j, leading, rows, columns, depth);
      }
    }
  }
};

export const builtinGemm: Multiplier = { name: "built-in GEMM", flops: 4e9, multiply, concurrently: (work) => work() };
