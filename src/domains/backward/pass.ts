// The backward pass over a skeleton, for a batch of regions and of objectives. Its rounding is in the skeleton's noise.
//
// On [l, u] with l < 0 < u, α·z ≤ relu(z) ≤ σ·(z − l), for any α in [0, 1] and σ = u/(u − l). So a term A·h is at least a
// multiple of z, less a constant where A < 0. Where a split has fixed the sign of z, any β ≥ 0 times |z| may be taken
// off as well. Then z is replaced by its own affine form, a layer at a time, until only symbols are left.
//
// Labels: b regions; r objectives; j, k neurons; e symbols.

import { einsum } from "../../../kernels/einsum.js";
import { range } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import type { Balls } from "../region.js";
import { TINY } from "../rounding.js";
import type { Rows, Skeleton } from "./skeleton.js";

/** constant + Σ blocksₖ · variablesₖ, as [b, r, 1] and [b, r, k]. */
export interface Objective {
  readonly constant: Tensor;
  readonly blocks: readonly Tensor[];
}

/** What is known and chosen for one layer, as [b, 1, j]. `push` is β times the sign that a split has given z. */
export interface Choice {
  readonly lower: Tensor;
  readonly upper: Tensor;
  readonly alpha?: Tensor;
  readonly push?: Tensor;
}

/** constant + coefficients · symbols. */
export interface Form {
  readonly constant: Tensor;
  readonly coefficients: Tensor;
}

/** The objective is at least this form. */
export interface Pass extends Form {
  /** For each layer, [b, r, j]: the coefficient A of each neuron, and how far its relaxation is from it at worst. */
  readonly weights: readonly Tensor[];
  readonly heights: readonly Tensor[];
}

const vector = (values: Float64Array): Tensor => Tensor.data(values, [1, 1, values.length]);
const matrices = ({ blocks, size }: Rows): Tensor[] =>
  blocks.map((block) => Tensor.data(block, [size, block.length / size]));

/** Each row as an objective of its own, times `sign`. */
export function objectiveOf(rows: Rows, sign = 1): Objective {
  const constant = vector(rows.centre).mul(sign).sub(vector(rows.noise)).transpose();
  return { constant, blocks: matrices(rows).map((block) => block.mul(sign).reshape([1, ...block.shape])) };
}

/** A lower bound on `mix` · rows, for mix [b, r, j]. */
export function mixOf(rows: Rows, mix: Tensor): Objective {
  const constant = mix
    .mul(vector(rows.centre))
    .sub(mix.abs().mul(vector(rows.noise)))
    .sum(-1);
  return { constant, blocks: matrices(rows).map((block) => einsum("brj,jk->brk", mix, block)) };
}

/** `choices` has an entry for each layer that the objective reads. */
export function backward({ layers }: Skeleton, objective: Objective, choices: readonly Choice[]): Pass {
  let { constant, blocks } = objective;
  const [weights, heights]: Tensor[][] = [[], []];
  for (const k of range(blocks.length - 1).reverse()) {
    const [weight, { lower, upper, alpha, push }] = [blocks[k + 1], choices[k]];
    const [below, above] = [lower.neg().max(0), upper.max(0)];
    const chord = above.div(above.add(below).add(TINY));
    const isOpen = above.mul(below).step();
    const tangent = chord.add(isOpen.mul((alpha ?? above.sub(below).step()).sub(chord)));
    const [rising, falling] = [weight.max(0), weight.min(0)];
    const slope = vector(layers[k].slope);
    const multiple = rising.mul(tangent.sub(slope)).add(falling.mul(chord.sub(slope)));
    const inner = mixOf(layers[k], push ? multiple.sub(push) : multiple);
    [weights[k], heights[k]] = [weight, chord.mul(below)];
    constant = constant.add(falling.mul(heights[k]).sum(-1)).add(inner.constant);
    blocks = inner.blocks.map((block, i) => block.add(blocks[i]));
  }
  return { constant, coefficients: blocks[0], weights, heights };
}

/** The least value of a pass over a box of symbols, [b, 1, e]. */
export function overBox({ constant, coefficients }: Pass, lower: Tensor, upper: Tensor): Tensor {
  return constant.add(coefficients.mul(lower).min(coefficients.mul(upper)).sum(-1));
}

/** The same over the whole region: the input's balls, and [−1, 1] for every other symbol. */
export function overRegion({ constant, coefficients }: Form, { inputs }: Skeleton, { norm, positions }: Balls): Tensor {
  if (norm === "inf") return constant.sub(coefficients.abs().sum(-1));
  const [batch, rows, count] = coefficients.shape;
  const [first, second, across] = coefficients.strides;
  const each = inputs / positions.length;
  const balls = coefficients.view([batch, rows, positions.length, each], [first, second, each * across, across]);
  const duals =
    norm === 2
      ? balls
          .apply("square")
          .sum(-1)
          .add(TINY ** 2)
          .apply("sqrt")
      : balls.abs().reduce("max", [-1]);
  const isBox = vector(Float64Array.from(range(count), (symbol) => Number(symbol >= inputs)));
  return constant.sub(duals.sum(-2).reshape([batch, rows, 1])).sub(coefficients.abs().mul(isBox).sum(-1));
}

/** Bounds on each layer in turn, from those before it. `least` is `overBox` or `overRegion`. */
export function tighten(skeleton: Skeleton, least: (pass: Pass) => Tensor): { choices: Choice[]; passes: Pass[][] } {
  const [choices, passes]: [Choice[], Pass[][]] = [[], []];
  for (const layer of skeleton.layers) {
    const own = [1, -1].map((sign) => backward(skeleton, objectiveOf(layer, sign), choices));
    const [lower, negated] = own.map((pass) => least(pass).transpose());
    choices.push({ lower: lower.max(vector(layer.lower)), upper: negated.neg().min(vector(layer.upper)) });
    passes.push(own);
  }
  return { choices, passes };
}
