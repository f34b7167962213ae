// The rule for self-attention: a contract for each head, composed through the output projection.
//
// With P the weights and O the output at the centre, and cⱼ = vⱼ − O, the output moves by
//
//   Σ P′ⱼcⱼ + Σ Pⱼ·δvⱼ + Σ (P′ⱼ − Pⱼ)·δvⱼ,
//
// and score j by sⱼ·(δq·kⱼ + q·δkⱼ + δq·δkⱼ). The softmax's own expansion handles the first sum.
//
// Labels: h, g heads; i queries; j keys; a, b features of a head; d the model's features; e input symbols.

import { arrange, einsum } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { attend, maskPart, project } from "../../graph/evaluate.js";
import { type Node, productsOf } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { Ellipsoid, mergeFactors } from "./ellipsoid.js";
import { mixSets } from "./linear.js";
import { RowMap } from "./map.js";
import { softmaxRemainder, spanOf } from "./softmax.js";
import { Deviation, type Generators, Zonotope } from "./zonotope.js";

/** Upper bounds for each head and query, as [h, i]. Each is a radius around the value at the zonotope's centre. */
export interface Contract {
  /** Of any score, centred under the head's own softmax. */
  readonly scores: Tensor;
  /** Of any attention weight. */
  readonly weights: Tensor;
  /** Of the head's output, in the 2-norm. */
  readonly output: Tensor;
  /** Not a bound: the rough size of the output's part beyond first order. */
  readonly remainder: Tensor;
}

/** Attention at the centre. */
interface Centre {
  readonly queries: readonly number[];
  /** The three projections, as [token, d, h, a]. Without a rotary embedding, one matrix serves all tokens. */
  readonly query: Approx;
  readonly key: Approx;
  readonly value: Approx;
  /** [i, h, a] and [j, h, a]. */
  readonly q: Approx;
  readonly k: Approx;
  /** P and s, as [h, i, j]. */
  readonly weights: Approx;
  readonly scale: Approx;
  /** cⱼ, as [h, i, j, b]. */
  readonly offsets: Approx;
  /** sⱼkⱼ less its mean under P, as [h, i, j, a]: how a query moves the centred scores. */
  readonly keys: Approx;
}

/** What one part of the input's deviation does to first order. */
interface FirstOrder {
  /** A bound on the centred scores, [h, i, j]. */
  readonly scores: Tensor;
  /** Ellipsoids around δq, δk and δv, as [h, token]. */
  readonly sets: readonly Ellipsoid[];
}

const meanUnder = (weights: Approx, x: Approx): Approx =>
  Approx.einsum("hij,hija->hia", weights, x).arrange("hia->hiza");

/** The input symbols pass through exactly. `vectors` is the heads' output, as [i, e, h·b]. */
function throughGenerators(at: Centre, { symbols, vectors }: Generators): FirstOrder & { vectors: Approx } {
  const dq = Approx.einsum("iED,iDhA->hiEA", vectors.rows(at.queries), at.query);
  const [dk, dv] = [at.key, at.value].map((weight) => Approx.einsum("jED,jDhA->hjEA", vectors, weight));
  const scores = Approx.einsum("hiEA,jhA->hijE", dq, at.k)
    .add(Approx.einsum("ihA,hjEA->hijE", at.q, dk))
    .mul(at.scale.arrange("hij->hijz"));
  const centred = scores.sub(Approx.einsum("hij,hijE->hiE", at.weights, scores).arrange("hie->hize"));
  const pulls = at.offsets.mul(at.weights.arrange("hij->hijz"));
  const output = Approx.einsum("hijE,hijB->hiEB", scores, pulls).add(Approx.einsum("hij,hjEB->hiEB", at.weights, dv));
  return {
    scores: symbols.support(centred),
    sets: [dq, dk, dv].map((part) => symbols.enclose(part)),
    vectors: output
      .arrange("hieb->iehb")
      .reshape([at.queries.length, symbols.count, output.shape[0] * output.shape[3]]),
  };
}

/** [i, j]: 1 where key j is query i's own token. */
function ownKeys({ queries, k }: Centre): Tensor {
  return Tensor.eye(k.shape[0]).rows(queries);
}

