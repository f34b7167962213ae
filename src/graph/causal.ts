// Causal graphs: those in which a token's row depends on the others only by attending to earlier ones.

import { range, sameShape } from "../../kernels/shape.js";
import { type Builder, indexMap } from "./builder.js";
import { LEAST_FLOAT32, visibility } from "./fusion/mask.js";
import { tabulate } from "./host.js";
import { isRowwise, type Node, nodesOf } from "./ir.js";

/** Old exports hide later keys by this bias. Its exponential is 0 in float64 too. */
const MASKED = -1e4;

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

function keepsOrder(node: Node, length: number): boolean {
  if (node.op === "take") return columnsTaken(node) !== undefined;
  if (node.op !== "attention") return node.op !== "matmul";
  const { x, memory, bias } = node.args;
  if (!sameShape(node.queries, range(length))) return false;
  if (memory) return !memory.varies;
  const sees = visibility(bias, MASKED) ?? (() => true);
  const hidesLater = (row: number): boolean => range(length).every((key) => key <= row % length || !sees(row, key));
  return x.rows === length && range(node.heads * length).every(hidesLater);
}

export function isCausal(root: Node): boolean {
  return nodesOf(root).every((node) => !node.varies || node.op === "input" || keepsOrder(node, root.rows));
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
