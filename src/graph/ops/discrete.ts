// Operators on shapes, masks and positions. They are evaluated while the model is lowered.

import { rowMajor, sizeOf } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { type ElementType, type Host, isFloat } from "../../onnx/model.js";
import { FORMATS, type Format } from "../../onnx/tensors.js";
import { expand, flatIndex, hostOf, reshape, tabulate, valuesOf, zip } from "../host.js";
import { computed, decided, integers, known, matrixShape, numbersOf, stored, type Value } from "../value.js";
import { axisOf, type Call, type Operator, type Operators } from "./operator.js";

function integerHost(value: Value): Host {
  if (isFloat(value.type)) throw new InputError("it is supported for integers only");
  return decided(value);
}

const pointwise = (fn: (a: number, b: number) => number | boolean, type?: ElementType): Operator => ({
  lower: (_, ...inputs) =>
    known(
      zip(inputs.map(decided), (a, b) => Number(fn(a, b))),
      type ?? inputs[0].type,
    ),
});

/** Between float types a cast changes nothing in the real-valued network, except that it may round a stored constant. */
function cast(x: Value, { type, limits, precision }: Pick<Format, "type" | "limits" | "precision">): Value {
  if (isFloat(type) && (x.symbol || (x.type === "float" && !precision))) return { ...x, type };
  const convert = (value: number): number => {
    if (type === "bool") return Number(value !== 0);
    if (isFloat(type) && !(precision && Number.isFinite(value))) return type === "float" ? Math.fround(value) : value;
    if (!Number.isFinite(value)) return Number.NaN;
    const result = isFloat(type) ? value : Math.trunc(value);
    const quantum = precision
      ? 2 ** Math.max(Math.floor(Math.log2(Math.abs(value))) + 1 - precision[0], precision[1])
      : 1;
    const fits = result % quantum === 0 && (!limits || (result >= limits[0] && result <= limits[1]));
    if (!fits) throw new InputError(`the constant ${value} is not a value of the type that it is cast to`);
    return result;
  };
  return computed(zip([decided(x)], convert), type);
}

/** Replaces each line along the axis by what `fn` makes of it, which has `length` elements. */
function alongAxis(host: Host, axis: number, length: number, fn: (line: number[]) => number[]): Host {
  const [values, extent, inner] = [valuesOf(host), host.shape[axis], rowMajor(host.shape)[axis]];
  const result = tabulate(host.shape.with(axis, length), () => 0);
  for (let line = 0; line < values.length / extent; line++) {
    const [outer, at] = [Math.floor(line / inner), line % inner];
    const mapped = fn(Array.from({ length: extent }, (_, i) => values[(outer * extent + i) * inner + at]));
    for (const [i, value] of mapped.entries()) result.data[(outer * length + i) * inner + at] = value;
  }
  return result;
}

function constant(call: Call): Value {
  if (call.has("value")) return known(call.tensor("value").values, call.tensor("value").type);
  const [name = "value"] = call.node.attributes.keys();
  const values = name.endsWith("s") ? hostOf(call.list(name)) : hostOf([call.number(name)], []);
  return known(values, name.includes("int") ? "int" : "float");
}

