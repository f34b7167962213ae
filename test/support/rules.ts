// One small model for each bound rule. Few dimensions leave little slack, so a wrong term shows.

import { range } from "../../kernels/shape.js";
import { Writer } from "./onnx.js";
import { graphOf } from "./run.js";
import { ACTIVATIONS, attention, NORMS } from "./transformers.js";

const mlp =
  (activation) =>
  (w, x, { d }) =>
    w.dense(activation(w, w.dense(x, d, 3)), 3, 1);
const shifted = (w, x) => w.op("Add", [x, w.scalar(6)]);

/** `op` is the operation under test, and `n` × `d` the input. A `loose` case never reaches half of its remainder. */
export const RULES = {
  ...Object.fromEntries(
    Object.entries(ACTIVATIONS).flatMap(([name, make]) => [
      [name, { op: "activation", n: 6, d: 1, make }],
      [`${name} in an MLP`, { op: "activation", n: 6, d: 2, make: mlp(make) }],
    ]),
  ),
  ...Object.fromEntries(
    ["Exp", "Sin", "Cos", "Log", "Sqrt", "Reciprocal"].map((op) => [
      op,
      { op: "activation", n: 3, d: 2, make: (w, x) => w.op(op, [shifted(w, x)]) },
    ]),
  ),
  ...Object.fromEntries(
    ["silu", "relu"].map((name) => [
      `a gated ${name}`,
      {
        op: "activation",
        n: 6,
        d: 2,
        make: (w, x) => w.dense(w.op("Mul", [w.dense(x, 2, 2), ACTIVATIONS[name](w, w.dense(x, 2, 2))]), 2, 1),
      },
    ]),
  ),
  "rotary attention": {
    op: "attention",
    n: 2,
    d: 2,
    radius: 0.1,
    make: (w, x, spec) => attention(w, x, { ...spec, lead: [], heads: 1, rotary: true }),
  },
  LayerNorm: { op: "norm", n: 3, d: 4, radius: 0.1, make: (w, x, { d }) => NORMS.fused(w, x, d) },
  RMSNorm: { op: "norm", n: 3, d: 3, radius: 0.1, make: (w, x, { d }) => NORMS.rms(w, x, d) },
  "RMSNorm of a row that only turns": {
    op: "norm",
    n: 3,
    d: 1,
    make: (w, x) => NORMS.rms(w, w.op("Concat", [w.noise([3, 1], 1, 100), x], { axis: 1 }), 2),
  },
  softmax: { op: "softmax", n: 6, d: 2, make: (w, x) => w.op("Softmax", [w.op("Mul", [x, w.noise([2], 0.3, 2)])]) },
  "attention with one feature": {
    op: "attention",
    n: 2,
    d: 1,
    make: (w, x, spec) => attention(w, x, { ...spec, lead: [], heads: 1 }),
  },
  "attention with two heads": {
    op: "attention",
    n: 3,
    d: 4,
    radius: 0.1,
    loose: true,
    make: (w, x, spec) => attention(w, x, { ...spec, lead: [], heads: 2, mask: "filled" }),
  },
  "cross-attention from a constant": {
    op: "attention",
    n: 2,
    d: 1,
    make: (w, x, spec) => attention(w, w.noise([3, 1]), { ...spec, lead: [], heads: 1 }, x),
  },
  "cross-attention to what shares its remainder": {
    op: "attention",
    n: 2,
    d: 1,
    radius: 0.1,
    make(w, x, spec) {
      const y = w.op("Mul", [x, x]);
      return w.op("Add", [y, attention(w, y, { ...spec, lead: [], heads: 1 }, w.op("Tanh", [y]))]);
    },
  },
  "two attentions on one skip path, then some rows": {
    op: "attention",
    n: 3,
    d: 1,
    radius: 0.05,
    loose: true,
    make(w, x, spec) {
      const y = w.op("Mul", [x, x]);
      const twice = [0, 1].reduce((z) => attention(w, z, { ...spec, lead: [], heads: 1 }), y);
      return w.op("Sub", [
        w.op("Gather", [w.op("Add", [y, twice]), w.ints([2, 0])]),
        w.op("Gather", [y, w.ints([0, 1])]),
      ]);
    },
  },
  "one choice of rows, before and after attention": {
    op: "take",
    n: 2,
    d: 1,
    radius: 1,
    loose: true,
    make(w, x, spec) {
      const flip = (z) => w.op("Gather", [z, w.ints([1, 0])]);
      const y = w.op("Relu", [w.op("Mul", [x, w.scalar(0.1)])]);
      const heard = attention(w, w.op("Add", [flip(y), w.scalar(1)]), { ...spec, lead: [], heads: 1 });
      return w.op("Add", [flip(w.op("Add", [w.op("Mul", [heard, w.scalar(10)]), y])), flip(y)]);
    },
  },
  "RMSNorm of rows that move together": {
    op: "norm",
    n: 1,
    d: 2,
    radius: 0.05,
    make: (w, x) => NORMS.rms(w, w.op("Add", [x, w.noise([3, 2], 1, 1)]), 2),
  },
  "windows of the input": {
    op: "take",
    n: 2,
    d: 3,
    loose: true,
    make: (w, x) =>
      w.op("Conv", [w.reshape(w.op("Mul", [x, w.noise([3])]), [1, 2, 3]), w.noise([2, 2, 2])], { pads: [1, 1] }),
  },
  "copies of the input": {
    op: "take",
    n: 2,
    d: 2,
    loose: true,
    make: (w, x) => w.op("Tile", [w.reshape(x, [1, 4]), w.ints([1, 3])]),
  },
  maximum: { op: "max", n: 6, d: 1, make: (w, x) => w.op("Max", [w.op("Mul", [x, x]), w.dense(x, 1, 1)]) },
  "minimum with a constant": {
    op: "max",
    n: 6,
    d: 2,
    radius: 1,
    make: (w, x) => w.op("Min", [w.dense(x, 2, 1), w.noise([1], 0.3)]),
  },
  product: { op: "mul", n: 2, d: 2, make: (w, x) => w.op("Mul", [w.dense(x, 2, 1), w.dense(x, 2, 1)]) },
  "product of matrices": {
    op: "matmul",
    n: 2,
    d: 2,
    make: (w, x) => w.op("MatMul", [w.dense(x, 2, 2), w.dense(x, 2, 1)]),
  },
  "sum of rows": { op: "matmul", n: 3, d: 1, make: (w, x) => w.op("MatMul", [w.noise([2, 3]), w.op("Mul", [x, x])]) },
  transpose: { op: "take", n: 3, d: 1, make: (w, x) => w.op("Transpose", [w.op("Mul", [x, x])]) },
  "join of features": {
    op: "add",
    n: 2,
    d: 1,
    make: (w, x) => w.op("Concat", [w.op("Mul", [x, x]), w.noise([2, 1]), w.op("Exp", [x])], { axis: 1 }),
  },
  "skip connection": {
    op: "add",
    n: 3,
    d: 2,
    make: (w, x) => ((y) => w.op("Sub", [w.dense(y, 2, 2), y]))(w.op("Mul", [x, x])),
  },
  mean: { op: "mean", n: 3, d: 2, make: (w, x) => w.mean(w.op("Mul", [x, x]), -1) },
};

