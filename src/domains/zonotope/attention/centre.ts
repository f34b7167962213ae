// Attention at the centre, and its derivatives there.
//
// Labels: h, g heads; i queries; j, l keys; a, b features of a head; d the model's features; e input symbols.

import type { Tensor } from "../../../../kernels/tensor.js";
import { attend, maskPart } from "../../../graph/evaluate.js";
import { type Node, productsOf } from "../../../graph/ir.js";
import { Approx } from "../../approx.js";
import { INTERVALS } from "../../interval.js";

export interface Layer {
  /** The three projections, as [token, d, h, a]. Without a rotary embedding, one matrix serves all tokens. */
  readonly query: Approx;
  readonly key: Approx;
  readonly value: Approx;
  /** [token, h, a] */
  readonly q: Approx;
  readonly k: Approx;
  readonly v: Approx;
  /** P and s, as [h, i, j]. */
  readonly weights: Approx;
  readonly scale: Approx;
}

/** A layer for some of its queries, with what takes memory for each pair of a query and a key. */
export interface Centre extends Layer {
  /** O, as [h, i, b]. */
  readonly output: Approx;
  /** cⱼ and Pⱼcⱼ, as [h, i, j, b]. */
  readonly offsets: Approx;
  readonly pulls: Approx;
  /** sⱼkⱼ less its mean under P, as [h, i, j, a]: how a query moves the centred scores. */
  readonly keys: Approx;
}

export function layerOf(node: Node<"attention">, x: Tensor, memory: Tensor, constant: (node: Node) => Approx): Layer {
  const { args, heads } = node;
  const { q, k, v, weights } = attend(INTERVALS, constant, node, Approx.of(x), Approx.of(memory));
  const [query, key, value] = (["query", "key", "value"] as const).map((role) => {
    const matrices = productsOf(node, role).map(({ weight, scale: factors }) => {
      const matrix = constant(weight).arrange("df->zdf");
      return factors ? matrix.mul(constant(factors).arrange("if->izf")) : matrix;
    });
    const sum = matrices.reduce((a, b) => a.add(b));
    return sum.reshape([...sum.shape.slice(0, 2), heads, args[role].width / heads]);
  });
  const scale = args.scale ? maskPart(constant(args.scale), weights.shape) : Approx.of(1).expand(weights.shape);
  return { query, key, value, q, k, v, weights, scale };
}

/** Of a projection, the matrices of these tokens. */
export const forTokens = (weight: Approx, list: readonly number[]): Approx =>
  weight.shape[0] === 1 ? weight : weight.rows(list);

export function centreOf(layer: Layer, list: readonly number[]): Centre {
  const [weights, scale] = [layer.weights, layer.scale].map((x) =>
    x.arrange("hij->ihj").rows(list).arrange("ihj->hij"),
  );
  const output = Approx.einsum("hij,jhb->hib", weights, layer.v);
  const offsets = layer.v.arrange("jhb->hzjb").sub(output.arrange("hib->hizb"));
  const scaled = layer.k.arrange("jha->hzja").mul(scale.arrange("hij->hijz"));
  const keys = scaled.sub(Approx.einsum("hij,hija->hia", weights, scaled).arrange("hia->hiza"));
  const pulls = offsets.mul(weights.arrange("hij->hijz"));
  const [query, q] = [forTokens(layer.query, list), layer.q.rows(list)];
  return { ...layer, query, q, weights, scale, output, offsets, pulls, keys };
}

/** With the pulls of the linear part, which the softmax scales by `middle`, [h, i, 1]. */
export const dampedBy = (at: Centre, middle: Tensor): Centre => ({
  ...at,
  pulls: at.pulls.mul(middle.reshape([...middle.shape, 1])),
});

/** Makes one axis of the last two, which are a head and a place in it. */
export const acrossHeads = (x: Approx): Approx =>
  x.reshape([...x.shape.slice(0, -2), x.shape[x.shape.length - 2] * x.shape[x.shape.length - 1]]);

/** [i, d, h, b]: how the heads' output follows the query's token, through the query alone. */
export function viaQuery({ query, keys, pulls }: Centre): Approx {
  return Approx.einsum("iDhA,hiAB->iDhB", query, Approx.einsum("hijA,hijB->hiAB", keys, pulls));
}
