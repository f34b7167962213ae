// The rule for the larger of two values.

import type { Tensor } from "../../../kernels/tensor.js";
import type { Node } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { activationRule } from "./activation.js";
import type { Context } from "./context.js";
import { RowMap } from "./map.js";
import { Zonotope } from "./zonotope.js";

/** p ∘ a + q ∘ b. */
function mixed(p: Tensor, a: Zonotope, q: Tensor, b: Zonotope): Zonotope {
  const [first, second] = [Approx.of(p), Approx.of(q)];
  return Zonotope.of(
    first.mul(a.centre).add(second.mul(b.centre)),
    a.deviation.through(RowMap.diagonal(first)).plus(b.deviation.through(RowMap.diagonal(second))),
  );
}

/**
 * max(a, b) = a + relu(b − a) = b + relu(a − b). Each element starts from the operand whose centre is higher. From a mask's
 * huge negative constant, the sum would cancel, and leave a rounding error of that size.
 */
export function maxRule(node: Node<"max">, a: Zonotope, b: Zonotope, context: Context): Zonotope {
  const isFirst = a.centre.sub(b.centre).step();
  const isSecond = isFirst.neg().add(1);
  const sign = isSecond.sub(isFirst);
  const higher = mixed(isFirst, a, isSecond, b);
  const relu = { ...node, op: "activation", args: { x: node }, curve: "relu" } as const;
  const excess = activationRule(relu, mixed(sign, a, sign.neg(), b), context);
  return Zonotope.of(Approx.of(higher.centre).add(excess.centre), higher.deviation.plus(excess.deviation));
}
