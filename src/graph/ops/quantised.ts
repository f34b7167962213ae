// Quantised weights. Each is the exact product of its stored integer and its stored scale.

import { rowMajor, type Shape, sizeOf } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { isFloat } from "../../onnx/model.js";
import { foldExactly, tabulate, valuesOf } from "../host.js";
import { expectShape, known, stored, type Value } from "../value.js";
import { add, mul } from "./elementwise.js";
import { matmul } from "./layers.js";
import { transposed } from "./movement.js";
import { axisOf, type Call, type Operators } from "./operator.js";

const STEP_FUNCTION =
  "it quantises activations, which makes the network a step function that the float model's bounds do not cover; use a float or weight-only model";

/** Operators that are refused for a reason of their own. */
export const ACTIVATION_QUANTISERS: ReadonlyMap<string, string> = new Map(
  ["DynamicQuantizeLinear", "QuantizeLinear", "MatMulInteger", "QLinearMatMul"].map((op) => [op, STEP_FUNCTION]),
);

/** Element i is `level(i)` times element `group(i)` of `scale`. */
function scaled(
  call: Call,
  shape: Shape,
  level: (i: number) => number,
  scale: Value,
  group: (i: number) => number,
): Value {
  const scales = valuesOf(stored(scale));
  const [levels, factors] = [tabulate(shape, level), tabulate(shape, (i) => scales[group(i)])];
  if (![levels, factors].every(({ data }) => data.every(Number.isFinite)))
    throw new InputError("its scales or zero points are missing or infinite");
  const exact = foldExactly("mul", levels, factors);
  return exact ? known(exact, scale.type) : mul(call, known(levels, scale.type), known(factors, scale.type));
}

function dequantize(call: Call, x: Value, scale: Value, zero?: Value): Value {
  const [levels, zeros] = [x, zero].map((part) => part && valuesOf(stored(part))) as [Float64Array, Float64Array?];
  if (zero && sizeOf(zero.shape) !== sizeOf(scale.shape))
    throw new InputError("its scales and zero points differ in number");
  const block = call.number("block_size", 0);
  let group = (_: number): number => 0;
  if (block > 0 || sizeOf(scale.shape) > 1) {
    const axis = axisOf(call.number("axis", 1), x.shape.length);
    const [extent, inner] = [x.shape[axis], rowMajor(x.shape)[axis]];
    const blocks = Math.ceil(extent / block);
    expectShape(scale, block > 0 ? x.shape.with(axis, blocks) : [extent], "the scale");
    const along = (i: number): number => Math.floor(i / inner) % extent;
    group =
      block > 0
        ? (i) => (Math.floor(i / inner / extent) * blocks + Math.floor(along(i) / block)) * inner + (i % inner)
        : along;
  }
  return scaled(call, x.shape, (i) => levels[i] - (zeros ? zeros[group(i)] : 0), scale, group);
}

/** onnxruntime's format: each output's weights are packed from the low bits up, in blocks that share a scale. */
function matmulNBits(
  call: Call,
  x: Value,
  packed: Value,
  scale: Value,
  zero?: Value,
  order?: Value,
  bias?: Value,
): Value {
  const [k, n, bits, block] = [call.number("K"), call.number("N"), call.number("bits", 4), call.number("block_size")];
  if (call.number("accuracy_level", 0) === 4) throw new InputError(`with accuracy_level = 4, ${STEP_FUNCTION}`);
  if (order || ![2, 4, 8].includes(bits))
    throw new InputError("it is supported with 2, 4 or 8 bits, and without g_idx");
  const blocks = Math.ceil(k / block);
  /** Entry `at` of row `row`, where each row holds `count` entries and starts on a byte. */
  const unpacker = (part: Value, count: number): ((row: number, at: number) => number) => {
    const [bytes, length] = [valuesOf(stored(part)), Math.ceil((count * bits) / 8)];
    if (bytes.length !== n * length)
      throw new InputError(`a packed input has ${bytes.length} bytes, not ${n * length}`);
    return (row, at) => (bytes[row * length + ((at * bits) >> 3)] >> ((at * bits) & 7)) & (2 ** bits - 1);
  };
  if (zero && isFloat(zero.type)) throw new InputError("it is supported with integer zero points only");
  if (sizeOf(scale.shape) !== n * blocks)
    throw new InputError(`it has ${sizeOf(scale.shape)} scales, not ${n * blocks}`);
  const [levelAt, zeroAt] = [unpacker(packed, blocks * block), zero ? unpacker(zero, blocks) : () => 2 ** (bits - 1)];
  const level = (i: number): number =>
    levelAt(Math.floor(i / k), i % k) - zeroAt(Math.floor(i / k), Math.floor((i % k) / block));
  const weight = scaled(call, [n, k], level, scale, (i) => Math.floor(i / k) * blocks + Math.floor((i % k) / block));
  const product = matmul(call, x, transposed(weight, [1, 0]));
  return bias ? add(call, product, bias) : product;
}

export const QUANTISED: Operators = {
  DequantizeLinear: { attributes: ["axis", "block_size"], lower: dequantize },
  "com.microsoft.MatMulNBits": { attributes: ["K", "N", "bits", "block_size", "accuracy_level"], lower: matmulNBits },
};
