// Attention with one ellipsoid over all tokens. The linear part is exact, and the product rule takes the second order.
//
// Let u be the centred scores' change, β its bilinear part, exp(u) = 1 + u + u²/2 + ρ, and t = 1 − 1/Z. Then
//
//   Σ P′ⱼcⱼ = Σ Pⱼcⱼ·(linearⱼ + βⱼ + uⱼ²/2 + ρⱼ − t·(exp(uⱼ) − 1)),
//   P′ⱼ − Pⱼ = Pⱼ·(uⱼ + φⱼ/Z − t·(1 + uⱼ)).
//
// The terms β, u² and u·δv are bilinear. The others are of third order, and are boxed for each head and query.

import { arrange, einsum } from "../../../../kernels/einsum.js";
import { range } from "../../../../kernels/shape.js";
import { Tensor } from "../../../../kernels/tensor.js";
import { Approx } from "../../approx.js";
import { Ellipsoid } from "../ellipsoid.js";
import { mixSets } from "../linear.js";
import { RowMap } from "../map.js";
import { softmaxRemainder, spanOf } from "../softmax.js";
import { Deviation } from "../zonotope.js";
import { acrossHeads, type Centre, centreOf, type Layer, viaQuery } from "./centre.js";
import { compose, joinHeads } from "./compose.js";
import { type Attended, afterCentring, bilinearScores, contractOf, type Operands, projected } from "./contract.js";

/** [i, h·j, h·k]: a map [h, i, j, k] that keeps the heads apart. */
function withinHeads(map: Approx): Approx {
  const [heads, rows, from, to] = map.shape;
  const blocks = Approx.einsum("hiJK,hg->ihJgK", map, Tensor.eye(heads));
  return blocks.reshape([rows, heads * from, heads * to]);
}

/** Gives the last two axes, which run across the heads, an axis for the head each. */
function byHead(matrix: Approx, heads: number): Approx {
  const size = matrix.shape[matrix.shape.length - 1] / heads;
  return matrix.reshape([...matrix.shape.slice(0, -2), heads, size, heads, size]);
}

/** The product rule for Σ left·right over one index of each head: `summed` of left, and the other one of right. */
function contracted(spec: string, left: Ellipsoid, right: Ellipsoid, heads: number): Ellipsoid {
  const blocks = Approx.einsum(spec, byHead(left.matrix, heads), byHead(right.unfolded(), heads));
  const [count, , size] = blocks.shape;
  return new Ellipsoid(blocks.reshape([count, heads * size, heads * size]), left.pairs);
}

/** [h, i, j] as a scale for rows that run across heads and keys. */
const asScale = (x: Approx): Approx => acrossHeads(x.arrange("hij->izhj"));

/** To first order: the centred scores, as rows [h·j], and the heads' output. */
function linearParts(
  at: Centre,
  { x, queries, memory }: Operands,
  centring: Approx,
): Record<"scores" | "output", Deviation> {
  const through = (asking: Deviation, answering: Deviation, own: Approx, others: Approx): Deviation => {
    const width = own.shape[2] * own.shape[3];
    const mixed = answering.through(RowMap.mixing(acrossHeads(others)), width);
    return mixed.plus(asking.rows(queries).through(RowMap.dense(acrossHeads(own)), width));
  };
  // How token l moves its own score.
  const slopes = Approx.einsum("lDhA,ihA->ilhD", at.key, at.q).mul(at.scale.arrange("hil->ilhz"));
  const asking = x.collapsed();
  const scores = through(
    asking,
    x === memory ? asking : memory.collapsed(),
    Approx.einsum("iDhA,hijA->iDhj", at.query, at.keys),
    Approx.einsum("ilhD,hilj->ilDhj", slopes, centring),
  );
  const viaKeys = Approx.einsum("ilhD,hilB->ilDhB", slopes, at.pulls);
  const viaValues = Approx.einsum("hil,lDhB->ilDhB", at.weights, at.value);
  return { scores, output: through(x, memory, viaQuery(at), viaKeys.add(viaValues)) };
}

export function attendJointly(layer: Layer, operands: Operands): Attended {
  const { x, queries, memory, metric } = operands;
  const [heads, rows, count] = layer.weights.shape;
  const at = centreOf(layer, range(rows));
  const centring = Approx.of(Tensor.eye(count)).sub(at.weights.arrange("hil->hilz"));
  const { scores, output } = linearParts(at, operands, centring);

  const values = projected(at.value, memory).set;
  const bilinear = bilinearScores(at, projected(at.query, x.alone(queries)).set, projected(at.key, memory).set);
  const firstOrder = arrange(scores.extents().reshape([rows, heads, count]), "ihj", "hij");
  const radius = afterCentring(at, bilinear).add(firstOrder).magnitude();
  const { change, phi, shrink } = softmaxRemainder(at.weights, radius);
  const r = Approx.of(radius);
  const ofScores = phi.sub(r.mul(r).mul(0.5)).add(shrink.mul(phi.add(r)));
  // φ/Z − t·(1 + u) lies between −t·(1 + r) and φ + t·max(0, r − 1).
  const ofWeights = shrink
    .mul(r.add(1))
    .upper()
    .max(phi.add(shrink.mul(r.sub(1).upper().max(0))).upper());
  const boxed = [
    spanOf(at.weights.mul(ofScores).magnitude(), at.offsets),
    mixSets(at.weights.mul(ofWeights).magnitude(), values.matrix),
  ];
  const higher = Ellipsoid.sum(boxed.map((matrix) => new Ellipsoid(matrix)));

  const [asking, answering] = [x, memory].map((deviation) => deviation.enclosure(true));
  const [dk, dv] = [at.key, at.value].map((weight) => answering.image(acrossHeads(weight)));
  const dq = asking.rows(queries).image(acrossHeads(at.query));
  const beta = contracted("phAgB,jlhAgB->phjgl", dq, dk, heads).scaled(asScale(at.scale));
  const u = Ellipsoid.settled(Ellipsoid.sum([scores.enclosure(true), beta.image(withinHeads(centring))]));
  const pulls = withinHeads(at.pulls);
  const parts = [
    // As Σ Pⱼcⱼ = 0, β needs no centring where it multiplies cⱼ.
    beta.image(pulls),
    u.times(u).image(pulls.mul(0.5)),
    contracted("phJgL,JLhAgB->phAgB", u.scaled(asScale(at.weights)), dv, heads),
  ];
  const sizes = parts.reduce(
    (sum, part) =>
      sum.add(
        arrange(einsum("ihaha->hi", byHead(part.byRow().matrix, heads).value), "hi", "hiyz")
          .abs()
          .apply("sqrt"),
      ),
    higher.size(),
  );
  const fresh = compose([...parts, joinHeads(higher, metric).joint()], metric);
  return {
    centre: acrossHeads(at.output.arrange("hib->ihb")),
    deviation: output.plus(Deviation.fresh(fresh)),
    contract: contractOf(at, radius, change, values, sizes),
  };
}
