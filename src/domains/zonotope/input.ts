// The region as a zonotope. A move of the input, such as into an image's patches, is taken straight from the balls.

import { range } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { take } from "../../graph/evaluate.js";
import type { Node } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { movingRows, type Region, tableOf } from "../region.js";
import { Ellipsoid } from "./ellipsoid.js";
import type { Symbols } from "./generators.js";
import { flattened } from "./slab.js";
import { Deviation, Zonotope } from "./zonotope.js";

/**
 * The squared length of a row that holds these symbols, at radius 1. Under ℓ∞ each may be 1. Otherwise each ball adds
 * at most the number of copies of its most frequent symbol, as the ℓ1 ball lies in the ℓ2 ball.
 */
function squaredReach(held: Float64Array, { norm, centre }: Region): number {
  const moving = held.filter((symbol) => symbol >= 0);
  if (norm === "inf") return moving.length;
  const [copies, most] = [new Map<number, number>(), new Map<number, number>()];
  for (const symbol of moving) {
    const [ball, count] = [Math.floor(symbol / centre.shape[1]), (copies.get(symbol) ?? 0) + 1];
    copies.set(symbol, count);
    most.set(ball, Math.max(most.get(ball) ?? 0, count));
  }
  return [...most.values()].reduce((a, b) => a + b, 0);
}

/**
 * Without `symbols`, each row starts in an ellipsoid. That takes no memory for generators, but attention then forgets
 * that tokens move together.
 */
export function inputRule(node: Node<"input" | "take">, region: Region, symbols?: Symbols): Zonotope {
  const { rows, width } = node;
  const from = region.centre.shape[1];
  /** The symbol behind each element, or −1. */
  const heldAt = (positions: readonly number[]): Float64Array => {
    const ranks = new Map(positions.map((position, rank) => [position, rank]));
    return new Float64Array(rows * width).map((_, i) => {
      const at = node.op === "take" ? node.index[i] : i;
      const rank = at < 0 ? undefined : ranks.get(Math.floor(at / from));
      return rank === undefined ? -1 : rank * from + (at % from);
    });
  };
  const moved = (x: Tensor): Tensor =>
    node.op === "take" && x.shape.length > 0 ? take(node, x, { lift: Tensor.of }) : x;
  const [centre, radius] = [Approx.of(moved(region.centre)), moved(region.radius)];
  if (symbols) {
    const numbers = Tensor.data(Float64Array.from(range(symbols.count)), [symbols.count, 1]);
    const isHeld = tableOf(region, [rows, 1, width], heldAt).sub(numbers).abs().step().neg().add(1);
    const byRow = (x: Tensor): Tensor => x.expand([rows, width]).reshape([rows, 1, width]);
    if (!region.slab) return Zonotope.of(centre, Deviation.linear(symbols, Approx.of(isHeld.mul(byRow(radius)))));
    const [{ shift, reach, dent }, axis] = [flattened(region, region.slab), moved(region.slab.axis)];
    const along = dent.mul(movingRows(region, region.slab.axis).reshape([symbols.count, 1]));
    const vectors = Approx.of(isHeld)
      .sub(along.mul(byRow(axis)))
      .mul(reach);
    return Zonotope.of(centre.add(shift.mul(axis)), Deviation.linear(symbols, vectors));
  }
  const factors = tableOf(region, [rows, width], (positions) => {
    const held = heldAt(positions);
    const reach = range(rows).map((row) => squaredReach(held.subarray(row * width, (row + 1) * width), region));
    return held.map((symbol, i) => (symbol < 0 ? 0 : reach[Math.floor(i / width)]));
  });
  const entries = Approx.of(radius).apply("square").mul(factors);
  return Zonotope.of(centre, Deviation.fresh(Ellipsoid.diagonal(entries.upper())));
}
