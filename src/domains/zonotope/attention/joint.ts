// Attention with one ellipsoid over all tokens. The linear part is exact.
//
// Let u = l + β be the centred scores' change, with β its bilinear part. For |u| ≤ r, the series of exp(u) from order 4 is
// between 0 and ρ·u²/r², so exp(u) = 1 + u + κu² + u³/6 ± ρ/2, with κ = (1 + ρ/r²)/2. With J the softmax's Jacobian, the
// weights move by exactly N/Z, where
//
//   N = (l + (β + κl²) + κβ·(2l + β) + u³/6 ± ρ/2)·J,    1 ≤ Z ≤ 1 + Σ Pⱼφⱼ.
//
// Z is a scalar for each head and query. Write 1/Z = m ± t: then m·N is a linear part and products, and t·N a small
// multiple of N's own ellipsoid. All that is of second order in the output is one set, and the product rule takes the rest.

import { arrange } from "../../../../kernels/einsum.js";
import { range } from "../../../../kernels/shape.js";
import { Tensor } from "../../../../kernels/tensor.js";
import { Approx, FLOOR } from "../../approx.js";
import { Ellipsoid, mixFactors } from "../ellipsoid.js";
import { RowMap } from "../map.js";
import { scaleOf, softmaxRemainder } from "../softmax.js";
import { Deviation } from "../zonotope.js";
import { acrossHeads, type Centre, centreOf, dampedBy, type Layer, viaQuery } from "./centre.js";
import { compose, joinHeads } from "./compose.js";
import { type Attended, afterCentring, bilinearScores, contractOf, type Operands, projected } from "./contract.js";
import { Quadratic, setOf } from "./quadratic.js";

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

/** The product rule for Σⱼ movesⱼ·δvⱼ in each head. `values` is the table of δv. */
function timesValues(moves: Ellipsoid, values: Approx): Ellipsoid {
  const blocks = Approx.einsum("phJgL,JLhAgB->phAgB", byHead(moves.matrix, values.shape[2]), values);
  const [count, heads, size] = blocks.shape;
  return Ellipsoid.settled({ matrix: blocks.reshape([count, heads * size, heads * size]), pairs: moves.pairs });
}

/** [h, i, j] as a scale for rows that run across heads and keys. */
const asScale = (x: Approx): Approx => acrossHeads(x.arrange("hij->izhj"));

/** A linear function of the query's own token, [i, d, h, f], and of every key's, [i, l, d, h, f]. */
function linearIn({ x, queries, memory }: Operands, own: Approx, others: Approx): Deviation {
  const width = own.shape[2] * own.shape[3];
  const mixed = memory.through(RowMap.mixing(acrossHeads(others)), width);
  return mixed.plus(x.rows(queries).through(RowMap.dense(acrossHeads(own)), width));
}

/** Each head's own block, as [h, i]. */
const headsOf = (set: Ellipsoid, heads: number): Ellipsoid =>
  new Ellipsoid(byHead(set.byRow().matrix, heads).arrange("ihahb->hiab"));

/** A lower bound on 1/Z, [h, i, 1]. As φ(u) ≤ u²·φ(r)/r², Z − 1 is at most a quadratic form in u, which is in `u`. */
function leastScale({ weights }: Centre, u: Ellipsoid, radius: Tensor, phi: Approx): Approx {
  const form = weights.mul(phi).div(Approx.of(radius).apply("square")).root();
  const top = u.scaled(Approx.of(form).arrange("hij->hizj")).top();
  return Approx.of(arrange(top, "hiyz", "hiy").min(weights.mul(phi).sum(-1).upper()))
    .add(1)
    .apply("recip");
}

/**
 * Bounds the series of exp(r) from order 4, given its terms of orders 2 and 3. For a small r the difference is all rounding,
 * but the series is at most r⁴/24·(1 + r·exp(r)/5), term by term.
 */
function tailOf(r: Approx, lowOrders: Approx): Approx {
  const growth = r.apply("exp");
  const termwise = r.apply("square").apply("square").div(24).mul(r.mul(growth).div(5).add(1));
  return Approx.of(termwise.upper().min(growth.sub(1).sub(r).sub(lowOrders).upper()));
}

