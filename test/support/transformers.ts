// Tiny seeded transformers, in the spellings that exporters use.

import { range } from "../../kernels/shape.js";
import { BOOL, INT64, Writer } from "./onnx.js";

export const LEAST_FLOAT = -3.4028234663852886e38;

export const ACTIVATIONS = {
  relu: (w, x) => w.op("Relu", [x]),
  tanh: (w, x) => w.op("Tanh", [x]),
  sigmoid: (w, x) => w.op("Sigmoid", [x]),
  silu: (w, x) => w.op("Mul", [x, w.op("Sigmoid", [x])]),
  gelu: (w, x) => w.op("Gelu", [x]),
  geluTanh: (w, x) => w.op("Gelu", [x], { approximate: "tanh" }),
  spelledGelu(w, x) {
    const rise = w.op("Add", [w.op("Erf", [w.op("Div", [x, w.scalar(Math.SQRT2)])]), w.scalar(1)]);
    return w.op("Mul", [w.op("Mul", [x, rise]), w.scalar(0.5)]);
  },
  spelledGeluTanh(w, x) {
    const cubic = w.op("Add", [x, w.op("Mul", [w.op("Pow", [x, w.scalar(3)]), w.scalar(0.044715)])]);
    const rise = w.op("Add", [w.op("Tanh", [w.op("Mul", [cubic, w.scalar(Math.sqrt(2 / Math.PI))])]), w.scalar(1)]);
    return w.op("Mul", [w.op("Mul", [w.scalar(0.5), x]), rise]);
  },
};

const spread = (w, y) => w.op("Sqrt", [w.op("Add", [w.mean(w.op("Pow", [y, w.scalar(2)]), -1), w.scalar(1e-5)])]);

export const NORMS = {
  fused: (w, x, d) => w.op("LayerNormalization", [x, w.noise([d], 0.2, 1), w.noise([d], 0.2)]),
  spelled(w, x, d) {
    const y = w.op("Sub", [x, w.mean(x, -1)]);
    return w.op("Add", [w.op("Mul", [w.op("Div", [y, spread(w, y)]), w.noise([d], 0.2, 1)]), w.noise([d], 0.2)]);
  },
  rms: (w, x, d) => w.op("Mul", [w.noise([d], 0.2, 1), w.op("Mul", [x, w.op("Reciprocal", [spread(w, x)])])]),
  /** Divides by σ + ε, which is another function, and is not fused. */
  unfused(w, x) {
    const y = w.op("Sub", [x, w.mean(x, -1)]);
    return w.op("Div", [y, w.op("Add", [w.op("Sqrt", [w.mean(w.op("Mul", [y, y]), -1)]), w.scalar(0.01)])]);
  },
};

const causal = (n, seen, hidden) => range(n * n).map((i) => (i % n <= Math.floor(i / n) ? seen : hidden));

const MASKS = {
  none: (_, scores) => scores,
  padding(w, scores, { n }) {
    const hidden = w.op("Sub", [w.scalar(1), w.op("Cast", [w.reshape("b", [1, 1, n])], { to: w.type })]);
    return w.op("Add", [scores, w.op("Mul", [hidden, w.scalar(LEAST_FLOAT)])]);
  },
  infinite: (w, scores, { n }) => w.op("Add", [scores, w.tensor(causal(n, 0, Number.NEGATIVE_INFINITY), [n, n])]),
  filled: (w, scores, { n }) => w.op("Where", [w.tensor(causal(n, 1, 0), [n, n], BOOL), scores, w.scalar(-1e4)]),
  relative: (w, scores, { n, heads }) => w.op("Add", [scores, w.noise([heads, n, n])]),
};

/** A rotary embedding of x [..., n, heads, size], with its angles computed in the graph. */
function rotate(w, x, { n, places = w.tensor(range(n), [n, 1, 1]) }, size) {
  const angles = w.op("MatMul", [
    places,
    w.tensor(
      range(size).map((i) => 0.7 ** (i % (size / 2))),
      [1, size],
    ),
  ]);
  const [first, second] = [0, size / 2].map((start) =>
    w.op("Slice", [x, w.ints([start]), w.ints([start + size / 2]), w.ints([-1])]),
  );
  const turned = w.op("Concat", [w.op("Neg", [second]), first], { axis: -1 });
  return w.op("Add", [w.op("Mul", [x, w.op("Cos", [angles])]), w.op("Mul", [turned, w.op("Sin", [angles])])]);
}

