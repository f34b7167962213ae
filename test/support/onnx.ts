// Writes small ONNX models, and runs them on onnxruntime.

import schema from "onnx-proto";
import { sizeOf } from "../../kernels/shape.js";
import { normal } from "../../src/search/random.js";

export const { onnx } = schema;
export const [FLOAT, UINT8, INT8, INT32, INT64, BOOL, FLOAT16, DOUBLE, BFLOAT16, INT4] = [
  1, 2, 3, 6, 7, 9, 10, 11, 16, 22,
];

const RAW = {
  [FLOAT]: Float32Array,
  [DOUBLE]: Float64Array,
  [INT32]: Int32Array,
  [INT64]: BigInt64Array,
  [FLOAT16]: Uint16Array,
  [BFLOAT16]: Uint16Array,
};

function attribute([name, value]) {
  if (typeof value === "string") return { name, type: 3, s: Buffer.from(value) };
  if (Array.isArray(value)) return { name, type: 7, ints: value };
  if (value.node) return { name, type: 5, g: value };
  if (typeof value === "object") return { name, type: 4, t: value };
  return ["alpha", "beta", "epsilon", "min", "max"].includes(name)
    ? { name, type: 1, f: value }
    : { name, type: 2, i: value };
}

const port = (name, elemType, shape) => ({
  name,
  type: {
    tensorType: {
      elemType,
      shape: shape && {
        dim: shape.map((extent) => (typeof extent === "string" ? { dimParam: extent } : { dimValue: extent })),
      },
    },
  },
});

export class Writer {
  nodes = [];
  weights = [];
  inputs = [];
  count = 0;

  constructor({ opset = 17, seed = 1, type = FLOAT } = {}) {
    Object.assign(this, { opset, type, random: normal(seed) });
  }

  input(name, shape, type = this.type) {
    this.inputs.push(port(name, type, shape));
    return name;
  }

  tensor(values, dims = [values.length], dataType = this.type) {
    const Raw = RAW[dataType] ?? Uint8Array;
    const name = `w${this.weights.length}`;
    const rawData = new Uint8Array(Raw.from(values, dataType === INT64 ? BigInt : Number).buffer);
    this.weights.push({ name, dims, dataType, rawData });
    return name;
  }

  scalar = (value) => this.tensor([value], []);
  ints = (values, dims = [values.length]) => this.tensor(values, dims, INT64);
  noise = (dims, scale = 1, mean = 0) =>
    this.tensor(
      Array.from({ length: sizeOf(dims) }, () => mean + scale * this.random()),
      dims,
    );

  op(opType, input, attributes = {}, outputs = 1) {
    const name = `${opType}_${this.count++}`;
    const output = Array.from({ length: outputs }, (_, i) => `${name}:${i}`);
    const domain = opType === "MatMulNBits" ? "com.microsoft" : "";
    this.nodes.push({ name, opType, domain, input, output, attribute: Object.entries(attributes).map(attribute) });
    return outputs === 1 ? output[0] : output;
  }

  /** For operators whose list of axes became an input at opset `since`. */
  withAxes(opType, x, axes, since, attributes = {}) {
    return this.opset >= since
      ? this.op(opType, [x, this.ints(axes)], attributes)
      : this.op(opType, [x], { axes, ...attributes });
  }

  mean = (x, axis, keepdims = 1) => this.withAxes("ReduceMean", x, [axis], 18, { keepdims });
  reshape = (x, shape) => this.op("Reshape", [x, this.ints(shape)]);
  dense = (x, from, to) =>
    this.op("Add", [this.op("MatMul", [x, this.noise([from, to], from ** -0.5)]), this.noise([to], 0.2)]);

  /** A subgraph of what `make` writes. Its weights stay in the outer graph. */
  branch(make) {
    const start = this.nodes.length;
    const output = [port(make(), this.type)];
    return { name: `branch${this.count}`, node: this.nodes.splice(start), output };
  }

  finish(output, name = output) {
    if (name !== output) this.nodes.push({ opType: "Identity", input: [output], output: [name] });
    const graph = {
      name: "test",
      node: this.nodes,
      initializer: this.weights,
      input: this.inputs,
      output: [port(name, this.type)],
    };
    return onnx.ModelProto.encode({
      irVersion: 10,
      opsetImport: [{ version: this.opset }, { domain: "com.microsoft", version: 1 }],
      graph,
    }).finish();
  }
}

/** `feeds` maps each input's name to its type, values and shape. */
export async function oracle(bytes, feeds) {
  const { InferenceSession, Tensor, env } = await import("onnxruntime-web");
  env.wasm.numThreads = 1;
  const options = { graphOptimizationLevel: "disabled", logSeverityLevel: 3 };
  const session = await InferenceSession.create(bytes, options);
  const tensors = Object.entries(feeds)
    .filter(([name]) => session.inputNames.includes(name))
    .map(([name, [type, values, shape]]) => [
      name,
      new Tensor(type, Array.from(values, type === "int64" ? BigInt : type === "bool" ? Boolean : Number), shape),
    ]);
  const { data, dims } = (await session.run(Object.fromEntries(tensors)))[session.outputNames[0]];
  await session.release();
  return { values: [...data], shape: dims };
}
