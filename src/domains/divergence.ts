// Bounds the divergence from one distribution of the next token to that of any input in the region.
//
// Let the logits over the temperature be log p + u, less any one constant. As log x ≤ x − 1,
//
//   KL(p‖q) = log Σ pᵥ·exp(uᵥ) − Σ pᵥuᵥ ≤ Σ pᵥ·(exp(uᵥ) − 1 − uᵥ) ≤ Σ pᵥkᵥuᵥ²,
//
// where kᵥ = 1/2 + rᵥ·exp(rᵥ)/6 for |uᵥ| ≤ rᵥ. Now uᵥ = eᵥ + δ·wᵥ, with δ in the last hidden row's ellipsoid E(S). So the
// root of that sum is at most √(Σ pkeᵥ²) + √λ, where λ is the largest eigenvalue of S·Σ pkwᵥwᵥᵀ.

import { arrange, einsum } from "../../kernels/einsum.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { InputError } from "../errors.js";
import { asLayer } from "../graph/fusion/curves.js";
import type { Node } from "../graph/ir.js";
import { Approx } from "./approx.js";
import { MANY_POSITIONS } from "./index.js";
import { constants } from "./interval.js";
import type { Region } from "./region.js";
import { chunksOf } from "./zonotope/chunks.js";
import { topEigenvalue } from "./zonotope/ellipsoid.js";
import { propagateZonotopes } from "./zonotope/index.js";

const ROOM = 2 ** 25;

/** `root` holds logits, and `p` [rows, vocabulary] has positive weights that stand for the distribution, for its rows `rows`. */
export function* divergenceBounds(
  root: Node,
  region: Region,
  rows: readonly number[],
  p: Tensor,
  temperature: number,
): Task<Tensor> {
  const layer = asLayer(root);
  if (!layer) throw new InputError("a radius needs a model whose logits come straight from a linear layer");
  const settings = {
    isExact: region.positions.length < MANY_POSITIONS,
    isJoint: false,
    degree: 1,
    room: ROOM,
  } as const;
  const [hidden, constant] = [yield* propagateZonotopes(layer.x, region, settings), constants()];
  const [weight, bias, cooling] = [
    constant(layer.weight),
    layer.bias && constant(layer.bias),
    Approx.of(temperature).apply("recip"),
  ];
  const bounds = chunksOf(rows.length, layer.weight.rows * root.width, ROOM).map((list) => {
    const [own, given] = [list.map((i) => rows[i]), Approx.of(p.rows(list))];
    const weights = given.div(given.sum(-1));
    const product = Approx.einsum("iD,Dv->iv", hidden.centre.rows(own), weight);
    const logits = bias ? product.add(bias.shape[0] === 1 ? bias : bias.rows(own)) : product;
    const gaps = logits.mul(cooling).sub(given.apply("log"));
    // The constant is free, and the means under p make the sum least.
    const e = Approx.of(gaps.sub(gaps.value.mul(weights.value).sum(-1)).magnitude());
    const w = weight
      .arrange("dv->zdv")
      .pool(-2)
      .sub(arrange(einsum("dv,iv->id", weight.value, weights.value), "id", "idz"));
    const set = hidden.deviation.alone(own).enclosure();
    const r = Approx.of(set.top()).apply("sqrt").mul(w.norm(-2)).arrange("izv->iv").mul(cooling).add(e);
    const pk = weights.mul(r.mul(r.apply("exp")).div(6).add(0.5));
    const scaled = w.mul(Approx.of(pk.root()).arrange("iv->izv"));
    const top = topEigenvalue(
      Approx.einsum("iAB,iBC->iAC", set.matrix, Approx.einsum("iAV,iBV->iAB", scaled, scaled, true)),
    );
    const moved = Approx.of(Approx.of(top).root()).arrange("iyz->iy").mul(cooling);
    return moved.add(pk.mul(e).mul(e).sum(-1).root()).apply("square").upper();
  });
  return Tensor.join(bounds);
}
