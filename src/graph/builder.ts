// Makes nodes. Equal nodes are one object, moves are composed, and constants are folded where that is exact.

import { range, sameShape } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { InputError } from "../errors.js";
import type { Host } from "../onnx/model.js";
import type { Curve } from "./curve.js";
import { columnsOf, foldExactly, hostOf, slice, valuesOf } from "./host.js";
import { type Draft, type Node, nodesOf, operandsOf } from "./ir.js";

/** Row-major positions: element (i, j) of a `rows` × `width` matrix is `at(i, j)`. */
export function indexMap(rows: number, width: number, at: (row: number, column: number) => number): Int32Array {
  const index = new Int32Array(rows * width);
  for (let row = 0, i = 0; row < rows; row++)
    for (let column = 0; column < width; column++) index[i++] = at(row, column);
  return index;
}

function isIdentity(index: Int32Array): boolean {
  for (let i = 0; i < index.length; i++) if (index[i] !== i) return false;
  return true;
}

export const isScalar = ({ rows, width }: Node): boolean => rows === 1 && width === 1;

export class Builder {
  private count = 0;
  private readonly known = new Map<string, Node[]>();

  /** The node for `draft`, as it stands. */
  make(draft: Draft, rows: number, width: number): Node {
    if (!(rows * width > 0)) throw new InputError("an empty tensor takes part in the computation");
    const describe = (key: string, value: unknown): unknown => {
      if (key === "args")
        return Object.entries(value as Record<string, Node | undefined>).map(([name, arg]) => arg && name + arg.id);
      return ["id", "rows", "width", "varies", "index", "values"].includes(key) ? undefined : value;
    };
    const scalar = draft.op === "constant" && rows * width === 1 ? valuesOf(draft.values)[0] : "";
    const key = `${rows}×${width} ${scalar} ${JSON.stringify(draft, describe)}`;
    const twins = this.known.get(key) ?? [];
    const twin = twins.find((node) => {
      if (node.op === "take" && draft.op === "take") return sameShape(node.index, draft.index);
      if (node.op !== "constant" || draft.op !== "constant" || scalar !== "") return true;
      const [a, b] = [node.values, draft.values];
      return a.data === b.data && a.offset === b.offset && sameShape(a.stride, b.stride);
    });
    if (twin) return twin;
    const varies = draft.op === "input" || operandsOf(draft).some((operand) => operand.varies);
    const node = { ...draft, id: this.count++, rows, width, varies };
    twins.push(node);
    this.known.set(key, twins);
    return node;
  }

  input(rows: number, width: number): Node {
    return this.make({ op: "input", args: {} }, rows, width);
  }

  /** `values` is a matrix. */
  constant(values: Host): Node {
    return this.make({ op: "constant", args: {}, values }, values.shape[0], values.shape[1]);
  }

  scalar(value: number): Node {
    return this.constant(hostOf([value], [1, 1]));
  }

  take(x: Node, index: Int32Array, width: number): Node {
    const rows = index.length / width;
    if (rows === x.rows && width === x.width && isIdentity(index)) return x;
    if (x.op === "take")
      return this.take(
        x.args.x,
        index.map((at) => (at < 0 ? at : x.index[at])),
        width,
      );
    if (x.op !== "constant") return this.make({ op: "take", args: { x }, index }, rows, width);
    const [from, taken] = [valuesOf(x.values), new Float64Array(index.length)];
    for (let i = 0; i < index.length; i++) if (index[i] >= 0) taken[i] = from[index[i]];
    return this.constant(hostOf(taken, [rows, width]));
  }

  /** The listed rows and columns of x, which is repeated along an axis where it has only one. */
  select(x: Node, rows: readonly number[], columns: readonly number[] = range(x.width)): Node {
    const isRun = (list: readonly number[], extent: number): boolean =>
      list[0] + list.length <= extent && list.every((at, i) => at === list[0] + i);
    if (isRun(rows, x.rows) && isRun(columns, x.width)) {
      if (rows.length === x.rows && columns.length === x.width) return x;
      if (x.op === "constant")
        return this.constant(slice(slice(x.values, 0, rows[0], rows.length), 1, columns[0], columns.length));
    }
    if (x.op === "constant" && x.width > 1 && rows.length === x.rows && isRun(rows, x.rows))
      return this.constant(columnsOf(x.values, columns));
    const at = (row: number, column: number): number =>
      (x.rows === 1 ? 0 : rows[row] * x.width) + (x.width === 1 ? 0 : columns[column]);
    return this.take(x, indexMap(rows.length, columns.length, at), columns.length);
  }

  /** A sum, a product or a maximum. An operand that varies comes first, and is repeated explicitly. */
  combine(op: "add" | "mul" | "max", first: Node, second: Node, selects = false): Node {
    const [rows, width] = [Math.max(first.rows, second.rows), Math.max(first.width, second.width)];
    const folded = first.op === "constant" && second.op === "constant" && foldExactly(op, first.values, second.values);
    if (folded) return this.constant(folded);
    const ordered = second.varies && !first.varies ? [second, first] : [first, second];
    const [a, b] = ordered.map((x) => (x.varies ? this.select(x, range(rows), range(width)) : x));
    const neutral = { add: 0, mul: 1, max: Number.NEGATIVE_INFINITY }[op];
    const isNeutral = a.varies && b.op === "constant" && valuesOf(b.values).every((value: number) => value === neutral);
    return isNeutral ? a : this.make({ op, args: { a, b }, ...(selects && { selects }) }, rows, width);
  }

  add(a: Node, b: Node): Node {
    return this.combine("add", a, b);
  }

  mul(a: Node, b: Node): Node {
    return this.combine("mul", a, b);
  }

  linear(x: Node, weight: Node): Node {
    return this.make({ op: "linear", args: { x, weight } }, x.rows, weight.width);
  }

  activation(x: Node, curve: Curve | "relu"): Node {
    return this.make({ op: "activation", args: { x }, curve }, x.rows, x.width);
  }

  /** `node` with each operand replaced by one of the same shape. */
  withOperands(node: Node, replace: (operand: Node) => Node): Node {
    if (operandsOf(node).every((operand) => replace(operand) === operand)) return node;
    if (node.op === "take") return this.take(replace(node.args.x), node.index, node.width);
    const entries = Object.entries<Node | undefined>(node.args).map(([name, operand]) => [
      name,
      operand && replace(operand),
    ]);
    return this.make({ ...node, args: Object.fromEntries(entries) }, node.rows, node.width);
  }

  /** Rebuilds the graph from its leaves up, replacing each node for which one of `rules` has an equivalent. */
  *rewrite(root: Node, rules: readonly ((node: Node, builder: Builder) => Node | undefined)[]): Task<Node> {
    const rebuilt = new Map<Node, Node>();
    for (const node of nodesOf(root)) {
      const current = this.withOperands(node, (operand) => rebuilt.get(operand) as Node);
      rebuilt.set(
        node,
        rules.reduce((best, rule) => rule(best, this) ?? best, current),
      );
      yield;
    }
    return rebuilt.get(root) as Node;
  }
}
