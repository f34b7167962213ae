// Attention with an ellipsoid for each token. The tokens' remainders are independent, and queries run in chunks.

import { arrange } from "../../../../kernels/einsum.js";
import { Tensor } from "../../../../kernels/tensor.js";
import { Approx } from "../../approx.js";
import { chunksOf, joined } from "../chunks.js";
import { Ellipsoid, mergeFactors } from "../ellipsoid.js";
import { mixSets } from "../linear.js";
import { RowMap } from "../map.js";
import { softmaxRemainder, spanOf } from "../softmax.js";
import { Deviation } from "../zonotope.js";
import { acrossHeads, type Centre, centreOf, dampedBy, forTokens, type Layer, viaQuery } from "./centre.js";
import { compose, joinHeads } from "./compose.js";
import {
  type Attended,
  afterCentring,
  bilinearScores,
  contractOf,
  type Operands,
  type Projected,
  projected,
} from "./contract.js";

/** The symbols pass through exactly. These are their scores, [h, i, j, e]. */
function scoresOf(at: Centre, dq: Approx | undefined, dk: Approx | undefined): Approx | undefined {
  const parts = [
    dq && Approx.einsum("hiEA,jhA->hijE", dq, at.k),
    dk && Approx.einsum("ihA,hjEA->hijE", at.q, dk),
  ].filter((part) => part !== undefined);
  return parts.length === 0 ? undefined : parts.reduce((a, b) => a.add(b)).mul(at.scale.arrange("hij->hijz"));
}

/** And this is their part of the heads' output, [i, e, h·b]. */
function outputOf(at: Centre, scores: Approx, dv: Approx | undefined): Approx {
  const moved = Approx.einsum("hijE,hijB->hiEB", scores, at.pulls);
  return acrossHeads((dv ? moved.add(Approx.einsum("hij,hjEB->hiEB", at.weights, dv)) : moved).arrange("hieb->iehb"));
}

/** [i, d, h, b]: how the heads' output follows the query's own token, `tokens[i]`, through its key and its value. */
function viaOwnKey(at: Centre, tokens: readonly number[], own: Tensor): Approx {
  const [key, value] = [at.key, at.value].map((weight) => forTokens(weight, tokens));
  const pull = Approx.einsum("hij,hijb->ihb", at.scale.mul(own), at.pulls);
  const viaKey = Approx.einsum("ihD,ihB->iDhB", Approx.einsum("iDhA,ihA->ihD", key, at.q), pull);
  return viaKey.add(Approx.einsum("ih,iDhB->iDhB", Approx.einsum("hij,ij->ih", at.weights, own), value));
}

/** The covariances of the remainder's δk and δv across heads, as [j, h, b, g, a]. */
type Covariances = Record<"kk" | "vk" | "vv", Approx>;

/**
 * Another token j moves the output of head h by αₕ·δvₕ + uₕ·yₕ, where α = Pⱼ, u is sⱼ times the pull, and yₕ = qₕ·δkₕ has the
 * covariance `yy`. This encloses the sum of these in O(n²d²). `own` is 1 where a key is the query's own token.
 */
function fromOthers(at: Centre, { vk, vv }: Covariances, yy: Approx, own: Tensor | undefined): Ellipsoid {
  const vy = Approx.einsum("jhBgA,igA->ijhBg", vk, at.q);
  const keyRadius = yy.arrange("ijhh->hij").root();
  const isOther = own ? own.neg().add(1) : 1;
  const alpha = at.weights.mul(isOther);
  const u = at.pulls.mul(at.scale.mul(isOther).arrange("hij->hijz"));
  const reach = alpha.value
    .mul(arrange(new Ellipsoid(vv.arrange("jhbha->hjba")).size(), "hjyz", "hyj"))
    .add(u.norm(-1).reshape(alpha.shape).mul(keyRadius));
  const factors = mergeFactors(reach.apply("square").sum(0).apply("sqrt"), -1);
  const weighted = alpha.mul(factors);
  const values = Approx.einsum("ijhg,jhBgA->ihBgA", Approx.einsum("hij,gij->ijhg", weighted, alpha), vv);
  // The two mixed terms are each other's transpose, and only the symmetric part is kept, so one is taken twice.
  const mixed = vy
    .mul(weighted.mul(2).arrange("hij->ijhzy"))
    .add(Approx.einsum("hijB,ijhg->ijhBg", u, yy.mul(arrange(factors, "zij", "ijzy"))));
  const covariance = values.add(Approx.einsum("ijhBg,gijA->ihBgA", mixed, u));
  const [rows, heads, size] = covariance.shape;
  return Ellipsoid.settled({ matrix: covariance.reshape([rows, heads * size, heads * size]) });
}