/** With `grouped`, all heads share one key and one value. With `bent`, the keys are not linear, so nothing fuses. */
export function attention(w, x, spec, memory = x) {
  const { d, heads, lead = [1], mask = "none", packed, einsum, rotary, grouped, bent } = spec;
  const [size, at] = [d / heads, lead.length];
  const parts = packed
    ? w.op("Split", [w.dense(x, d, 3 * d)], { axis: -1, ...(w.opset >= 18 && { num_outputs: 3 }) }, 3)
    : range(3).map((i) => w.dense(i > 0 ? memory : x, d, grouped && i > 0 ? size : d));
  const [q, k, v] = parts.map((part, i) => {
    const split = w.reshape(bent && i === 1 ? w.op("Tanh", [part]) : part, [
      ...lead,
      -1,
      grouped && i > 0 ? 1 : heads,
      size,
    ]);
    return w.op("Expand", [rotary && i < 2 ? rotate(w, split, spec, size) : split, w.ints([heads, size])]);
  });
  const turned = (part, order) =>
    w.op("Transpose", [part], { perm: [...range(at), ...order.map((axis) => axis + at)] });
  const root = w.op("Sqrt", [w.op("Div", [w.scalar(1), w.op("Sqrt", [w.scalar(size)])])]);
  const scores = einsum
    ? w.op("Div", [w.op("Einsum", [q, k], { equation: "bqhd,bkhd->bhqk" }), w.scalar(Math.sqrt(size))])
    : w.op("MatMul", [w.op("Mul", [turned(q, [1, 0, 2]), root]), w.op("Mul", [turned(k, [1, 2, 0]), root])]);
  let weights = w.op("Softmax", [(MASKS[mask] ?? mask)(w, scores, spec)], { axis: at + 2 });
  if (mask === "infinite" || spec.guarded) weights = w.op("Where", [w.op("IsNaN", [weights]), w.scalar(0), weights]);
  const mixed = einsum
    ? w.op("Einsum", [weights, v], { equation: "bhqk,bkhd->bqhd" })
    : turned(w.op("MatMul", [weights, turned(v, [1, 0, 2])]), [1, 0, 2]);
  return w.dense(w.reshape(mixed, [...lead, -1, d]), d, d);
}

/** With `ids`, it takes token ids as "a" and, under a padding mask, the mask as "b". Otherwise it takes embeddings as "x". */
export function transformer(options = {}) {
  const spec = {
    n: 4,
    d: 6,
    heads: 2,
    layers: 1,
    classes: 3,
    lead: [1],
    activation: "spelledGelu",
    norm: "spelled",
    pool: 0,
    ...options,
  };
  const { n, d, lead, layers, preNorm, gated, pool, ids } = spec;
  const w = new Writer(spec);
  let x = ids ? w.op("Gather", [w.noise([20, d]), w.input("a", [...lead, n], INT64)]) : w.input("x", [...lead, n, d]);
  if (spec.mask === "padding") w.input("b", [...lead, n], INT64);
  x = w.op("Add", [x, w.noise([n, d], 0.5)]);
  const norm = (y) => NORMS[spec.norm](w, y, d);
  const residual = (y, branch) => (preNorm ? w.op("Add", [y, branch(norm(y))]) : norm(w.op("Add", [y, branch(y)])));
  const mlp = (y) => {
    const hidden = ACTIVATIONS[spec.activation](w, w.dense(y, d, 2 * d));
    return w.dense(gated ? w.op("Mul", [hidden, w.dense(y, d, 2 * d)]) : hidden, 2 * d, d);
  };
  for (let layer = 0; layer < layers; layer++)
    x = residual(
      residual(x, (y) => attention(w, y, spec)),
      mlp,
    );
  const pooled = pool === "mean" ? w.mean(x, -2, 0) : w.op("Gather", [x, w.ints([pool], [])], { axis: lead.length });
  const logits = w.dense(w.op("Tanh", [w.dense(pooled, d, d)]), d, spec.classes);
  return { ...spec, bytes: w.finish(spec.head ? w.op(spec.head, [logits], { axis: -1 }) : logits) };
}

/** `fused` says whether every attention, norm and MLP in it should be recognised. */
export const ZOO = {
  "post-norm, opset 9": { fused: true, opset: 9, layers: 2 },
  "pre-norm, causal, packed projections": {
    fused: true,
    opset: 14,
    preNorm: true,
    packed: true,
    mask: "infinite",
    pool: 2,
    activation: "spelledGeluTanh",
    layers: 2,
  },
  "no batch axis, mean pooling, opset 21": {
    fused: true,
    opset: 21,
    lead: [],
    pool: "mean",
    norm: "fused",
    activation: "gelu",
    packed: true,
  },
  "einsum, filled mask, ReLU": { fused: true, opset: 13, einsum: true, mask: "filled", pool: -1, activation: "relu" },
  "RMSNorm, relative bias": {
    fused: true,
    opset: 20,
    preNorm: true,
    norm: "rms",
    mask: "relative",
    activation: "geluTanh",
    pool: "mean",
  },
  "rotary, grouped queries, gated MLP": {
    fused: true,
    d: 8,
    preNorm: true,
    norm: "rms",
    rotary: true,
    grouped: true,
    gated: true,
    activation: "silu",
    mask: "infinite",
    pool: 2,
    layers: 2,
  },
  "nothing fused": {
    fused: false,
    norm: "unfused",
    bent: true,
    gated: true,
    activation: "silu",
    mask: "infinite",
    pool: 3,
  },
};
