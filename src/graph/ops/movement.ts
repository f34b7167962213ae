// Operators that rearrange elements. Each is written for host tensors, and so also for the index of a symbol.

import { broadcastShapes, range, type Shape, sizeOf } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import type { Host } from "../../onnx/model.js";
import { concatenate, expand, permute, relocate, reshape, slice, tabulate, valuesOf } from "../host.js";
import { decided, known, matrixShape, move, nodeOf, numbersOf, reshaped, symbolic, type Value } from "../value.js";
import { axisOf, type Call, IN_TRAINING, type Operators } from "./operator.js";

export function transposed(x: Value, order: Shape): Value {
  const rank = x.shape.length;
  if (`${order.toSorted((a, b) => a - b)}` !== `${range(rank)}`)
    throw new InputError(`[${order}] is not a permutation of ${rank} axes`);
  return move(x, (host) => permute(host, order));
}

/** The start and the count of a slice, with ONNX's clamping. */
function span(extent: number, start: number, end: number, step: number): [number, number] {
  if (step === 0) throw new InputError("a slice has step 0");
  const clamp = (at: number, least: number): number =>
    Math.min(Math.max(at < 0 ? at + extent : at, least), step > 0 ? extent : extent - 1);
  const first = clamp(start, 0);
  return [first, Math.max(0, Math.ceil((clamp(end, step > 0 ? 0 : -1) - first) / step))];
}

/** A join of symbols is a sum of its parts, each with zeros where the others stand. */
export function concatenated({ builder }: Call, axis: number, all: readonly Value[]): Value {
  const [{ type }] = all;
  const host = all.every((part) => part.host) ? concatenate(all.map(decided), axis) : undefined;
  if (host && !all.some((part) => part.symbol)) return known(host, type);
  const parts = all
    .filter(({ shape }) => sizeOf(shape) > 0)
    .map((part) => part.symbol ?? symbolic(nodeOf(builder, part), part.shape, type).symbol);
  const symbols = parts as NonNullable<Value["symbol"]>[];
  const indices = [...new Set(symbols.map(({ node }) => node))].map((source) => {
    const pieces = symbols.map(({ node, index }) => (node === source ? index : tabulate(index.shape, () => -1)));
    return { source, index: concatenate(pieces, axis) };
  });
  const { shape } = indices[0].index;
  const terms = indices.map(({ source, index }) =>
    builder.take(source, Int32Array.from(valuesOf(index)), matrixShape(shape)[1]),
  );
  return symbolic(
    terms.reduce((sum, term) => builder.add(sum, term)),
    shape,
    type,
    host,
  );
}

