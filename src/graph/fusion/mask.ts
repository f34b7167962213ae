// Attention masks: moves them into their softmax, and reads which keys they hide.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import type { Builder } from "../builder.js";
import { estimateOf, X } from "../curve.js";
import { zip } from "../host.js";
import { HIDDEN, type Mask, type Node, operandsOf } from "../ir.js";
import { peel } from "./affine.js";
import { asNumber } from "./curves.js";

export const LEAST_FLOAT32 = -3.4028234663852886e38;

/** Beside a bias this low, float32 keeps no fraction of a score, and so gives other weights than the real numbers do. */
const ABSORBING = -1e7;

export type Table = (row: number, column: number) => number;

/** The elements of a constant that is made by moves, sums and products. Any other part of it counts as `unknown`. */
export function tableOf(node: Node, unknown = Number.NaN): Table {
  const { rows, width } = node;
  const repeated =
    (table: Table): Table =>
    (row, column) =>
      table(rows === 1 ? 0 : row, width === 1 ? 0 : column);
  if (node.op === "constant") return repeated((row, column) => node.values.get(row, column));
  if (node.op === "take") {
    const [a, from] = [tableOf(node.args.x, unknown), node.args.x.width];
    return repeated((row, column) => {
      const at = node.index[row * width + column];
      return at < 0 ? 0 : a(Math.floor(at / from), at % from);
    });
  }
  if (node.op === "add" || node.op === "mul") {
    const [a, b] = operandsOf(node).map((operand) => tableOf(operand, unknown));
    return node.op === "add"
      ? (row, column) => a(row, column) + b(row, column)
      : (row, column) => a(row, column) * b(row, column);
  }
  const value = estimateOf(asNumber(node, 8) ?? X);
  return () => (Number.isNaN(value) ? unknown : value);
}

/** For each row of a bias, whether each of its keys may be visible. */
export function visibility(bias: Node | undefined): ((row: number, key: number) => boolean) | undefined {
  const table = bias && tableOf(bias);
  return table && ((row, key) => !(table(row, key) <= HIDDEN));
}

export function checkVisible({ scale, bias }: Mask): void {
  if (!bias) return;
  const [term, factor] = [tableOf(bias, 0), scale && tableOf(scale)];
  const [rows, keys] = [Math.max(bias.rows, scale?.rows ?? 1), range(Math.max(bias.width, scale?.width ?? 1))];
  const sees = (row: number, key: number): boolean => term(row, key) > (factor?.(row, key) === 0 ? HIDDEN : ABSORBING);
  if (!range(rows).every((row) => keys.some((key) => sees(row, key))))
    throw new InputError("the attention mask hides every key from a token that the output depends on");
}

/** −∞ becomes the least float32. Either way the key's weight underflows, and the exponential's error covers both. */
function withHidden(builder: Builder, bias: Node | undefined, infinite: Node | undefined): Node | undefined {
  if (!infinite) return bias;
  if (infinite.op !== "constant") throw new InputError("an infinite mask is selected by a computed condition");
  const hide = (finite: Node<"constant">): Node =>
    builder.constant(zip([infinite.values, finite.values], (flag, value) => (flag ? LEAST_FLOAT32 : value)));
  if (bias?.op === "constant") return hide(bias);
  const hidden = hide(builder.scalar(0) as Node<"constant">);
  return bias ? builder.add(bias, hidden) : hidden;
}

/** Inside the softmax, a mask's huge values meet no rounding term but the exponential's. */
export function fuseMask(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "softmax") return undefined;
  const { base, index, scale, bias, infinite } = peel(builder, node.args.x, () => true);
  const args = { x: builder.take(base, index, node.width), scale, bias: withHidden(builder, bias, infinite) };
  return builder.make({ op: "softmax", args }, node.rows, node.width);
}
