// The GEMM for machines without BLAS: packed panels, and a tile of 4 rows by 2 vectors held in registers.

import { indexIn, type Matrix } from "../../gemm.js";
import { range } from "../../shape.js";
import type { Values } from "../../tensor.js";
import { isInArena, type Workspace } from "../arena.js";
import type { Multiply } from "../blas.js";
import { type Code, type Exported, f32x4, f64x2, I32, i32, type Lanes, Routine, V128, v128, when } from "./encode.js";

/** Eight sums and their operands fit the 16 vector registers of x86-64. */
const [TILE_ROWS, TILE_VECTORS, VECTOR_BYTES] = [4, 2, 16];

/** A strip of the left panel stays in the first cache while the right one streams from the second. */
const [PANEL_DEPTH, PANEL_ROWS, PANEL_BYTES] = [256, 64, 3072];

/** Where lines lie side by side, this many steps are packed at once, so that both reading and writing are in runs. */
const RUN = 8;

const LEFT_BYTES = PANEL_ROWS * PANEL_DEPTH * f64x2.bytes;
const RIGHT_BYTES = PANEL_BYTES * PANEL_DEPTH;

/** For both panels, a tile at the edge of the result, and a block of a matrix that is outside the arena. */
export const GEMM_SCRATCH_BYTES = LEFT_BYTES + 2 * RIGHT_BYTES + 1024;

const { add, mul, of, min, sub, less } = i32;

/**
 * Copies `lines` lines of `depth` values, interleaved `tile` at a time. Steps are in bytes. The last strip is filled with
 * whatever is near, as its spare lines are never stored.
 */
function packer(lanes: Lanes, tile: number, isAcross: boolean, { memory }: Workspace): Exported {
  const routine = new Routine(6);
  const [to, from, lineStep, depthStep, lines, depth] = routine.parameters;
  const [source, target, count] = range(3).map(() => routine.local(I32));
  const offsets = isAcross ? [] : range(tile).map(() => routine.local(I32));
  const bytes = tile * lanes.bytes;
  const copy = isAcross
    ? range(bytes / VECTOR_BYTES).map((i) =>
        v128.store(target.get, v128.load(source.get, i * VECTOR_BYTES), i * VECTOR_BYTES),
      )
    : offsets.map(({ get }, i) =>
        lanes.storeLane(target.get, lanes.loadFirst(add(source.get, get)), 0, i * lanes.bytes),
      );
  const run = isAcross ? of(RUN) : depth;
  const body = routine.repeat(depth, run, (start) =>
    routine.repeat(lines, of(tile), (line) => [
      source.set(add(from, add(mul(line, lineStep), mul(start, depthStep)))),
      target.set(add(to, add(mul(mul(line, depth), of(lanes.bytes)), mul(start, of(bytes))))),
      offsets.map((offset, i) => offset.set(mul(min(of(i), sub(sub(lines, line), of(1))), lineStep))),
      count.set(min(run, sub(depth, start))),
      routine.repeat(count.get, of(1), () => [
        copy,
        source.set(add(source.get, depthStep)),
        target.set(add(target.get, of(bytes))),
      ]),
    ]),
  );
  return routine.instantiate(body, memory);
}

/** Writes the product of two packed panels to `c`, or adds it there. */
function panelProduct(lanes: Lanes, { memory }: Workspace): Exported {
  const routine = new Routine(9);
  const [left, right, edge, c, rowStep, rows, columns, depth, isAdding] = routine.parameters;
  const [a, b, corner] = range(3).map(() => routine.local(I32));
  const [factor, ...vectors] = range(1 + TILE_VECTORS).map(() => routine.local(V128));
  const sums = range(TILE_ROWS).map(() => vectors.map(() => routine.local(V128)));
  const [width, size] = [TILE_VECTORS * VECTOR_BYTES, of(lanes.bytes)];
  const tileColumns = width / lanes.bytes;
  const eachSum = (write: (sum: Code, row: number, offset: number) => Code): Code =>
    sums.map((own, row) => own.map(({ get }, i) => write(get, row, i * VECTOR_BYTES)));
  const rowAt = (row: Code): Code => add(corner.get, mul(row, rowStep));

  const step = [
    vectors.map((vector, i) => vector.set(v128.load(b.get, i * VECTOR_BYTES))),
    sums.map((own, row) => [
      factor.set(lanes.loadSplat(a.get, row * lanes.bytes)),
      own.map((sum, i) => sum.set(lanes.add(sum.get, lanes.mul(factor.get, vectors[i].get)))),
    ]),
    a.set(add(a.get, of(TILE_ROWS * lanes.bytes))),
    b.set(add(b.get, of(width))),
  ];
  const storeWhole = when(
    isAdding,
    eachSum((sum, row, at) => v128.store(rowAt(of(row)), lanes.add(v128.load(rowAt(of(row)), at), sum), at)),
    eachSum((sum, row, at) => v128.store(rowAt(of(row)), sum, at)),
  );
  const storePart = (height: Code, length: Code): Code => [
    eachSum((sum, row, at) => v128.store(edge, sum, row * width + at)),
    routine.repeat(min(height, of(TILE_ROWS)), of(1), (row) =>
      routine.repeat(mul(min(length, of(tileColumns)), size), size, (at) => {
        const [cell, sum] = [add(rowAt(row), at), lanes.loadFirst(add(edge, add(mul(row, of(width)), at)))];
        return when(
          isAdding,
          lanes.storeLane(cell, lanes.add(lanes.loadFirst(cell), sum), 0),
          lanes.storeLane(cell, sum, 0),
        );
      }),
    ),
  ];
  const body = routine.repeat(rows, of(TILE_ROWS), (row) => [
    b.set(right),
    routine.repeat(columns, of(tileColumns), (column) => {
      const [height, length] = [sub(rows, row), sub(columns, column)];
      return [
        a.set(add(left, mul(mul(row, depth), size))),
        sums.flat().map((sum) => sum.set(v128.of(0))),
        routine.repeat(depth, of(1), () => step),
        corner.set(add(c, add(mul(row, rowStep), mul(column, size)))),
        when(
          i32.and(less(of(TILE_ROWS - 1), height), less(of(tileColumns - 1), length)),
          storeWhole,
          storePart(height, length),
        ),
      ];
    }),
  ]);
  return routine.instantiate(body, memory);
}

