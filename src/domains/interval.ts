// The interval domain: a box, as a midpoint and a radius. It also encloses the constants of the other domains.

import { finish, type Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { evaluateCurve } from "../graph/curve.js";
import { type Arithmetic, evaluationRules, meanOf } from "../graph/evaluate.js";
import type { Node } from "../graph/ir.js";
import { walk } from "../graph/walk.js";
import { Approx } from "./approx.js";
import { type Region, rowRadii } from "./region.js";
import { roundUp } from "./rounding.js";

/** A weight is least when its own score is lowest and all the others are highest, and the reverse. */
function softmax(x: Approx): Approx {
  const shift = x.upper().reduce("max", [-1]);
  const [low, high] = [x.lower(), x.upper()].map((end) => Approx.of(end).sub(shift).apply("exp"));
  const [least, most] = [low.lower().max(0), high.upper()];
  // Taking a term back out of its sum can cancel, so each side is kept within what a sum of such terms can be.
  const others = (terms: Tensor): Approx => Approx.of(terms).sum(-1).sub(terms);
  const lower = Approx.of(least).div(Approx.of(others(most).upper()).add(least).upper());
  const upper = Approx.of(most).div(Approx.of(others(least).lower().max(0)).add(most).lower().max(most));
  return Approx.between(lower.lower().max(0), upper.upper().min(1));
}

/** The mean square is kept from going negative, and no element of the result can pass √width. */
function normalise(y: Approx, epsilon: number): Approx {
  const variance = meanOf(y.apply("square"), INTERVALS).add(epsilon);
  const [least, most] = [variance.upper(), variance.lower().max(epsilon)].map((end) =>
    Approx.of(end).apply("sqrt").apply("recip"),
  );
  const limit = roundUp(Tensor.of(y.shape[y.shape.length - 1]).apply("sqrt"));
  return y.mul(Approx.between(least.lower(), most.upper())).intersect(Approx.within(Tensor.of(0), limit));
}

export const INTERVALS: Arithmetic<Approx> = {
  lift: Approx.of,
  einsum: Approx.einsum,
  activate: (curve, x) =>
    curve === "relu" ? Approx.between(x.lower().max(0), x.upper().max(0)) : evaluateCurve(curve, x, Approx.of),
  max: (a, b) => Approx.between(a.lower().max(b.lower()), a.upper().max(b.upper())),
  softmax,
  normalise,
};

/** Encloses nodes that do not depend on the input, each once. */
export function constants(): (node: Node) => Approx {
  const known = new Map<Node, Approx>();
  const rules = evaluationRules(INTERVALS, () => {
    throw new Error("a constant depends on the input");
  });
  return (node) => {
    if (!known.has(node)) known.set(node, finish(walk(node, rules)));
    return known.get(node) as Approx;
  };
}

/** A ball of any of the three norms lies in the box of its radius. */
export function propagateIntervals(
  root: Node,
  region: Region,
  after?: (node: Node, value: Approx) => Approx,
): Task<Approx> {
  return walk(
    root,
    evaluationRules(INTERVALS, () => Approx.within(region.centre, rowRadii(region))),
    { after },
  );
}
