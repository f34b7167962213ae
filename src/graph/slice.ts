// Cuts a graph down to the rows that its output needs: one pooled row of the last layer, and no masked key.

import { range } from "../../kernels/shape.js";
import { type Builder, indexMap } from "./builder.js";
import { visibility } from "./fusion/mask.js";
import { isRowwise, type Node, nodesOf, operandsOf } from "./ir.js";

type Rows = readonly number[];

const maskRows = ({ heads, rows }: Node<"attention">, kept: Rows): number[] =>
  range(heads).flatMap((head) => kept.map((row) => head * rows + row));

/** The rows of an operand that go into the rows `kept` of `node`. */
function needed(node: Node, operand: Node, kept: Rows): Iterable<number> {
  switch (node.op) {
    case "take": {
      const rows = new Set<number>();
      for (const row of kept) {
        for (const at of node.index.subarray(row * node.width, (row + 1) * node.width))
          if (at >= 0) rows.add(Math.floor(at / operand.width));
      }
      return rows.size > 0 ? rows : [0];
    }
    case "matmul":
      return range(operand.rows);
    case "attention": {
      const { x, memory = x } = node.args;
      const queries = operand === x ? kept.map((row) => node.queries[row]) : [];
      const [sees, rows] = [visibility(node.args.bias), maskRows(node, kept)];
      const keys = range(operand === memory ? memory.rows : 0);
      return [...queries, ...keys.filter((key) => !sees || rows.some((row) => sees(row, key)))];
    }
    default:
      return kept;
  }
}

/** For each node that varies, operands first, the rows that go into the rows `rows` of `root`. */
function rowsNeeded(root: Node, rows: Rows): Map<Node, Rows> {
  const nodes = nodesOf(root).filter((node) => node.varies);
  const wanted = new Map(nodes.map((node) => [node, new Set(node === root ? rows : [])]));
  const keptRows = (node: Node): Rows =>
    node.op === "matmul" ? range(node.rows) : [...(wanted.get(node) as Set<number>)].sort((a, b) => a - b);
  for (const node of nodes.toReversed()) {
    for (const operand of operandsOf(node).filter(({ varies }) => varies)) {
      for (const row of needed(node, operand, keptRows(node))) wanted.get(operand)?.add(row);
    }
  }
  return new Map(nodes.map((node) => [node, keptRows(node)]));
}

/** The last row of the input that row `row` of `root` may depend on. */
export function lastRowRead(root: Node, row: number): number {
  const [[, rows]] = rowsNeeded(root, [row]);
  return rows[rows.length - 1];
}

export function sliceRows(root: Node, builder: Builder): Node {
  const sliced = new Map<Node, { node: Node; place: Map<number, number> }>();
  const placeOf = (node: Node, row: number): number => sliced.get(node)?.place.get(row) as number;
  /** The listed rows of an operand, by their numbers before the cut. A constant with one row keeps it. */
  const rowsOf = (operand: Node, rows: Rows, columns?: Rows): Node => {
    const cut = sliced.get(operand);
    if (cut)
      return builder.select(
        cut.node,
        rows.map((row) => placeOf(operand, row)),
      );
    return builder.select(operand, operand.rows === 1 ? [0] : rows, operand.width === 1 ? [0] : columns);
  };

  const rebuild = (node: Node, kept: Rows): Node => {
    const only = (operand: Node | undefined, rows = kept, columns?: Rows): Node | undefined =>
      operand && rowsOf(operand, rows, columns);
    const remade = (changes: Record<string, Node | undefined>, attributes = {}): Node =>
      builder.make({ ...node, ...attributes, args: { ...node.args, ...changes } } as Node, kept.length, node.width);
    switch (node.op) {
      case "take": {
        const { x } = node.args;
        const index = indexMap(kept.length, node.width, (row, column) => {
          const at = node.index[kept[row] * node.width + column];
          return at < 0 ? at : placeOf(x, Math.floor(at / x.width)) * x.width + (at % x.width);
        });
        return builder.take(sliced.get(x)?.node as Node, index, node.width);
      }
      case "matmul":
        return builder.withOperands(node, (operand) => sliced.get(operand)?.node ?? operand);
      case "attention": {
        const { x, memory, scale, bias } = node.args;
        const [own, keys] = [x, memory ?? x].map((part) =>
          [...new Set(needed(node, part, kept))].sort((a, b) => a - b),
        );
        const [maskScale, maskBias] = [scale, bias].map((part) => only(part, maskRows(node, kept), keys));
        const byToken = Object.entries<Node | undefined>(node.args)
          .filter(([name]) => /(Bias|Scale)$/.test(name))
          .map(([name, part]) => [name, only(part, name.startsWith("query") ? kept : keys)]);
        const queries = kept.map((row) => own.indexOf(node.queries[row]));
        return remade(
          {
            x: only(x, own),
            memory: only(memory, keys),
            ...Object.fromEntries(byToken),
            scale: maskScale,
            bias: maskBias,
          },
          { queries },
        );
      }
      default: {
        const rowwise = Object.entries<Node | undefined>(node.args).filter(([name]) => isRowwise(node, name));
        return remade(Object.fromEntries(rowwise.map(([name, operand]) => [name, only(operand)])));
      }
    }
  };

  for (const [node, rows] of rowsNeeded(root, range(root.rows))) {
    const kept = node.op === "input" ? range(node.rows) : rows;
    sliced.set(node, { node: rebuild(node, kept), place: new Map(kept.map((row, i) => [row, i])) });
  }
  return sliced.get(root)?.node ?? root;
}
