// A maximum beside a mask of −∞, as in pooling over the tokens that are not padding; and one that is a ReLU.

import { range } from "../../../kernels/shape.js";
import type { Builder } from "../builder.js";
import { valuesOf, zip } from "../host.js";
import type { Node } from "../ir.js";
import { peel, splitInfinite } from "./affine.js";

/** An operand as a finite node, and a constant that is not 0 where the operand is −∞ in place of that. */
function partsOf(builder: Builder, node: Node): { finite: () => Node; infinite: Node } {
  const none = builder.scalar(0);
  if (node.op === "constant") {
    const { bias = none, infinite = none } = splitInfinite(builder, node);
    return { finite: () => bias, infinite };
  }
  const { base, index, scale, bias: whole = none, infinite: found = none } = peel(builder, node, () => true);
  // A minimum negates its operands, which turns a +∞ among the finite terms into −∞.
  const { bias = none, infinite = none } = splitInfinite(builder, whole);
  const finite = (): Node =>
    builder.add(builder.mul(builder.take(base, index, node.width), scale ?? builder.scalar(1)), bias);
  return { finite, infinite: builder.add(found, infinite) };
}

/** max(−∞, b) = max(b, b). Where both are −∞ the result is, and the next maximum finds that in turn. */
export function fuseMaskedMax(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "max") return undefined;
  const [a, b] = [node.args.a, node.args.b].map((operand) => partsOf(builder, operand));
  if (a.infinite.op !== "constant" || b.infinite.op !== "constant") return undefined;
  const flags = [a.infinite.values, b.infinite.values];
  if (!zip(flags, (x, y) => x + y).data.some(Boolean)) return undefined;
  const table = (entry: (x: number, y: number) => number): Node => builder.constant(zip(flags, entry));
  const [first, second] = [a, b].map(({ finite }) => builder.select(finite(), range(node.rows), range(node.width)));
  const either = (takesFirst: (x: number, y: number) => boolean): Node =>
    builder.add(
      builder.mul(
        first,
        table((x, y) => Number(takesFirst(x, y))),
      ),
      builder.mul(
        second,
        table((x, y) => Number(!takesFirst(x, y))),
      ),
    );
  return builder.add(
    builder.combine(
      "max",
      either((x) => x === 0),
      either((_, y) => y !== 0),
    ),
    table((x, y) => (x && y ? Number.NEGATIVE_INFINITY : 0)),
  );
}

/** As a ReLU, it can join the layers around it. */
export function fuseRelu(node: Node, builder: Builder): Node | undefined {
  if (node.op !== "max" || !node.varies || node.args.b.op !== "constant") return undefined;
  return valuesOf(node.args.b.values).some(Boolean) ? undefined : builder.activation(node.args.a, "relu");
}