/** [i, d, h·b]: how the heads' output follows the query's own token, through its query, its key and its value. */
function ownJacobian(at: Centre): Approx {
  const own = ownKeys(at);
  const [key, value] = [at.key, at.value].map((weight) => (weight.shape[0] === 1 ? weight : weight.rows(at.queries)));
  const pulls = at.offsets.mul(at.weights.arrange("hij->hijz"));
  const viaQuery = Approx.einsum("iDhA,hiAB->iDhB", at.query, Approx.einsum("hijA,hijB->hiAB", at.keys, pulls));
  const ownPull = Approx.einsum("hij,hijb->ihb", at.scale.mul(own), pulls);
  const viaKey = Approx.einsum("ihD,ihB->iDhB", Approx.einsum("iDhA,ihA->ihD", key, at.q), ownPull);
  const viaValue = Approx.einsum("ih,iDhB->iDhB", Approx.einsum("hij,ij->ih", at.weights, own), value);
  const [rows, width, heads, size] = viaValue.shape;
  return viaQuery
    .add(viaKey)
    .add(viaValue)
    .reshape([rows, width, heads * size]);
}

/**
 * The tokens' remainders are independent. Another token j moves the output of head h by αₕ·δvₕ + uₕ·yₕ, where α = Pⱼ,
 * u = Pⱼsⱼcⱼ and yₕ = qₕ·δkₕ. `others` encloses the sum of these, from the covariances of δv and δk, in O(n²d²).
 */
function throughRemainder(at: Centre, remainder: Ellipsoid): FirstOrder & { others: Ellipsoid } {
  const pushed = (set: Ellipsoid, weight: Approx): Approx => Approx.einsum("jCD,jDgA->jCgA", set.matrix, weight);
  const [pushedKey, pushedValue] = [pushed(remainder, at.key), pushed(remainder, at.value)];
  const qq = Approx.einsum("iChB,iChA->hiBA", at.query, pushed(remainder.rows(at.queries), at.query));
  const [kk, vk, vv] = [
    [at.key, pushedKey],
    [at.value, pushedKey],
    [at.value, pushedValue],
  ].map(([weight, half]) => Approx.einsum("jChB,jCgA->jhBgA", weight, half));
  const vy = Approx.einsum("jhBgA,igA->ijhBg", vk, at.q);
  const yy = Approx.einsum("ijhBg,ihB->ijhg", Approx.einsum("jhBgA,igA->ijhBg", kk, at.q), at.q);

  const fromQuery = Approx.einsum("hijB,hijB->hij", Approx.einsum("hijA,hiAB->hijB", at.keys, qq), at.keys).root();
  const keyRadius = yy.arrange("ijhh->hij").root();
  // Centring makes key j count 1 − Pⱼ times, and each other key l count Pₗ times.
  const fromKey = Approx.of(at.scale.mul(keyRadius).magnitude());
  const scores = fromKey.mul(at.weights.mul(-2).add(1)).add(at.weights.mul(fromKey).sum(-1)).add(fromQuery).magnitude();
  const sets = [qq, kk.arrange("jhbha->hjba"), vv.arrange("jhbha->hjba")].map((matrix) => new Ellipsoid(matrix));

  const alpha = at.weights.mul(ownKeys(at).neg().add(1));
  const u = at.offsets.mul(alpha.mul(at.scale).arrange("hij->hijz"));
  const reach = alpha.value
    .mul(arrange(sets[2].size(), "hjyz", "hyj"))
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
  return { scores, sets, others: Ellipsoid.settled(covariance.reshape([rows, heads * size, heads * size])) };
}

/** |δq·δk| is at most the square root of the top eigenvalue of Q·K, which both of these bound. */
function bilinearScores(queries: Ellipsoid, keys: Ellipsoid): Tensor {
  const [topQuery, topKey] = [queries, keys].map((set) => set.top());
  const product = Approx.of(arrange(topQuery, "hiyz", "hiy"))
    .mul(arrange(topKey, "hjyz", "hyj"))
    .root();
  return product.min(Approx.einsum("hiAB,hjAB->hij", queries.matrix, keys.matrix).root());
}

