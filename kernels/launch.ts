// Turns a fused group into kernel launches, and cuts long ones into parts.

import { type Group, squeeze } from "./fuse.js";
import { blockOf, flopsOf, type Gemm, planGemm, splitGemm } from "./gemm.js";
import { type Loop, lowerLoop, splitLoop } from "./loop.js";
import { type Layout, range, rowMajor, sizeOf } from "./shape.js";
import { type Operation, type Source, Tensor } from "./tensor.js";

export type Kernel = { kind: "loop"; loop: Loop } | { kind: "gemm"; gemm: Gemm };

/** One scalar operation in a loop takes about as long as this many inside a GEMM. */
const LOOP_COST = 16;

/** The cost of a launch, in GEMM operations. */
export function workOf(kernel: Kernel): number {
  return kernel.kind === "gemm" ? flopsOf(kernel.gemm) : kernel.loop.work * LOOP_COST;
}

/** Parts that each take about `limit` work at most, so that a run can pause between them. */
export function split(kernel: Kernel, limit: number): Kernel[] {
  if (workOf(kernel) <= limit) return [kernel];
  if (kernel.kind === "gemm") return splitGemm(kernel.gemm, limit).map((gemm) => ({ kind: "gemm", gemm }));
  return splitLoop(kernel.loop, limit / LOOP_COST).map((loop) => ({ kind: "loop", loop }));
}

export interface Launch {
  readonly group: Group;
  readonly kernel: Kernel;
  readonly operands: readonly Source[];
}

/** Copies `part` into the buffer of the group's one member. */
function copyInto(group: Group, part: Tensor, place: Partial<Layout>): Launch {
  const [whole] = group.members;
  const copy = { ...part.copy().source, isNarrow: whole.isNarrow };
  const own = { ...group, shape: squeeze(part.shape), members: [copy], stored: new Set([copy]) };
  const { loop, operands } = lowerLoop(own, place);
  return { group, kernel: { kind: "loop", loop }, operands: operands.map((x) => (x === copy ? whole : x)) };
}

function lowerJoin(group: Group): Launch[] {
  let end = 0;
  return group.members[0].args.map((part) => {
    end += sizeOf(part.shape);
    return copyInto(group, part, { offset: end - sizeOf(part.shape) });
  });
}

/** A symmetric product is computed in strips of about this many rows, from the diagonal on. Thinner ones run slower. */
const [STRIP_ROWS, MOST_STRIPS] = [96, 8];

function lowerProduct(group: Group, { labels, mirrors }: Extract<Operation, { kind: "contract" }>): Launch[] {
  const [source] = group.members;
  const result = new Tensor(source);
  const whole = { ...(planGemm(labels, [...source.args, result]) as Gemm), isNarrow: source.isNarrow };
  const [a, b] = source.args.map((arg) => arg.source);
  const launchOf = (gemm: Gemm): Launch => ({
    group,
    kernel: { kind: "gemm", gemm },
    operands: whole.swapped ? [b, a, source] : [a, b, source],
  });
  const { m, n, matrices, batch } = whole;
  const { leading } = matrices[2];
  const axes = [...(mirrors ?? "")].map((label) => labels[2].indexOf(label)).sort((x, y) => x - y);
  const isSquare =
    `${axes.map((axis) => [source.shape[axis], rowMajor(source.shape)[axis]])}` === `${[m, leading, n, 1]}`;
  const strips = isSquare && m === n ? Math.min(MOST_STRIPS, Math.ceil(n / STRIP_ROWS)) : 1;
  const edges = range(strips + 1).map((strip) => Math.floor((strip * m) / strips));
  const [extents, steps] = [batch.map(({ extent }) => extent), batch.map(({ strides }) => strides[2])];
  const products = range(strips).map((i) => blockOf(whole, edges[i], edges[i], edges[i + 1] - edges[i], n - edges[i]));
  const copies = range(strips - 1).map((i) => {
    const [top, bottom] = [edges[i + 1], edges[i + 2]];
    const above = result.view([...extents, bottom - top, top], [...steps, 1, leading], top);
    return copyInto(group, above, { strides: [...steps, leading, 1], offset: top * leading });
  });
  return [...products.map(launchOf), ...copies];
}

export function lower(group: Group): Launch[] {
  const [{ operation }] = group.members;
  if (operation.kind === "join") return lowerJoin(group);
  if (operation.kind === "contract") return lowerProduct(group, operation);
  const { loop, operands } = lowerLoop(group);
  return [{ group, kernel: { kind: "loop", loop }, operands }];
}
