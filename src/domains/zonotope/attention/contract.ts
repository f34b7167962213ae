// What is bounded for each head, in either domain: its scores, its weights and its output.

import { arrange } from "../../../../kernels/einsum.js";
import type { Tensor } from "../../../../kernels/tensor.js";
import { Approx } from "../../approx.js";
import { Ellipsoid } from "../ellipsoid.js";
import type { Ledger } from "../ledger.js";
import type { Deviation } from "../zonotope.js";
import type { Centre } from "./centre.js";

/** Upper bounds for each query and head, as [i, h]. Each is a radius around the value at the zonotope's centre. */
export interface Contract<T = Tensor> {
  /** Of any score, centred under the head's own softmax. */
  readonly scores: T;
  /** Of any attention weight. */
  readonly weights: T;
  /** Of the head's output, in the 2-norm. */
  readonly output: T;
  /** Not a bound: the rough size of the output's part beyond first order. */
  readonly remainder: T;
}

/** How a projection moves with its tokens. */
export interface Projected {
  /** The generators' images, [h, token, e, a]. */
  readonly vectors?: Approx;
  /** The remainder's matrix times the weights, [token, d, h, a], and its image in each head, [h, token, a, a]. */
  readonly half: Approx;
  readonly rest: Approx;
  /** Around both parts, [h, token]. */
  readonly set: Ellipsoid;
}

export function projected(weight: Approx, deviation: Deviation): Projected {
  const [{ generators }, remainder] = [deviation, deviation.remainder()];
  const vectors = generators && Approx.einsum("jED,jDhA->hjEA", generators.vectors, weight);
  const half = Approx.einsum("jCD,jDgA->jCgA", remainder.matrix, weight);
  const rest = Approx.einsum("jChB,jChA->hjBA", weight, half);
  const exact = vectors ? [generators.symbols.enclose(vectors)] : [];
  return { vectors, half, rest, set: Ellipsoid.sum([...exact, new Ellipsoid(rest)]) };
}

/** From bounds on each score's own move, those once it is centred: key j counts 1 − Pⱼ times, and each other l Pₗ times. */
export const afterCentring = ({ weights }: Centre, radii: Approx): Approx =>
  radii.mul(weights.mul(-2).add(1)).add(weights.mul(radii).sum(-1));

/** Bounds |s·δq·δk|, [h, i, j]. It is at most the square root of the top eigenvalue of Q·K, which both of these bound. */
export function bilinearScores({ scale }: Centre, queries: Ellipsoid, keys: Ellipsoid): Approx {
  const product = Approx.of(arrange(queries.top(), "hiyz", "hiy"))
    .mul(arrange(keys.top(), "hjyz", "hyj"))
    .root();
  const least = product.min(Approx.einsum("hiAB,hjAB->hij", queries.matrix, keys.matrix).root());
  return Approx.of(scale.mul(least).magnitude());
}

/** `radius` and `change` bound the scores and the weights, `values` holds the δvⱼ, and `sizes` is [h, i, 1, 1]. */
export function contractOf(
  at: Centre,
  radius: Tensor,
  change: Tensor,
  values: Ellipsoid,
  sizes: Tensor,
): Contract<Approx> {
  // The output moves by Σ (P′ⱼ − Pⱼ)·cⱼ, and by a convex mix of the δvⱼ.
  const reach = Approx.of(change).mul(at.offsets.norm(-1).reshape(change.shape)).sum(-1);
  const output = reach.add(arrange(values.radius().reduce("max", [1]), "hjyz", "hyz")).upper();
  const byQuery = (x: Tensor): Approx => Approx.of(x.reshape(radius.shape.slice(0, 2)).transpose());
  return {
    scores: byQuery(radius.reduce("max", [-1])),
    weights: byQuery(change.reduce("max", [-1])),
    output: byQuery(output),
    remainder: byQuery(sizes),
  };
}

export interface Operands {
  /** The tokens that ask, of which `queries` are used, and those that answer. In self-attention they are one object. */
  readonly x: Deviation;
  readonly queries: readonly number[];
  readonly memory: Deviation;
  readonly metric: Tensor;
  readonly room: number;
  readonly ledger?: Ledger;
}

/** What a rule finds, before the output projection. */
export interface Attended {
  /** [i, h·b] */
  readonly centre: Approx;
  readonly deviation: Deviation;
  readonly contract: Contract<Approx>;
}