/** Copies `count` runs of `length` values. */
function copyRuns(
  to: Values,
  [target, targetStep]: readonly number[],
  from: Values,
  [source, sourceStep]: readonly number[],
  count: number,
  length: number,
): void {
  for (let run = 0, at = source; run < count; run++, at += sourceStep)
    to.set(from.subarray(at, at + length), target + run * targetStep);
}

function multiplierOf(lanes: Lanes, workspace: Workspace): Multiply {
  const { bytes } = lanes;
  const left = workspace.scratch;
  const right = left + LEFT_BYTES;
  const edge = right + RIGHT_BYTES;
  const stage = new (lanes === f32x4 ? Float32Array : Float64Array)(
    workspace.memory.buffer,
    left + GEMM_SCRATCH_BYTES - RIGHT_BYTES,
    RIGHT_BYTES / bytes,
  );
  const product = panelProduct(lanes, workspace);

  /** With `isAcross`, neighbouring lines are neighbours in memory. */
  const packing = (to: number, tile: number) => {
    const [along, across] = [false, true].map((isAcross) => packer(lanes, tile, isAcross, workspace));
    return (from: Values, at: number, { leading }: Matrix, isAcross: boolean, lines: number, depth: number): void => {
      let [start, step] = [from.byteOffset + at * bytes, leading * bytes];
      if (!isInArena(from)) {
        const [count, length] = isAcross ? [depth, lines] : [lines, depth];
        copyRuns(stage, [0, length], from, [at, leading], count, length);
        [start, step] = [stage.byteOffset, length * bytes];
      }
      if (isAcross) across(to, start, bytes, step, lines, depth);
      else along(to, start, step, bytes, lines, depth);
    };
  };
  const packLeft = packing(left, TILE_ROWS);
  const packRight = packing(right, (TILE_VECTORS * VECTOR_BYTES) / bytes);

  const addTo = (
    c: Values,
    at: number,
    leading: number,
    rows: number,
    columns: number,
    depth: number,
    adds: number,
  ) => {
    if (isInArena(c))
      return product(left, right, edge, c.byteOffset + at * bytes, leading * bytes, rows, columns, depth, adds);
    if (adds) copyRuns(stage, [0, columns], c, [at, leading], rows, columns);
    product(left, right, edge, stage.byteOffset, columns * bytes, rows, columns, depth, adds);
    copyRuns(c, [at, leading], stage, [0, columns], rows, columns);
  };

  return ({ m, n, k, matrices: [ofA, ofB, ofC] }, [a, b, c], [atA, atB, atC]) => {
    for (let j = 0; j < n; j += PANEL_BYTES / bytes) {
      const columns = Math.min(PANEL_BYTES / bytes, n - j);
      for (let q = 0; q < k; q += PANEL_DEPTH) {
        const depth = Math.min(PANEL_DEPTH, k - q);
        packRight(b, atB + indexIn(ofB, q, j), ofB, !ofB.transposed, columns, depth);
        for (let i = 0; i < m; i += PANEL_ROWS) {
          const rows = Math.min(PANEL_ROWS, m - i);
          packLeft(a, atA + indexIn(ofA, i, q), ofA, ofA.transposed, rows, depth);
          addTo(c, atC + indexIn(ofC, i, j), ofC.leading, rows, columns, depth, q);
        }
      }
    }
  };
}

/** Each precision is compiled at its first product. */
export function vectorGemm(workspace: Workspace): Multiply {
  let wide: Multiply | undefined;
  let narrow: Multiply | undefined;
  return (gemm, operands, offsets) => {
    if (gemm.isNarrow) narrow ??= multiplierOf(f32x4, workspace);
    else wide ??= multiplierOf(f64x2, workspace);
    (gemm.isNarrow ? narrow : wide)?.(gemm, operands, offsets);
  };
}