export function attendJointly(layer: Layer, operands: Operands): Attended {
  const { x, queries, memory, metric } = operands;
  const [heads, rows, count] = layer.weights.shape;
  const at = centreOf(layer, range(rows));
  const centring = Approx.of(Tensor.eye(count)).sub(at.weights.arrange("hil->hilz"));
  // How token l moves its own score.
  const slopes = Approx.einsum("lDhA,ihA->ilhD", at.key, at.q).mul(at.scale.arrange("hil->ilhz"));
  const own = x.collapsed([x.merged()]);
  const scores = linearIn(
    { ...operands, x: own, memory: x === memory ? own : memory.collapsed([memory.merged()]) },
    Approx.einsum("iDhA,hijA->iDhj", at.query, at.keys),
    Approx.einsum("ilhD,hilj->ilDhj", slopes, centring),
  );

  const quadratic = new Quadratic(at, operands, centring);
  const [linear, beta] = [
    scores.enclosure(true),
    Ellipsoid.settled(setOf(quadratic.bilinear).image(withinHeads(centring))),
  ];
  const u = Ellipsoid.settled(Ellipsoid.sum([linear, beta]));

  const bilinear = bilinearScores(at, projected(at.query, x.alone(queries)).set, projected(at.key, memory).set);
  const firstOrder = arrange(scores.extents().reshape([rows, heads, count]), "ihj", "hij");
  const radius = Approx.of(afterCentring(at, bilinear).magnitude().min(headsOf(beta, heads).extents()))
    .add(firstOrder)
    .add(FLOOR)
    .magnitude();
  const r = Approx.of(radius);
  const square = r.apply("square");
  const lowOrders = square.mul(r.div(6).add(0.5));
  const rho = tailOf(r, lowOrders);
  const { middle, half } = scaleOf(leastScale(at, headsOf(u, heads), radius, lowOrders.add(rho)));

  const jacobian = withinHeads(centring.mul(at.weights.arrange("hij->hizj")));
  const kappa = rho.div(square).add(1).mul(0.5);
  const table = quadratic.scores(kappa);
  const tail = acrossHeads(rho.mul(0.5).arrange("hij->ihj")).magnitude();
  // As β/2 is in β's set too, l + β/2 is in u's.
  const series = [
    beta.times(u).scaled(asScale(kappa.mul(2))),
    u
      .times(u)
      .times(u)
      .scaled(Approx.of(1).div(6).expand([1, 1, 1])),
    Ellipsoid.diagonal(mixFactors(tail, acrossHeads(at.weights.arrange("hij->ihj")).value, -1)),
  ];
  const [second, third] = [setOf(table).image(jacobian), Ellipsoid.sum(series.map((set) => set.image(jacobian)))];
  const higher = Ellipsoid.sum([second, third]);
  const whole = Ellipsoid.settled(Ellipsoid.sum([linear.image(jacobian), higher]));
  const wobble = joinHeads(
    headsOf(whole, heads).scaled(Approx.of(half).arrange("hiz->hizy")),
    Tensor.eye(heads * count),
  );
  const m = asScale(Approx.of(middle).expand(at.weights.shape));
  const [last, beyond, moves] = [third, higher, whole].map((set) =>
    Ellipsoid.settled(Ellipsoid.sum([set.scaled(m), wobble])),
  );
  const parts = [
    setOf(quadratic.output(at.weights.mul(middle), kappa, table)),
    last.image(withinHeads(at.offsets)),
    timesValues(beyond, quadratic.values),
  ];

  const damped = dampedBy(at, middle);
  const viaKeys = Approx.einsum("ilhD,hilB->ilDhB", slopes, damped.pulls);
  const output = linearIn(
    operands,
    viaQuery(damped),
    viaKeys.add(Approx.einsum("hil,lDhB->ilDhB", at.weights, at.value)),
  );
  const fresh = Ellipsoid.settled(compose(parts, metric));
  const change = headsOf(moves, heads).extents().min(softmaxRemainder(at.weights, radius).change);
  return {
    centre: acrossHeads(at.output.arrange("hib->ihb")),
    deviation: output.plus(Deviation.fresh(fresh)),
    contract: contractOf(
      at,
      radius,
      change,
      new Ellipsoid(quadratic.values.arrange("jjhahb->hjab")),
      headsOf(fresh, heads).size(),
    ),
  };
}