/** Each head's contract: beyond first order, its output lies in `set`, [h, i], around `shift`, [h, i, b]. */
function contracts(at: Centre, parts: readonly FirstOrder[]): { shift: Approx; set: Ellipsoid; summary: Contract } {
  const [queries, keys, values] = [0, 1, 2].map((i) => Ellipsoid.sum(parts.map(({ sets }) => sets[i])));
  const bilinear = Approx.of(at.scale.mul(bilinearScores(queries, keys)).magnitude());
  const centred = bilinear.mul(at.weights.mul(-2).add(1)).add(at.weights.mul(bilinear).sum(-1));
  const radius = parts.reduce((sum, { scores }) => sum.add(scores), centred).magnitude();
  const { shift, spread, change } = softmaxRemainder(at.weights, radius);
  // As Σ Pⱼcⱼ = 0, the bilinear term needs no centring where it multiplies cⱼ.
  const ofWeights = spanOf(spread.add(at.weights.mul(bilinear)).magnitude(), at.offsets);
  const set = Ellipsoid.sum([ofWeights, mixSets(change, values.matrix)].map((matrix) => new Ellipsoid(matrix)));
  // The output moves by Σ (P′ⱼ − Pⱼ)·cⱼ, and by a convex mix of the δvⱼ.
  const reach = Approx.of(change).mul(at.offsets.norm(-1).reshape(change.shape)).sum(-1);
  const output = reach.add(arrange(values.radius().reduce("max", [1]), "hjyz", "hyz")).upper();
  const summary = {
    scores: radius.reduce("max", [-1]),
    weights: change.reduce("max", [-1]),
    output,
    remainder: set.size(),
  };
  return { shift: Approx.einsum("hij,hijb->hib", shift, at.offsets), set, summary };
}

/** Heads are summed as independent sets, and then with `others`, each weighed by its size after the projection. */
function compose(heads: Ellipsoid, others: Ellipsoid, out: Approx | undefined): Ellipsoid {
  const [count, rows, size] = heads.matrix.shape;
  const metric = out ? einsum("ad,bd->ab", out.value, out.value) : Tensor.eye(count * size);
  const headSizes = einsum("hiab,hahb->hi", heads.matrix.value, metric.reshape([count, size, count, size]))
    .abs()
    .apply("sqrt");
  const weighted = heads.matrix.mul(arrange(mergeFactors(headSizes, 0), "hi", "hiyz"));
  const blocks = Approx.einsum("hiAB,hg->ihAgB", weighted, Tensor.eye(count)).reshape([
    rows,
    count * size,
    count * size,
  ]);
  const sizes = [headSizes.sum(0), einsum("iab,ab->i", others.matrix.value, metric).abs().apply("sqrt")];
  return Ellipsoid.sum(
    [new Ellipsoid(blocks), others],
    sizes.map((own) => own.reshape([rows, 1, 1])),
  );
}

export function attentionRule(
  node: Node<"attention">,
  x: Zonotope,
  constant: (node: Node) => Approx,
  report?: (contract: Contract) => void,
): Zonotope {
  const { args, heads, queries, rows, width } = node;
  const { q, k, v, weights } = attend(INTERVALS, constant, node, Approx.of(x.centre));
  const [query, key, value] = (["query", "key", "value"] as const).map((role) => {
    const matrices = productsOf(node, role).map(({ weight, scale: factors }) => {
      const matrix = constant(weight).arrange("df->zdf");
      return factors ? matrix.mul(constant(factors).arrange("if->izf")) : matrix;
    });
    const sum = matrices.reduce((a, b) => a.add(b));
    return sum.reshape([...sum.shape.slice(0, 2), heads, args[role].width / heads]);
  });
  const scale = args.scale ? maskPart(constant(args.scale), weights.shape) : Approx.of(1).expand(weights.shape);
  const output = Approx.einsum("hij,jhb->hib", weights, v);
  const offsets = v.arrange("jhb->hzjb").sub(output.arrange("hib->hizb"));
  const scaledKeys = k.arrange("jha->hzja").mul(scale.arrange("hij->hijz"));
  const at: Centre = {
    queries,
    query,
    key,
    value,
    q,
    k,
    weights,
    scale,
    offsets,
    keys: scaledKeys.sub(meanUnder(weights, scaledKeys)),
  };

  const { generators } = x.deviation;
  const exact = generators && throughGenerators(at, generators);
  const rest = throughRemainder(at, x.deviation.remainder());
  const { shift, set, summary } = contracts(at, exact ? [exact, rest] : [rest]);
  report?.(summary);

  const out = args.out && constant(args.out);
  const own = x.deviation
    .withoutGenerators()
    .rows(queries)
    .through(RowMap.dense(ownJacobian(at)), args.value.width);
  const inner = own
    .plus(exact && Deviation.linear(generators.symbols, exact.vectors))
    .plus(Deviation.fresh(compose(set, rest.others, out)));
  const centre = output.add(shift).arrange("hib->ihb").reshape([rows, args.value.width]);
  return Zonotope.of(
    project(INTERVALS, constant, centre, args.out),
    out ? inner.through(RowMap.dense(out), width) : inner,
  );
}