export const DISCRETE: Operators = {
  Constant: { attributes: ["value", "value_int", "value_ints", "value_float", "value_floats"], lower: constant },
  ConstantOfShape: {
    attributes: ["value"],
    lower(call, shape) {
      const { type, values } = call.tensor("value", { type: "float", values: hostOf([0]) });
      return known(expand(reshape(values, []), numbersOf(shape)), type);
    },
  },
  Shape: {
    attributes: ["start", "end"],
    lower: (call, x) =>
      known(hostOf(x.shape.slice(call.number("start", 0), call.number("end", x.shape.length))), "int"),
  },
  Size: { lower: (_, x) => known(hostOf([sizeOf(x.shape)], []), "int") },
  Range: {
    lower(_, ...inputs) {
      const [start, limit, step] = inputs.flatMap(numbersOf);
      if (![start, step].every(Number.isInteger)) throw new InputError("it is supported for whole numbers only");
      return known(
        tabulate([Math.max(0, Math.ceil((limit - start) / step))], (i) => start + i * step),
        inputs[0].type,
      );
    },
  },
  Cast: {
    // `saturate` applies to float8 only.
    attributes: ["to", "saturate"],
    lower(call, x) {
      const format = FORMATS[call.number("to")];
      if (!format) throw new InputError(`element type ${call.number("to")} is not supported`);
      return cast(x, format);
    },
  },
  CastLike: {
    attributes: ["saturate"],
    lower: (_, x, like) => cast(x, like.type === "narrow int" ? { type: like.type, limits: [0, 127] } : like),
  },
  If: {
    attributes: ["then_branch", "else_branch"],
    lower: (call, condition) => call.enter(call.graph(numbersOf(condition)[0] ? "then_branch" : "else_branch")),
  },
  Equal: pointwise((a, b) => a === b, "bool"),
  Less: pointwise((a, b) => a < b, "bool"),
  LessOrEqual: pointwise((a, b) => a <= b, "bool"),
  Greater: pointwise((a, b) => a > b, "bool"),
  GreaterOrEqual: pointwise((a, b) => a >= b, "bool"),
  And: pointwise((a, b) => a && b),
  Or: pointwise((a, b) => a || b),
  Xor: pointwise((a, b) => a !== b),
  Not: pointwise((a) => !a),
  Floor: pointwise(Math.floor),
  Ceil: pointwise(Math.ceil),
  IsNaN: {
    lower: (call, x) =>
      x.symbol ? { type: "bool", shape: x.shape, isNaNOf: x } : pointwise(Number.isNaN, "bool").lower(call, x),
  },
  Mod: {
    attributes: ["fmod"],
    lower: (call, ...inputs) =>
      known(
        zip(inputs.map(integerHost), (a, b) => (call.number("fmod", 0) ? a % b : ((a % b) + b) % b)),
        "int",
      ),
  },
  CumSum: {
    attributes: ["exclusive", "reverse"],
    lower(call, x, along) {
      call.requireDefault("exclusive", 0);
      call.requireDefault("reverse", 0);
      const axis = axisOf(numbersOf(along)[0], x.shape.length);
      const running = (line: number[]): number[] => {
        for (let i = 1; i < line.length; i++) line[i] += line[i - 1];
        return line;
      };
      return integers(alongAxis(integerHost(x), axis, x.shape[axis], running), x.type);
    },
  },
  ArgMax: {
    attributes: ["axis", "keepdims", "select_last_index"],
    lower(call, x) {
      const axis = axisOf(call.number("axis", 0), x.shape.length);
      const find = call.number("select_last_index", 0) ? "lastIndexOf" : "indexOf";
      const host = alongAxis(decided(x), axis, 1, (line) => [line[find](line.reduce((a, b) => Math.max(a, b)))]);
      return known(call.number("keepdims", 1) ? host : reshape(host, x.shape.toSpliced(axis, 1)), "int");
    },
  },
  Trilu: {
    attributes: ["upper"],
    lower(call, x, shift) {
      const [values, k, [rows, columns]] = [valuesOf(stored(x)), shift ? numbersOf(shift)[0] : 0, x.shape.slice(-2)];
      const sign = call.number("upper", 1) ? 1 : -1;
      const keeps = (i: number): boolean => sign * ((i % columns) - (Math.floor(i / columns) % rows) - k) >= 0;
      return known(
        tabulate(x.shape, (i) => (keeps(i) ? values[i] : 0)),
        x.type,
      );
    },
  },
  ScatterND: {
    lower(_, x, indices, updates) {
      const [[count, depth], list] = [matrixShape(indices.shape), numbersOf(indices)];
      const [values, fresh] = [Float64Array.from(valuesOf(stored(x))), valuesOf(stored(updates))];
      const length = sizeOf(x.shape.slice(depth));
      for (let row = 0; row < count; row++) {
        const start = flatIndex(list.slice(row * depth, (row + 1) * depth), x.shape, rowMajor(x.shape));
        values.set(fresh.subarray(row * length, (row + 1) * length), start);
      }
      return known(hostOf(values, x.shape), x.type);
    },
  },
};
