// Attention masks: moves them into their softmax, and reads which keys they hide.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import type { Builder } from "../builder.js";
import { zip } from "../host.js";
import { HIDDEN, type Mask, type Node, operandsOf } from "../ir.js";
import { peel } from "./affine.js";

export const LEAST_FLOAT32 = -3.4028234663852886e38;

type Table = (row: number, column: number) => number;

/** The elements of a stored constant, or of moves and sums of some, such as a relative bias and a mask. */
function tableOf(node: Node): Table | undefined {
  const { rows, width } = node;
  const repeated =
    (table: Table): Table =>
    (row, column) =>
      table(rows === 1 ? 0 : row, width === 1 ? 0 : column);
  if (node.op === "constant") return repeated((row, column) => node.values.get(row, column));
  const [a, b] = node.op === "take" || node.op === "add" ? operandsOf(node).map(tableOf) : [];
  if (node.op !== "take") return a && b && ((row, column) => a(row, column) + b(row, column));
  const from = node.args.x.width;
  return (
    a &&
    repeated((row, column) => {
      const at = node.index[row * width + column];
      return at < 0 ? 0 : a(Math.floor(at / from), at % from);
    })
  );
}

/** For each row of a bias, whether each of its keys is visible. */
export function visibility(
  bias: Node | undefined,
  limit = HIDDEN,
): ((row: number, key: number) => boolean) | undefined {
  const table = bias && tableOf(bias);
  return table && ((row, key) => !(table(row, key) <= limit));
}

export function checkVisible({ bias }: Mask): void {
  const sees = visibility(bias);
  if (bias && sees && !range(bias.rows).every((row) => range(bias.width).some((key) => sees(row, key)))) {
    throw new InputError("the attention mask hides every key from a token that the output depends on");
  }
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
