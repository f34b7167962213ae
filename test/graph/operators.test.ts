// Each operator against onnxruntime.

import { describe, expect, it } from "vitest";
import { finish } from "../../kernels/task.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { OPERATORS } from "../../src/graph/ops/index.js";
import { readOnnx } from "../../src/onnx/read.js";
import {
  BFLOAT16,
  BOOL,
  DOUBLE,
  FLOAT,
  FLOAT16,
  INT4,
  INT8,
  INT32,
  INT64,
  oracle,
  UINT8,
  Writer,
} from "../support/onnx.js";
import { expectClose, graphOf, run } from "../support/run.js";
import { ACTIVATIONS } from "../support/transformers.js";

const positive = (w, x) => w.op("Add", [w.op("Abs", [x]), w.scalar(0.5)]);
const asFloat = (w, value) => w.op("Cast", [value], { to: FLOAT });
/** Brings a folded value of shape [4] or [3, 4] into the output. */
const beside = (make) => (w, x) => w.op("Add", [x, asFloat(w, make(w, x))]);
const steps = (w) => w.op("Range", [w.ints([-3], []), w.ints([5], []), w.ints([2], [])]);
const compared = (op) => beside((w) => w.op(op, [steps(w), w.ints([-1, 1, 3], [3, 1])]));
const logical = (op) =>
  beside((w) => w.op(op, [w.tensor([0, 0, 1, 1], [4], BOOL), w.op("Not", [w.tensor([0, 1, 0, 1], [4], BOOL)])]));

const bytes = (count, seed = 1) => Array.from({ length: count }, (_, i) => (i * 37 * seed + 11) % 256);
const dequantized = (make) => [21, (w, x) => w.op("MatMul", [x, w.op("DequantizeLinear", ...make(w))])];

/** K = 40 leaves the last block of 16 part full, and makes the blocks odd in number. */
const packedProduct = (bits, hasZeros) => (w, x) => {
  const zeros = hasZeros ? w.tensor(bytes(2 * Math.ceil((3 * bits) / 8), 3), undefined, UINT8) : "";
  const inputs = [
    w.dense(x, 4, 40),
    w.tensor(bytes(12 * bits), [2, 3, 2 * bits], UINT8),
    w.noise([6], 2 ** -bits / 8),
    zeros,
    "",
    w.noise([2]),
  ];
  return w.op("MatMulNBits", inputs, { K: 40, N: 2, bits, block_size: 16 });
};

