// Reverse-mode differentiation of a lazy tensor expression.

import { einsum } from "./einsum.js";
import { derivative, type Primitive } from "./primitives.js";
import { positionsOf, range, sizeOf } from "./shape.js";
import { type Source, sourcesOf, Tensor } from "./tensor.js";

function mapAdjoints(op: Primitive, [a, b]: readonly Tensor[], y: Tensor, dy: Tensor): Tensor[] {
  switch (op) {
    case "copy":
      return [dy];
    case "neg":
      return [dy.neg()];
    case "abs":
      return [dy.mul(a.step().mul(2).sub(1))];
    case "step":
      return [dy.mul(0)];
    case "add":
      return [dy, dy];
    case "sub":
      return [dy, dy.neg()];
    case "mul":
      return [dy.mul(b), dy.mul(a)];
    case "max": {
      const first = dy.mul(a.sub(b).step());
      return [first, dy.sub(first)];
    }
    default:
      return [dy.mul(derivative(op, a, y))];
  }
}

/** The transpose of a gather: adds element i of `values` into position `positions[i]` of `size` zeros. */
function scatter(values: Tensor, positions: ArrayLike<number>, size: number): Tensor {
  const counts = new Int32Array(size);
  const ranks = Int32Array.from(positions, (position) => counts[position]++);
  const width = counts.reduce((most, count) => Math.max(most, count), 1);
  const [index, used] = [new Float64Array(size * width), new Float32Array(size * width)];
  ranks.forEach((rank, i) => {
    index[positions[i] * width + rank] = i;
    used[positions[i] * width + rank] = 1;
  });
  const shape = [size, width];
  return values.gather(Tensor.data(index, shape)).mul(Tensor.data(used, shape)).sum(1);
}

/** Turns the adjoint of a view into that of its whole buffer. */
function unview(view: Tensor, adjoint: Tensor): Tensor {
  const axes = range(view.shape.length);
  const summed = adjoint.expand(view.shape).sum(...axes.filter((axis) => view.strides[axis] === 0));
  const order = axes.sort((a, b) => view.strides[b] - view.strides[a]);
  const stored = view.view(summed.shape, view.strides).permute(order);
  const values = summed.permute(order);
  const whole = stored.isWhole ? values : scatter(values, positionsOf(stored), sizeOf(view.source.shape));
  return whole.reshape(view.source.shape);
}

function adjoints(source: Source, dy: Tensor): Tensor[] {
  const { operation, args } = source;
  const y = new Tensor(source);
  switch (operation.kind) {
    case "map":
      return mapAdjoints(operation.op, args, y, dy);
    case "reduce":
      return [operation.op === "sum" ? dy : dy.sub(dy.mul(y.sub(args[0]).step()))];
    case "contract": {
      const [a, b, c] = operation.labels;
      return [einsum(`${c},${b}->${a}`, dy, args[1]), einsum(`${a},${c}->${b}`, args[0], dy)];
    }
    case "gather": {
      if (!operation.positions) throw new Error("a gather has a gradient only at positions known in advance");
      return [scatter(dy, operation.positions(), sizeOf(args[0].shape)).reshape(args[0].shape)];
    }
    case "join": {
      let end = 0;
      return args.map(({ shape: [rows] }) => dy.rows(range(rows).map(() => end++)));
    }
    default:
      return [];
  }
}

/** The gradients of the sum of `y` with respect to tensors that it is computed from. None of them may be a view. */
export function gradients(y: Tensor, inputs: readonly Tensor[]): Tensor[] {
  const dependent = new Set(inputs.map(({ source }) => source));
  for (const source of sourcesOf([y])) if (source.args.some((arg) => dependent.has(arg.source))) dependent.add(source);

  const totals = new Map<Source, Tensor>();
  const accumulate = (view: Tensor, adjoint: Tensor): void => {
    if (!dependent.has(view.source)) return;
    const part = unview(view, adjoint);
    totals.set(view.source, totals.get(view.source)?.add(part) ?? part);
  };
  accumulate(y, Tensor.of(1));
  for (const source of [...dependent].sort((a, b) => b.id - a.id)) {
    const total = totals.get(source);
    if (!total) continue;
    for (const [i, adjoint] of adjoints(source, total).entries()) accumulate(source.args[i], adjoint);
  }
  return inputs.map(({ source, shape }) => totals.get(source) ?? Tensor.of(0).expand(shape));
}

export const gradient = (y: Tensor, input: Tensor): Tensor => gradients(y, [input])[0];
