// Causal graphs: those in which a token's row depends on the others only by attending to earlier ones.

import { range, sameShape } from "../../kernels/shape.js";
import { isPausePoint, type Task } from "../../kernels/task.js";
import { type Builder, indexMap } from "./builder.js";
import { LEAST_FLOAT32, tableOf } from "./fusion/mask.js";
import { tabulate } from "./host.js";
import { attentionsOf, HIDDEN, isRowwise, type Node, nodesOf } from "./ir.js";

/** Old exports lower the scores of later keys by this much, and no more. */
const MASKED = -1e4;

/** A score this far below the best of its row has a weight of 0, in float64 too. */
const UNDERFLOW = 800;

/** The columns that a `take` copies from each row into the same row, if that is all it does. */
export function columnsTaken({ args: { x }, index, width }: Node<"take">): Int32Array | undefined {
  const columns = index.slice(0, width);
  const expected = (i: number): number =>
    columns[i % width] < 0 ? -1 : Math.floor(i / width) * x.width + columns[i % width];
  return columns.every((at) => at < x.width) && index.every((at, i) => at === expected(i)) ? columns : undefined;
}

/** A move of the same columns in each of `rows` rows. */
export const repeatColumns = (columns: Int32Array, rows: number, from: number): Int32Array =>
  indexMap(rows, columns.length, (row, column) => (columns[column] < 0 ? -1 : row * from + columns[column]));

/**
 * For each layer whose mask is finite, how large ‖query‖·‖key‖ may be in any head before a later key can get any weight.
 * No score is further than |scale|·‖query‖·‖key‖ from its bias, so twice that must leave a later key `UNDERFLOW` below a token's own.
 */
export type Causality = ReadonlyMap<Node, number>;

/** That limit for one layer of self-attention: ∞ if it hides later keys outright, and NaN if it does not hide them. */
function* limitOf({ args: { scale, bias }, heads, rows }: Node<"attention">): Task<number> {
  if (!bias) return rows === 1 ? Number.POSITIVE_INFINITY : Number.NaN;
  const [term, factor] = [tableOf(bias), scale ? tableOf(scale) : () => 1];
  let [gap, largest] = [Number.POSITIVE_INFINITY, 0];
  for (let row = 0; row < heads * rows; row++) {
    if (isPausePoint(row)) yield;
    for (let own = row % rows, key = own + 1; key < rows; key++) {
      const later = term(row, key);
      if (later <= HIDDEN) continue;
      if (!(later <= MASKED)) return Number.NaN;
      gap = Math.min(gap, term(row, own) - later);
      largest = Math.max(largest, Math.abs(factor(row, own)), Math.abs(factor(row, key)));
    }
  }
  return gap > UNDERFLOW ? (gap - UNDERFLOW) / (2 * largest) : Number.NaN;
}

const causalities = new WeakMap<Node, Causality | undefined>();

/** Nothing, if the graph is not recognisably causal. */
export function* causalityOf(root: Node): Task<Causality | undefined> {
  if (!causalities.has(root)) causalities.set(root, yield* findCausality(root));
  return causalities.get(root);
}

function* findCausality(root: Node): Task<Causality | undefined> {
  const limits = new Map<Node, number>();
  for (const node of nodesOf(root).filter(({ varies }) => varies)) {
    if (node.op === "matmul" || (node.op === "take" && !columnsTaken(node))) return undefined;
    if (node.op !== "attention") continue;
    const { x, memory } = node.args;
    if (!sameShape(node.queries, range(root.rows)) || (memory ? memory.varies : x.rows !== root.rows)) return undefined;
    const limit = memory ? Number.POSITIVE_INFINITY : yield* limitOf(node);
    if (Number.isNaN(limit)) return undefined;
    if (Number.isFinite(limit)) limits.set(node, limit);
  }
  return limits;
}

/** Whether some layer of self-attention gives the key at `position` no mask at all, for a query before it. */
export function attendsAhead(root: Node, position: number): boolean {
  return attentionsOf(root).some(({ args: { x, memory, bias }, queries }) => {
    const row = queries.findIndex((query) => query < position);
    if (memory || row < 0 || x.rows <= position) return false;
    return !bias || tableOf(bias, 0)(row, position) > MASKED;
  });
}

/**
 * A causal graph for a tree of tokens in place of a sequence, so that texts share the rows of their common prefixes.
 * Row i follows row `parents[i]`, which comes before it, or starts the text where that is −1.
 */
export function branched(root: Node, builder: Builder, parents: readonly number[]): Node {
  const lineages: number[][] = [];
  for (const [row, parent] of parents.entries()) lineages.push([...(lineages[parent] ?? []), row]);
  const [rows, places] = [parents.length, lineages.map(({ length }) => length - 1)];
  const rebuilt = new Map<Node, Node>();
  const select = (part: Node, list: readonly number[], columns = range(part.width)): Node =>
    builder.select(part, part.rows === 1 ? [0] : list, part.width === 1 ? [0] : columns);

  const rebuild = (node: Node): Node => {
    if (node.op === "input") return builder.input(rows, node.width);
    if (node.op === "take") {
      const index = repeatColumns(columnsTaken(node) as Int32Array, rows, node.args.x.width);
      return builder.take(rebuilt.get(node.args.x) as Node, index, node.width);
    }
    const entries = Object.entries<Node | undefined>(node.args).map(([name, part]) => [
      name,
      part && (rebuilt.get(part) ?? (isRowwise(node, name) ? select(part, places) : part)),
    ]);
    const args = Object.fromEntries(entries);
    if (node.op !== "attention") return builder.make({ ...node, args }, rows, node.width);
    const { memory } = node.args;
    const byHead = range(node.heads).flatMap((head) => places.map((place) => head * node.rows + place));
    const [scale, bias = builder.scalar(0)] = [node.args.scale, node.args.bias].map(
      (part) => part && select(part, byHead, memory ? undefined : places),
    );
    const hidden = tabulate([byHead.length, rows], (i) =>
      lineages[Math.floor(i / rows) % rows].includes(i % rows) ? 0 : LEAST_FLOAT32,
    );
    const masked = { ...args, scale, bias: memory ? bias : builder.add(bias, builder.constant(hidden)) };
    return builder.make({ ...node, args: masked, queries: range(rows) }, rows, node.width);
  };
  for (const node of nodesOf(root)) if (node.varies) rebuilt.set(node, rebuild(node));
  return rebuilt.get(root) as Node;
}