/** Attention to keys and values that are `slopes`·x + `offsets`, in pairs. Each head has the same, at its own scale. */
const attending = (heads, slopes, offsets, isAsking) => (w, x) => {
  const shape = [slopes.length / 2, 2];
  const memory = w.op("Add", [w.op("Mul", [x, w.tensor(slopes, shape)]), w.tensor(offsets, shape)]);
  const scales = [1, -0.5].slice(0, heads);
  const split = (part, perm) => w.op("Transpose", [w.reshape(part, [-1, heads, 1])], { perm });
  const zeros = scales.map(() => 0);
  const [k, v] = [
    [...scales, ...zeros],
    [...zeros, ...scales],
  ].map((weights) => w.op("MatMul", [memory, w.tensor(weights, [2, heads])]));
  const q = w.op("MatMul", [isAsking ? x : w.tensor([1], [1, 1]), w.tensor(scales, [1, heads])]);
  const scores = w.op("MatMul", [split(q, [1, 0, 2]), split(k, [1, 2, 0])]);
  return w.reshape(w.op("MatMul", [w.op("Softmax", [scores]), split(v, [1, 0, 2])]), [1, heads]);
};

/** Around 0, where one term of a remainder is all that holds the value in. Each is a graph, a radius and a width. */
export const TERMS = {
  ...Object.fromEntries(
    [1, 2].flatMap((heads) => [
      [`the exponential's series, ${heads}`, [attending(heads, [1, 0, 0, 0], [-9, 1, 0, 0]), 1]],
      [
        `the softmax's sum, ${heads}`,
        [attending(heads, [1, 0, -1, 0, 0.1, 0, -0.1, 0], [0, 0, 0, 0, 0, 1, 0, -1]), 0.3],
      ],
      [`a query times a key, ${heads}`, [attending(heads, [1, 0, -1, 0], [0, 1, 0, -1], true), 0.3]],
      [`a weight times a value, ${heads}`, [attending(heads, [1, 1, -1, -1], [0, 0, 0, 0]), 0.1]],
    ]),
  ),
  "a norm whose epsilon matters, along its own row": [
    (w, x) => {
      const y = w.op("Add", [w.op("Mul", [x, w.tensor([1, 0])]), w.tensor([1, 0])]);
      return w.op("Div", [y, w.op("Sqrt", [w.op("Add", [w.mean(w.op("Pow", [y, w.scalar(2)]), -1), w.scalar(0.01)])])]);
    },
    0.5,
  ],
  "a score times the product of a query and a key": [
    (w, x) => {
      const tokens = w.op("Add", [
        w.op("Mul", [x, w.tensor([1, 10, 0, 0, 0, 0], [2, 3])]),
        w.tensor([1, -9, 1, 0, 0, 0], [2, 3]),
      ]);
      const [q, k, v] = range(3).map((i) =>
        w.op("MatMul", [
          tokens,
          w.tensor(
            range(3).map((j) => Number(i === j)),
            [3, 1],
          ),
        ]),
      );
      const weights = w.op("Softmax", [w.op("MatMul", [q, w.op("Transpose", [k])])]);
      return w.op("Gather", [w.op("MatMul", [weights, v]), w.ints([0])]);
    },
    0.2,
  ],
  "the middle of a weight's range": [attending(1, [1, 1, 0, 0], [-9, 0, 0, 0]), 1],
  "the softmax's sum times a value": [
    (w, x) => {
      const moves = w.op("MatMul", [x, w.tensor([1, 0, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.1, 1, -0.1, -1], [2, 8])]);
      return attending(1, range(8).fill(1), range(8).fill(0))(w, w.reshape(moves, [4, 2]));
    },
    0.6,
    2,
  ],
  "an activation's series": [(w, x) => w.op("Exp", [x]), 0.5],
};

export function ruleGraph(rule, seed) {
  const w = new Writer({ opset: 20, seed });
  return graphOf(w.finish(rule.make(w, w.input("x", [rule.n, rule.d]), rule)), seed + 100);
}