export const MOVEMENT: Operators = {
  Identity: { lower: (_, x) => x },
  Dropout: {
    attributes: ["ratio", "seed"],
    lower(_, x, _ratio, training) {
      if (training && numbersOf(training)[0]) throw new InputError(IN_TRAINING);
      return x;
    },
  },
  Reshape: {
    attributes: ["allowzero"],
    lower(call, x, target) {
      const shape = numbersOf(target).map((extent, axis) =>
        extent === 0 && !call.number("allowzero", 0) ? x.shape[axis] : extent,
      );
      const rest = sizeOf(x.shape) / sizeOf(shape.filter((extent) => extent !== -1));
      return reshaped(x, shape.includes(-1) ? shape.with(shape.indexOf(-1), rest) : shape);
    },
  },
  Flatten: {
    attributes: ["axis"],
    lower(call, x) {
      const axis = call.number("axis", 1);
      return reshaped(x, [sizeOf(x.shape.slice(0, axis)), sizeOf(x.shape.slice(axis))]);
    },
  },
  Squeeze: {
    attributes: ["axes"],
    lower(call, x, list) {
      const axes = call.listOrInput("axes", list)?.map((axis) => axisOf(axis, x.shape.length));
      return reshaped(
        x,
        x.shape.filter((extent, axis) => (axes?.length ? !axes.includes(axis) : extent !== 1)),
      );
    },
  },
  Unsqueeze: {
    attributes: ["axes"],
    lower(call, x, list) {
      const given = call.listOrInput("axes", list) ?? call.list("axes");
      const axes = given.map((axis) => axisOf(axis, x.shape.length + given.length)).sort((a, b) => a - b);
      return reshaped(
        x,
        axes.reduce((shape, axis) => shape.toSpliced(axis, 0, 1), [...x.shape]),
      );
    },
  },
  Transpose: {
    attributes: ["perm"],
    lower: (call, x) => transposed(x, call.list("perm", range(x.shape.length).reverse())),
  },
  Expand: { lower: (_, x, shape) => move(x, (host) => expand(host, broadcastShapes(x.shape, numbersOf(shape)))) },
  Tile: {
    lower(_, x, counts) {
      const repeats = numbersOf(counts);
      const spaced = reshaped(
        x,
        x.shape.flatMap((extent) => [1, extent]),
      );
      const tiled = move(spaced, (host) =>
        expand(
          host,
          x.shape.flatMap((extent, axis) => [repeats[axis], extent]),
        ),
      );
      return reshaped(
        tiled,
        x.shape.map((extent, axis) => extent * repeats[axis]),
      );
    },
  },
  Slice: {
    attributes: ["starts", "ends", "axes"],
    lower(call, x, from, to, along, by) {
      const starts = call.listOrInput("starts", from) ?? call.list("starts");
      const ends = call.listOrInput("ends", to) ?? call.list("ends");
      const axes = (call.listOrInput("axes", along) ?? range(starts.length)).map((axis) =>
        axisOf(axis, x.shape.length),
      );
      const steps = by ? numbersOf(by) : starts.map(() => 1);
      const cut = (host: Host, axis: number, i: number): Host =>
        slice(host, axis, ...span(x.shape[axis], starts[i], ends[i], steps[i]), steps[i]);
      return move(x, (host) => axes.reduce(cut, host));
    },
  },
  Split: {
    attributes: ["axis", "split", "num_outputs"],
    lower(call, x, list) {
      const axis = axisOf(call.number("axis", 0), x.shape.length);
      const [extent, count] = [x.shape[axis], call.number("num_outputs", call.node.outputs.length)];
      const chunk = Math.ceil(extent / count);
      const sizes =
        call.listOrInput("split", list) ?? call.node.outputs.map((_, i) => Math.min(chunk, extent - i * chunk));
      const starts = sizes.map((_, i) => sizes.slice(0, i).reduce((sum, size) => sum + size, 0));
      if (sizes.some((size) => size < 0) || starts[sizes.length - 1] + sizes[sizes.length - 1] !== extent) {
        throw new InputError(`parts of [${sizes}] do not make up an axis of extent ${extent}`);
      }
      return sizes.map((size, i) => move(x, (host) => slice(host, axis, starts[i], size)));
    },
  },
  Concat: {
    attributes: ["axis"],
    lower: (call, ...all) => concatenated(call, axisOf(call.number("axis"), all[0].shape.length), all),
  },
  Gather: {
    attributes: ["axis"],
    lower(call, x, indices) {
      const axis = axisOf(call.number("axis", 0), x.shape.length);
      const list = numbersOf(indices);
      const pick = (host: Host): Host =>
        relocate(host, x.shape.with(axis, list.length), (place) => place.with(axis, list[place[axis]]));
      return move(x, (host) => reshape(pick(host), x.shape.toSpliced(axis, 1, ...indices.shape)));
    },
  },
  GatherElements: {
    attributes: ["axis"],
    lower(call, x, indices) {
      const [axis, list] = [axisOf(call.number("axis", 0), x.shape.length), valuesOf(decided(indices))];
      return move(x, (host) => relocate(host, indices.shape, (place, i) => place.with(axis, list[i])));
    },
  },
  GatherND: {
    attributes: ["batch_dims"],
    lower(call, x, indices) {
      call.requireDefault("batch_dims", 0);
      const [[count, depth], list] = [matrixShape(indices.shape), numbersOf(indices)];
      const tail = x.shape.slice(depth);
      const locate = ([row, ...rest]: number[]): number[] => [...list.slice(row * depth, (row + 1) * depth), ...rest];
      return move(x, (host) =>
        reshape(relocate(host, [count, ...tail], locate), [...indices.shape.slice(0, -1), ...tail]),
      );
    },
  },
};
