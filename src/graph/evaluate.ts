// What each operation computes, in any arithmetic: plain float64 here, and enclosures in the interval domain.

import { einsum } from "../../kernels/einsum.js";
import type { Field } from "../../kernels/primitives.js";
import type { Shape } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { type Curve, evaluateCurve } from "./curve.js";
import { isMostOf, valuesOf } from "./host.js";
import { HIDDEN, type Mask, type Node, productsOf, type Role, rowsTaken } from "./ir.js";
import { type Rules, walk } from "./walk.js";

export interface Numeric<T> extends Field<T> {
  readonly shape: Shape;
  sub(other: T | number): T;
  sum(...axes: number[]): T;
  reshape(shape: Shape): T;
  expand(shape: Shape): T;
  rows(list: readonly number[]): T;
  gather(index: Tensor): T;
}

export interface Arithmetic<T> {
  lift(exact: Tensor | number): T;
  einsum(spec: string, a: T, b: T): T;
  activate(curve: Curve | "relu", x: T): T;
  max(a: T, b: T): T;
  /** Along the last axis. */
  softmax(x: T): T;
  /** y / √(mean(y²) + epsilon), along the last axis. */
  normalise(y: T, epsilon: number): T;
}

export function meanOf<T extends Numeric<T>>(x: T, { lift }: Pick<Arithmetic<T>, "lift">): T {
  return x.sum(-1).mul(lift(x.shape[x.shape.length - 1]).apply("recip"));
}

/**
 * The positions that a `take` reads, and a factor that is 0 where it reads none, if it needs one. Those read some element that
 * another does, and not all the same one, since a gradient costs as much for every element as for the one that is read most.
 */
export function positionsTaken({ index, rows, width }: Node<"take">): { positions: Tensor; present?: Tensor } {
  const table = (entry: (at: number) => number): Tensor => Tensor.data(Float64Array.from(index, entry), [rows, width]);
  if (!index.includes(-1)) return { positions: table((at) => at) };
  const read = [...new Set(index)].filter((at) => at >= 0);
  let next = 0;
  return {
    positions: table((at) => (at >= 0 ? at : (read[next++ % read.length] ?? 0))),
    present: table((at) => Number(at >= 0)),
  };
}

export function take<T extends Numeric<T>>(node: Node<"take">, x: T, { lift }: Pick<Arithmetic<T>, "lift">): T {
  const rows = rowsTaken(node);
  if (rows) return x.rows(rows);
  const { positions, present } = positionsTaken(node);
  return present ? x.gather(positions).mul(lift(present)) : x.gather(positions);
}

/** A mask's scale or bias, for scores of `shape`. */
export function maskPart<T extends Numeric<T>>(part: T, shape: Shape): T {
  return part.shape[0] === 1 ? part.expand(shape) : part.reshape([...shape.slice(0, -1), part.shape[1]]).expand(shape);
}

export function masked<T extends Numeric<T>>(scores: T, { scale, bias }: Mask, get: (node: Node) => T): T {
  const scaled = scale ? scores.mul(maskPart(get(scale), scores.shape)) : scores;
  return bias ? scaled.add(maskPart(get(bias), scores.shape)) : scaled;
}

export function project<T extends Numeric<T>>(
  arithmetic: Arithmetic<T>,
  get: (node: Node) => T,
  x: T,
  weight?: Node,
  bias?: Node,
): T {
  const product = weight ? arithmetic.einsum("id,df->if", x, get(weight)) : x;
  return bias ? product.add(get(bias)) : product;
}

/** The queries, keys or values of some rows, as [token, head, feature]. */
export function headsOf<T extends Numeric<T>>(
  arithmetic: Arithmetic<T>,
  get: (node: Node) => T,
  node: Node<"attention">,
  role: Role,
  rows: T,
): T {
  const { args, heads } = node;
  const products = productsOf(node, role).map(({ weight, scale }) => {
    const product = project(arithmetic, get, rows, weight);
    return scale ? product.mul(get(scale)) : product;
  });
  const sum = project(
    arithmetic,
    get,
    products.reduce((a, b) => a.add(b)),
    undefined,
    args[`${role}Bias`],
  );
  return sum.reshape([rows.shape[0], heads, args[role].width / heads]);
}

