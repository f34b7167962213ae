// Spreads a loop over a GPU's threads, and lists the integers that its kernel takes.

import type { Loop } from "../loop.js";
import { sizeOf } from "../shape.js";
import { axesOf, mostThreadsOf, WARP } from "./print.js";

const BLOCK_THREADS = 256;
/** With fewer outputs, a thread for each leaves most of a GPU idle. */
const FEW_OUTPUTS = 4096;
/** A lane of a whole block takes at least this many terms, to pay for combining the warps. */
const LEAST_TERMS = 4;

export interface Grid {
  readonly blocks: number;
  /** Of one block. */
  readonly threads: number;
  readonly integers: readonly number[];
}

/**
 * `[d, m, s]`, such that ⌊x / d⌋ = (⌊x m / 2³²⌋ + x) >> s for every 32-bit x (Granlund and Montgomery, 1994).
 * A GPU has no instruction that divides integers.
 */
export function divisorOf(d: number): number[] {
  if (d <= 1) return [d, 0, 0];
  const shift = 32 - Math.clz32(d - 1);
  return [d, Number((BigInt(2 ** shift - d) << 32n) / BigInt(d)) + 1, shift];
}

/** How many threads share one output: one, a warp, or a whole block. */
function lanesOf(loop: Loop, outputs: number, terms: number): number {
  if (terms < WARP / 2) return 1;
  if (outputs >= FEW_OUTPUTS) return loop.reduced.at(-1) ? WARP : 1;
  return Math.max(WARP, Math.min(mostThreadsOf(loop), 2 ** Math.floor(Math.log2(terms / LEAST_TERMS))));
}

/** `processors` is the GPU's number of SMs. A small loop gets small blocks, so that it reaches more of them. */
export function gridOf(loop: Loop, processors: number): Grid {
  const { kept, folded } = axesOf(loop);
  const extentOf = (axis: number): number => loop.extents[axis];
  const [outputs, terms] = [kept, folded].map((axes) => sizeOf(axes.map(extentOf)));
  const lanes = lanesOf(loop, outputs, terms);
  const warps = Math.max(1, Math.floor((outputs * lanes) / processors / WARP));
  const threads = lanes > WARP ? lanes : Math.min(BLOCK_THREADS, warps * WARP);

  const axes = [...kept, ...folded];
  const integers = [outputs, terms, Math.log2(lanes)];
  for (const axis of axes) integers.push(...divisorOf(extentOf(axis)));
  for (const { offset, strides } of loop.cursors) {
    integers.push(offset);
    for (const axis of axes) integers.push(strides[axis]);
  }
  return { blocks: Math.ceil((outputs * lanes) / threads), threads, integers };
}
