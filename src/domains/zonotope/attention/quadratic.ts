// The second order of attention, as one ellipsoid.
//
// Every feature f of the moving tokens is f·z for one z in the unit ball, so a quadratic term is ⟨H, zzᵀ⟩ for a symmetric
// H. As zzᵀ has Frobenius norm at most 1, any family of such terms lies in the ellipsoid of their matrices' inner products:
//
//   ⟨ab, cd⟩ = (⟨a, c⟩⟨b, d⟩ + ⟨a, d⟩⟨b, c⟩)/2.
//
// With l the centred scores' linear part, β = s·δq·δk and t = β + κl², a head's output has the term Σ pⱼ·(tⱼcⱼ + lⱼ·δvⱼ).
// Its three kinds are nearly orthogonal, so together they take far less than the sum of their own ellipsoids.
//
// Every table of inner products is [row, row, head, feature, head, feature]. A score's row is its query, and its feature its key.

import { Tensor } from "../../../../kernels/tensor.js";
import { Approx } from "../../approx.js";
import { Ellipsoid, mergeFactors } from "../ellipsoid.js";
import { Pairs } from "../pairs.js";
import type { Centre } from "./centre.js";
import type { Operands } from "./contract.js";

const turned = (table: Approx): Approx => table.arrange("iuhagb->uigbha");

/** Factors [h, i, j] on the scores of a table's first side, and of its second. */
const first = (table: Approx, factors: Approx): Approx => table.mul(factors.arrange("hij->izhjyx"));
const second = (table: Approx, factors: Approx): Approx => table.mul(factors.arrange("gul->zuyxgl"));

/** The joint ellipsoid whose matrix is this table. */
export function setOf(table: Approx): Ellipsoid {
  const [rows, , heads, size] = table.shape;
  const pairs = Pairs.all(rows);
  return Ellipsoid.settled(new Ellipsoid(pairs.fold(table.reshape([rows, rows, heads * size, heads * size])), pairs));
}

type Projections = Record<"qq" | "qk" | "qv" | "kk" | "kv" | "vv", Approx>;

/** Between the moves of the queries, keys and values. In cross-attention the two sides are independent, and are summed. */
function projectionsOf({ query, key, value }: Centre, { x, queries, memory }: Operands): Projections {
  const [asking, answering] = [x, memory].map((deviation) => Ellipsoid.settled(deviation.enclosure(true)));
  const sizes = [asking, answering].map((set) => set.size().sum(0));
  const factors = x === memory ? undefined : mergeFactors(Tensor.join(sizes), 0);
  const half = (set: Ellipsoid, side: number, weight: Approx): Approx => {
    const product = Approx.einsum("iuDE,uEgB->iuDgB", set.unfolded(), weight);
    return factors ? product.mul(factors.rows([side]).reshape([])) : product;
  };
  const table = (weight: Approx, own: Approx): Approx => Approx.einsum("iDhA,iuDgB->iuhAgB", weight, own);
  const [keys, values] = [key, value].map((weight) => half(answering, 1, weight));
  const [qk, qv] = [keys, values].map((own) =>
    factors
      ? Approx.of(0).expand([queries.length, own.shape[1], ...query.shape.slice(2), ...own.shape.slice(3)])
      : table(query, own.rows(queries)),
  );
  const qq = table(query, half(asking.rows(queries), 0, query));
  return { qq, qk, qv, kk: table(key, keys), kv: table(key, values), vv: table(value, values) };
}

export class Quadratic {
  /** The tables of δv, of l, and of β. */
  readonly values: Approx;
  readonly linear: Approx;
  readonly bilinear: Approx;
  private readonly moves: Projections;
  /** Each of δq, δk and δv with l. */
  private readonly withScores: Record<"q" | "k" | "v", Approx>;

  /** `centring` is [h, i, l, j]: how score l moves centred score j. */
  constructor(
    private readonly at: Centre,
    operands: Operands,
    centring: Approx,
  ) {
    this.moves = projectionsOf(at, operands);
    const { qq, qk, qv, kk, kv, vv } = this.moves;
    const spread = centring.mul(at.scale.arrange("hil->hilz"));
    const withScores = (withQueries: Approx, withKeys: Approx): Approx =>
      Approx.einsum("iuhAgB,gujB->iuhAgj", withQueries, at.keys).add(
        Approx.einsum("iuhAgl,gulj->iuhAgj", Approx.einsum("ilhAgB,ugB->iuhAgl", withKeys, at.q), spread),
      );
    const [q, k, v] = [withScores(qq, qk), withScores(turned(qk), kk), withScores(turned(qv), turned(kv))];
    this.withScores = { q, k, v };
    this.values = vv;
    this.linear = withScores(turned(q), turned(k));
    const products = Approx.einsum("iuhAgB,jlhAgB->iuhjgl", qq, kk).add(
      Approx.einsum("ilhAgB,juhAgB->iuhjgl", qk, turned(qk)),
    );
    this.bilinear = second(first(products, at.scale.mul(0.5)), at.scale);
  }

  /** The table of t, for κ [h, i, j]. */
  scores(kappa: Approx): Approx {
    const [{ q, k }, { linear }] = [this.withScores, this];
    const mixed = second(first(Approx.einsum("iuhAgl,juhAgl->iuhjgl", q, k), this.at.scale), kappa);
    return this.bilinear
      .add(first(linear, kappa).mul(second(linear, kappa)))
      .add(mixed)
      .add(turned(mixed));
  }

  /** The table of the heads' term, for p and κ [h, i, j]. `scores` is that of t. */
  output(p: Approx, kappa: Approx, scores: Approx): Approx {
    const [{ q, k, v }, { qv, kv, vv }, { scale, offsets }] = [this.withScores, this.moves, this.at];
    const [pulls, linear, lv] = [offsets.mul(p.arrange("hij->hijz")), second(this.linear, p), turned(v)];
    // Between t and Σ pl·δv.
    const viaProducts = Approx.einsum("iuhAgl,jlhAgB->iuhjgB", second(q, p), kv).add(
      Approx.einsum("ilhAgB,juhAgl->iuhjgB", qv, second(k, p)),
    );
    const mixed = Approx.einsum("iuhjgl,ilhjgB->iuhjgB", first(linear, kappa), lv).add(
      first(viaProducts, scale.mul(0.5)),
    );
    const half = Approx.einsum(
      "hijA,iuhjgB->iuhAgB",
      pulls,
      Approx.einsum("iuhjgl,gulB->iuhjgB", scores, pulls.mul(0.5)).add(mixed),
    );
    const ofValues = Approx.einsum("iuhjgl,jlhAgB->iuhAgB", first(linear, p), vv).add(
      Approx.einsum("ilhjgB,juhAgl->iuhAgB", first(lv, p), second(v, p)),
    );
    return ofValues.mul(0.5).add(half).add(turned(half));
  }
}