/** The attention weights are [head, query, key]. */
export function attend<T extends Numeric<T>>(
  arithmetic: Arithmetic<T>,
  get: (node: Node) => T,
  node: Node<"attention">,
  x: T,
  memory: T,
): { q: T; k: T; v: T; weights: T } {
  const q = headsOf(arithmetic, get, node, "query", x.rows(node.queries));
  const [k, v] = (["key", "value"] as const).map((role) => headsOf(arithmetic, get, node, role, memory));
  return { q, k, v, weights: arithmetic.softmax(masked(arithmetic.einsum("iha,jha->hij", q, k), node.args, get)) };
}

/** A view of much of a weight, such as one of three packed projections, shares the device's one copy of it. */
export function constantTensor({ values }: Pick<Node<"constant">, "values">): Tensor {
  if (!isMostOf(values)) return Tensor.data(valuesOf(values), values.shape);
  return Tensor.data(values.data).view(values.shape, values.stride, values.offset);
}

export function evaluationRules<T extends Numeric<T>>(arithmetic: Arithmetic<T>, input: () => T): Rules<T> {
  return {
    input,
    constant: (node) => arithmetic.lift(constantTensor(node)),
    take: (node, { get }) => take(node, get(node.args.x), arithmetic),
    add: ({ args }, { get }) => get(args.a).add(get(args.b)),
    mul: ({ args }, { get }) => get(args.a).mul(get(args.b)),
    max: ({ args }, { get }) => arithmetic.max(get(args.a), get(args.b)),
    linear: ({ args }, { get }) => project(arithmetic, get, get(args.x), args.weight),
    matmul({ args, batch, rows, width }, { get }) {
      const [a, b] = [args.a, args.b].map((part) => get(part).reshape([batch, part.rows / batch, part.width]));
      return arithmetic.einsum("pij,pjf->pif", a, b).reshape([rows, width]);
    },
    mean: ({ args }, { get }) => meanOf(get(args.x), arithmetic),
    activation({ args, curve }, { get }) {
      const hidden = arithmetic.activate(curve, project(arithmetic, get, get(args.x), args.up, args.bias));
      const gated = args.gate ? hidden.mul(project(arithmetic, get, get(args.x), args.gate, args.gateBias)) : hidden;
      return project(arithmetic, get, gated, args.down);
    },
    norm({ args, centred, epsilon }, { get }) {
      const x = get(args.x);
      const normal = arithmetic.normalise(centred ? x.sub(meanOf(x, arithmetic)) : x, epsilon);
      return args.gain ? normal.mul(get(args.gain)) : normal;
    },
    softmax: ({ args }, { get }) => arithmetic.softmax(masked(get(args.x), args, get)),
    attention(node, { get }) {
      const { x, memory = x } = node.args;
      const { v, weights } = attend(arithmetic, get, node, get(x), get(memory));
      const mixed = arithmetic.einsum("hij,jhb->ihb", weights, v).reshape([node.rows, node.args.value.width]);
      return project(arithmetic, get, mixed, node.args.out);
    },
  };
}

export const PLAIN: Arithmetic<Tensor> = {
  lift: Tensor.of,
  einsum,
  activate: (curve, x) => (curve === "relu" ? x.max(0) : evaluateCurve(curve, x, Tensor.of)),
  max: (a, b) => a.max(b),
  softmax(x) {
    const top = x.reduce("max", [-1]);
    const powers = x.sub(top).apply("exp");
    // A row whose keys are all hidden has no softmax, so its sum is made 0, and its weights NaN.
    return powers.div(powers.sum(-1).mul(top.sub(HIDDEN).step()));
  },
  normalise: (y, epsilon) => y.div(meanOf(y.apply("square"), PLAIN).add(epsilon).apply("sqrt")),
};

/** The graph's value at `input`, in plain float64. `after` sees the value of every node. */
export function evaluate(root: Node, input: Tensor, after?: (node: Node, value: Tensor) => Tensor): Task<Tensor> {
  return walk(
    root,
    evaluationRules(PLAIN, () => input),
    { after },
  );
}