/** The input has shape [2, 3, 4]. A case is a graph, or an opset and a graph. */
const CASES = {
  ...Object.fromEntries(Object.entries(ACTIVATIONS).map(([name, make]) => [name, [20, make]])),
  ...Object.fromEntries(
    ["Neg", "Exp", "Sin", "Cos", "Abs", "Identity", "Dropout", "LeakyRelu", "Transpose"].map((op) => [
      op,
      (w, x) => w.op(op, [x]),
    ]),
  ),
  ...Object.fromEntries(["Sqrt", "Log", "Reciprocal"].map((op) => [op, (w, x) => w.op(op, [positive(w, x)])])),
  ...Object.fromEntries(
    ["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum"].flatMap((op) => [
      [`${op} of a constant and the input`, (w, x) => w.op(op, [w.noise([3, 1]), positive(w, x)])],
      [`${op} of two inputs`, (w, x) => w.op(op, [x, positive(w, w.mean(x, 1))])],
    ]),
  ),
  ...Object.fromEntries(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"].map((op) => [op, compared(op)])),
  ...Object.fromEntries(["And", "Or", "Xor"].map((op) => [op, logical(op)])),
  ...Object.fromEntries(["Floor", "Ceil"].map((op) => [op, beside((w) => w.op(op, [w.noise([4], 3)]))])),
  ...Object.fromEntries(
    [-2, -0.5, 1.5, 5].map((p) => [`Pow ${p}`, (w, x) => w.op("Pow", [positive(w, x), w.scalar(p)])]),
  ),
  "Pow of a constant": (w, x) => w.op("Pow", [w.scalar(3), x]),
  "Clip by attributes": [9, (w, x) => w.op("Clip", [x], { min: -0.5, max: 0.7 })],
  "Clip from above only": (w, x) => w.op("Clip", [x, "", w.scalar(0.3)]),
  Where: (w, x) => w.op("Where", [w.tensor([1, 0, 1], [3, 1], BOOL), x, w.op("Tanh", [x])]),
  "Where of IsNaN": (w, x) => w.op("Where", [w.op("IsNaN", [x]), w.scalar(0), x]),
  "Reshape with 0 and -1": (w, x) => w.reshape(w.op("Transpose", [x], { perm: [1, 2, 0] }), [0, -1]),
  Flatten: (w, x) => w.op("Flatten", [x], { axis: -1 }),
  "Squeeze and Unsqueeze by attributes": [
    11,
    (w, x) => w.op("Squeeze", [w.op("Unsqueeze", [x], { axes: [-1, 1] })], { axes: [1] }),
  ],
  "Squeeze of every unit axis": (w, x) => w.op("Squeeze", [w.op("Unsqueeze", [x, w.ints([0, 4])])]),
  Expand: (w, x) => w.op("Expand", [w.mean(x, 1), w.ints([2, 1, 5, 1])]),
  Tile: (w, x) => w.op("Tile", [x, w.ints([1, 2, 3])]),
  "Slice by attributes": [9, (w, x) => w.op("Slice", [x], { starts: [1, -3], ends: [99, -1], axes: [1, 2] })],
  "Slice backwards": (w, x) =>
    w.op("Slice", [x, w.ints([-1, 0]), w.ints([-(2n ** 63n), 2n ** 63n - 1n]), w.ints([2, -2]), w.ints([-2, 2])]),
  "Split by sizes": [11, (w, x) => w.op("Split", [x], { axis: 2, split: [1, 3] }, 2)[1]],
  "Split unevenly": [18, (w, x) => w.op("Split", [x], { axis: 1, num_outputs: 2 }, 2)[1]],
  Concat: (w, x) =>
    w.op("Concat", [w.noise([2, 3, 1]), x, w.op("Relu", [x]), x, w.tensor([], [2, 3, 0])], { axis: -1 }),
  Gather: (w, x) => w.op("Gather", [x, w.ints([-1, 0, 0, 1], [2, 2])], { axis: 1 }),
  GatherElements: (w, x) => w.op("GatherElements", [x, w.ints([3, 0, -1, 2], [2, 1, 2])], { axis: 2 }),
  GatherND: (w, x) => w.op("GatherND", [x, w.ints([1, 2, 0, -1], [2, 1, 2])]),
  "MatMul by a vector": (w, x) => w.op("MatMul", [x, w.noise([4])]),
  "MatMul from the left": (w, x) => w.op("MatMul", [w.noise([5, 3]), x]),
  "MatMul by a batch of weights": (w, x) => w.op("MatMul", [x, w.noise([3, 2, 4, 2])]),
  Einsum: (w, x) => w.op("Einsum", [x, x], { equation: "bid, bjd -> jbi" }),
  Gemm: (w, x) =>
    w.op("Gemm", [w.reshape(x, [6, 4]), w.noise([5, 6]), w.noise([5])], { transA: 1, transB: 1, alpha: 0.3, beta: -2 }),
  "ReduceSum of two axes": (w, x) => w.op("ReduceSum", [x, w.ints([0, -1])], { keepdims: 0 }),
  "ReduceSum of nothing": (w, x) => w.op("ReduceSum", [x], { noop_with_empty_axes: 1 }),
  "ReduceMean of everything": (w, x) => w.op("ReduceMean", [x]),
  ReduceMax: (w, x) => w.op("ReduceMax", [x], { axes: [1], keepdims: 0 }),
  "ReduceProd of a shape": beside((w, x) => w.op("ReduceProd", [w.op("Shape", [x])])),
  "Max with a far limit": (w, x) => w.op("Min", [w.op("Max", [x, w.scalar(-3e38)]), w.scalar(1e20)]),
  "Floor after two roundings": beside((w) =>
    w.op("Floor", [w.op("Mul", [w.op("Div", [w.scalar(1), w.scalar(41)]), w.scalar(41)])]),
  ),
  "two infinite masks, one under a scale": (w, x) => {
    const fill = (scores, flags, shape) => w.op("Where", [w.tensor(flags, shape, BOOL), w.scalar(-1 / 0), scores]);
    const scaled = w.op("Div", [fill(fill(x, [0, 0, 1, 0], [4]), [0, 1, 1, 0], [4]), w.op("Sqrt", [w.scalar(3)])]);
    return w.op("Softmax", [w.op("Where", [w.tensor([0, 1, 0], [3, 1], BOOL), w.noise([4]), scaled])]);
  },
  "int8 weights, by column": dequantized((w) => [
    [w.tensor(bytes(12), [4, 3], INT8), w.noise([3], 0.01), w.tensor([1, 250, 0], [3], INT8)],
  ]),
  "uint8 weights, one scale": dequantized((w) => [
    [w.tensor(bytes(12), [4, 3], UINT8), w.scalar(0.01), w.tensor([128], [], UINT8)],
  ]),
  "int32 weights, whose products round": dequantized((w) => [
    [w.tensor([2 ** 30 + 1, -7, 0, 99], [4, 1], INT32), w.scalar(1e-9)],
  ]),
  "int4 weights, in blocks": dequantized((w) => [
    [w.tensor(bytes(6), [4, 3], INT4), w.noise([2, 3], 0.1)],
    { axis: 0, block_size: 2 },
  ]),
  "MatMulNBits, 4 bits": packedProduct(4, false),
  "MatMulNBits, 4 bits with zero points": packedProduct(4, true),
  "MatMulNBits, 8 bits with zero points": packedProduct(8, true),
  "float16 weights": beside((w) => w.tensor([0x3555, 0xc100, 0x0001, 0x7bff], [4], FLOAT16)),
  "bfloat16 weights": beside((w) => w.tensor([0x3eab, 0xc020, 0x0000, 0x4780], [4], BFLOAT16)),
  "ReduceSum of integers": beside((w) => w.op("ReduceSum", [w.ints([1, 2, 3, 4, 5, 6, 7, 8], [2, 4]), w.ints([0])])),
  "Softmax over all later axes": [11, (w, x) => w.op("Softmax", [x])],
  "Softmax over a middle axis": (w, x) => w.op("Softmax", [x], { axis: 1 }),
  LogSoftmax: (w, x) => w.op("LogSoftmax", [x]),
  "LayerNormalization over two axes": (w, x) =>
    w.op("LayerNormalization", [x, w.noise([3, 4])], { axis: 1, epsilon: 0.1 }),
  BatchNormalization: (w, x) =>
    w.op("BatchNormalization", [x, w.noise([3]), w.noise([3]), w.noise([3]), w.noise([3], 0.1, 2)]),
  "Shape and Size": beside((w, x) => w.op("Mul", [w.op("Shape", [x], { start: -1 }), w.op("Size", [x])])),
  "integer division and Mod": beside((w) =>
    w.op("Add", [w.op("Div", [steps(w), w.ints([2])]), w.op("Mod", [steps(w), w.ints([-4])])]),
  ),
  "Cast of a rounded quotient": beside((w) =>
    w.op("Cast", [w.op("Div", [w.tensor([49, 7, -7, 98]), w.scalar(49)])], { to: INT64 }),
  ),
  "Cast and CastLike between floats": (w, x) => w.op("CastLike", [w.op("Cast", [x], { to: DOUBLE }), x]),
  "If, nested": (w, x) => {
    const either = (flag, first, second) =>
      w.op("If", [w.tensor([flag], [], BOOL)], { then_branch: w.branch(first), else_branch: w.branch(second) });
    const [dense, relu] = [() => w.dense(x, 4, 4), () => w.op("Relu", [x])];
    return either(1, () => either(0, relu, dense), relu);
  },
  "an undefined integer that is selected away": beside((w) => {
    const buckets = w.op("Cast", [w.op("Log", [w.tensor([0, 1, 9, 99])])], { to: INT64 });
    const capped = w.op("Min", [w.op("Add", [buckets, w.ints([1])]), w.ints([4])]);
    return w.op("Where", [w.tensor([1, 0, 0, 0], [4], BOOL), w.ints([7]), capped]);
  }),
  "Conv of one axis": (w, x) => w.op("Conv", [x, w.noise([2, 3, 2]), w.noise([2])], { pads: [2, 1], dilations: [2] }),
  "Conv in groups": (w, x) =>
    w.op("Conv", [w.reshape(x, [1, 2, 3, 4]), w.noise([4, 1, 2, 3])], {
      group: 2,
      strides: [1, 2],
      pads: [0, 1, 1, 2],
    }),
  ...Object.fromEntries(
    ["SAME_UPPER", "SAME_LOWER", "VALID"].map((auto_pad) => [
      `Conv, ${auto_pad}, of a scaled input`,
      (w, x) => {
        const scaled = w.op("Add", [w.op("Mul", [w.reshape(x, [1, 2, 3, 4]), w.noise([2, 1, 1])]), w.noise([4])]);
        return w.op("Conv", [scaled, w.noise([3, 2, 2, 3])], { auto_pad, strides: [2, 2], kernel_shape: [2, 3] });
      },
    ]),
  ),
  ...Object.fromEntries(
    [
      ["MaxPool", { kernel_shape: [2, 3], pads: [1, 0, 1, 2], strides: [2, 1] }],
      ["MaxPool", { kernel_shape: [2, 2], pads: [0, 1, 0, 1], dilations: [1, 2] }],
      ["AveragePool", { kernel_shape: [2, 3], pads: [1, 0, 1, 2] }],
      ["AveragePool", { kernel_shape: [2, 2], auto_pad: "SAME_UPPER", count_include_pad: 1 }],
      ["GlobalAveragePool", {}],
      ["GlobalMaxPool", {}],
    ].map(([op, attributes], i) => [`${op} ${i}`, (w, x) => w.op(op, [w.reshape(x, [1, 2, 3, 4])], attributes)]),
  ),
  Pad: (w, x) => w.op("Pad", [x, w.ints([0, 1, 2, 1, 0, 1]), w.scalar(-2)]),
  "a scale between two transposes": (w, x) =>
    w.op("Transpose", [w.op("Mul", [w.op("Transpose", [w.op("Relu", [x])]), w.noise([4, 1, 1])])]),
  "opset 7": [
    7,
    (w, x) => w.op("Gemm", [w.op("Flatten", [w.op("Sub", [x, w.noise([4])])]), w.noise([12, 2]), w.noise([2])]),
  ],
  Constant: beside((w) => w.op("Constant", [], { value_ints: [1, 2, 3, 4] })),
  CumSum: beside((w) => w.op("CumSum", [steps(w), w.ints([0], [])])),
  ArgMax: beside((w) => w.op("ArgMax", [w.tensor([1, 5, 2, 2, 1, 0, 3, 2], [2, 4])], { select_last_index: 1 })),
  Trilu: beside((w) =>
    w.op(
      "Trilu",
      [
        w.op("ConstantOfShape", [w.ints([3, 4])], { value: { dims: [1], dataType: FLOAT, floatData: [2] } }),
        w.ints([1], []),
      ],
      { upper: 0 },
    ),
  ),
  ScatterND: beside((w) => w.op("ScatterND", [w.noise([3, 4]), w.ints([2, 0], [2, 1]), w.noise([2, 4])])),
};

function build(entry) {
  const [opset, make] = Array.isArray(entry) ? entry : [17, entry];
  const w = new Writer({ opset });
  return w.finish(make(w, w.input("x", [2, 3, 4])));
}

describe("plain evaluation", () => {
  it.each(Object.keys(CASES))("agrees with onnxruntime: %s", async (name) => {
    const bytes = build(CASES[name]);
    const { root, x, centre, feeds, outputShape } = await graphOf(bytes);
    const expected = await oracle(bytes, feeds);
    expect(outputShape).toEqual(expected.shape);
    expectClose((await run({ y: finish(evaluate(root, x)) }, { x: centre })).y, expected.values, 2e-6);
  });

  it("has a case for every operator", async () => {
    const models = await Promise.all(Object.values(CASES).map((entry) => readOnnx(build(entry))));
    const covered = new Set(models.flatMap(({ nodes }) => nodes.map(({ op }) => op)));
    expect([...OPERATORS.keys()].filter((op) => !covered.has(op))).toEqual([]);
  });
});