export function attendSeparately(layer: Layer, { x, queries, memory, metric, room, ledger }: Operands): Attended {
  const [heads, rows, count] = layer.weights.shape;
  const [keys, values]: Projected[] = [layer.key, layer.value].map((weight) => projected(weight, memory));
  const across = (weight: Approx, { half }: Projected): Approx => Approx.einsum("jChB,jCgA->jhBgA", weight, half);
  const covariances = { kk: across(layer.key, keys), vk: across(layer.value, keys), vv: across(layer.value, values) };
  const symbols = (x.generators ?? memory.generators)?.symbols;

  const attend = (list: number[]) => {
    const [at, tokens] = [centreOf(layer, list), list.map((row) => queries[row])];
    const own = x === memory ? Tensor.eye(count).rows(tokens) : undefined;
    const asking = projected(at.query, x.alone(tokens));
    const scores = scoresOf(at, asking.vectors, keys.vectors);
    const centred = scores?.sub(Approx.einsum("hij,hijE->hiE", at.weights, scores).arrange("hie->hize"));
    const yy = Approx.einsum("ijhBg,ihB->ijhg", Approx.einsum("jhBgA,igA->ijhBg", covariances.kk, at.q), at.q);
    const fromQuery = Approx.einsum("hijB,hijB->hij", Approx.einsum("hijA,hiAB->hijB", at.keys, asking.rest), at.keys);
    const bilinear = bilinearScores(at, asking.set, keys.set);
    const radius = afterCentring(at, bilinear.add(at.scale.mul(yy.arrange("ijhh->hij").root()).magnitude()))
      .add(fromQuery.root())
      .add(centred && symbols ? symbols.support(centred) : 0)
      .magnitude();
    const { middle, shift, spread, change, mean, swing } = softmaxRemainder(at.weights, radius);
    // In the linear part each δvⱼ has the middle of its weight's range.
    const damped = { ...dampedBy(at, middle), weights: Approx.of(mean) };
    // As Σ Pⱼcⱼ = 0, the bilinear term needs no centring where it multiplies cⱼ.
    const reach = spread.add(at.weights.mul(bilinear).mul(middle)).magnitude();
    const [ofWeights, ofValues] = [spanOf(reach, at.offsets), mixSets(swing, values.set.matrix)].map(
      (matrix) => new Ellipsoid(matrix),
    );
    const set = Ellipsoid.sum([ofWeights, ofValues]);
    const segments =
      ledger && Approx.einsum("hijB,hg->ihjgB", at.offsets.mul(arrange(reach, "hij", "hijz")), Tensor.eye(heads));
    return {
      centre: acrossHeads(at.output.add(Approx.einsum("hij,hijb->hib", shift, at.offsets)).arrange("hib->ihb")),
      vectors: scores && outputOf(damped, scores, values.vectors),
      segments: segments && acrossHeads(segments).reshape([list.length, heads * count, width]),
      jacobian: acrossHeads(own ? viaQuery(damped).add(viaOwnKey(damped, tokens, own)) : viaQuery(damped)),
      fresh: compose([joinHeads(ledger ? ofValues : set, metric), fromOthers(damped, covariances, yy, own)], metric)
        .matrix,
      ...contractOf(at, radius, change, values.set, set.size()),
    };
  };
  const [width] = metric.shape;
  const each = Math.max(width ** 2, heads * count * Math.max(width, symbols?.count ?? 0));
  const { centre, vectors, segments, jacobian, fresh, ...contract } = joined(chunksOf(rows, each, room).map(attend));
  const deviation = x
    .withoutGenerators()
    .rows(queries)
    .through(RowMap.dense(jacobian), width)
    .plus(vectors && symbols && Deviation.linear(symbols, vectors))
    .plus(segments && ledger?.open(segments))
    .plus(Deviation.fresh(new Ellipsoid(fresh)));
  return { centre, deviation, contract };
}
