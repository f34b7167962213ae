// How a launch is cut up, for the threads and for the caches.

import { flopsOf, type Gemm, splitGemm } from "../gemm.js";
import { type Loop, splitLoop } from "../loop.js";
import { range } from "../shape.js";

/** A part must be worth handing to another thread. There are several for each, so that one that starts late takes fewer. */
const [LEAST_FLOPS, LEAST_WORK, PARTS_EACH] = [1.5e6, 1e5, 4];

/** A product with one row waits on memory, and is this many times slower. */
const STREAMING = 10;

/** Parts come from halving, which is uneven. */
const UNEVEN = 1.3;

/** The lengths that a block of the innermost axis may have, from the best. */
const BLOCKS = range(65).map((i) => 96 - i);

/**
 * Reading a matrix down its columns takes a cache line for each element, and the next column needs the same lines. In a
 * long column they are evicted by then, so the innermost axis goes a block at a time.
 */
function blockFor({ extents, reduced, cursors }: Loop): number | undefined {
  const length = extents[extents.length - 1];
  const isTransposing = cursors.some(({ strides }) => strides.at(-2) === 1 && strides[strides.length - 1] > 1);
  const isCutElsewhere = reduced.slice(0, -1).includes(false);
  if (!isTransposing || !isCutElsewhere || length <= 2 * BLOCKS[0]) return undefined;
  return BLOCKS.find((block) => length % block === 0);
}

function inBlocks(loop: Loop, block: number): Loop {
  const { extents, reduced, cursors } = loop;
  const inner = extents.length - 1;
  return {
    ...loop,
    extents: extents.with(inner, block).toSpliced(inner - 1, 0, extents[inner] / block),
    reduced: reduced.toSpliced(inner - 1, 0, reduced[inner]),
    cursors: cursors.map(({ strides, offset }) => ({
      strides: strides.toSpliced(inner - 1, 0, strides[inner] * block),
      offset,
    })),
  };
}

/** The parts differ only in their parameters. */
export function divideLoop(loop: Loop, threads: number): Loop[] {
  const limit = Math.max(LEAST_WORK, loop.work / (PARTS_EACH * threads));
  const parts = threads > 1 && loop.work > 2 * LEAST_WORK ? splitLoop(loop, limit) : [loop];
  const block = blockFor(loop);
  return block ? parts.map((part) => inBlocks(part, block)) : parts;
}

export function divideGemm(gemm: Gemm, threads: number): Gemm[] {
  if (threads === 1) return [gemm];
  const flops = flopsOf(gemm);
  const least = LEAST_FLOPS / (gemm.m === 1 ? STREAMING : 1);
  // Each piece of a matrix packs the other operand again, so matrices are cut no finer than they must be.
  const whole = Math.min(2 * gemm.m * gemm.n * gemm.k, flops / threads);
  const parts = splitGemm(gemm, UNEVEN * Math.max(least, whole, flops / (PARTS_EACH * threads)));
  // Threads take parts from the end. Those that are left for a last round would keep only some of them busy.
  const left = parts.splice(0, parts.length > threads ? parts.length % threads : 0);
  const share = (part: Gemm): number => UNEVEN * Math.max(least, (flopsOf(part) * left.length) / threads);
  return [...left.flatMap((part) => splitGemm(part, share(part))), ...parts];
}
