// What a robustness property keeps: a list of margins, each of which must stay positive.

import { range } from "../../../kernels/shape.js";
import type { Builder } from "../../graph/builder.js";
import { asLayer } from "../../graph/fusion/curves.js";
import type { Node } from "../../graph/ir.js";
import { lengthOf } from "../../search/balls.js";
import type { Findings, Outcome } from "../types.js";

/** Row `row` of a node, times `weight`, plus `bias`. */
export interface Readout {
  readonly row: number;
  readonly weight: Node;
  readonly bias?: Node;
}

/** The margins are the elements of `root`, or else of its readouts, one after another. */
export interface Margins {
  readonly root: Node;
  readonly readouts?: readonly Readout[];
}

/** `values` are those of the network's root, flattened. */
export interface Claim {
  /** With the network's own key, it determines the margins. */
  readonly key: string;
  /** How the result states it. */
  readonly statement: Pick<Findings, "kept" | "label" | "labelName">;
  margins(): Margins;
  /** The margins in plain arithmetic. One that is not part of the claim is +∞. */
  at(values: Float64Array): Float64Array;
  /** The sum of the sizes of each margin's weights, where it may be more than a difference of two values. */
  readonly scales?: readonly number[];
  /** The gradient of one margin with respect to the values. */
  slope(margin: number): Float64Array;
  /** A lower bound on the least margin, in the units of the model's output, from lower bounds on each. */
  least(lower: Float64Array): number;
  outcome(values: Float64Array): Outcome;
}

/** A margin in plain arithmetic that is below this share of the outputs' size is within rounding of a tie. */
const TIE = 1e-9;

/** How far rounding may have moved each margin, if it moved each value by `doubt`. */
export function doubtOf(
  { scales }: Claim,
  values: Float64Array,
  doubt = TIE * lengthOf(values, "inf"),
): (margin: number) => number {
  return (margin) => doubt * (scales?.[margin] ?? 2);
}

export const smallest = (values: Float64Array): number => values.reduce((a, b) => Math.min(a, b));

/**
 * `map` is a linear map of rows, for constants. This applies it to the last layer's weights, so that the layer's
 * remainder is merged for the margins alone; it gives nothing if there is no such layer.
 */
export function absorb(builder: Builder, x: Node, map: (rows: Node) => Node): Node | undefined {
  if (x.op === "add" && !x.args.b.varies && x.args.b.width === x.width) {
    const inner = absorb(builder, x.args.a, map);
    return inner && builder.add(inner, map(x.args.b));
  }
  if (x.op === "linear") return builder.linear(x.args.x, map(x.args.weight));
  if (x.op !== "activation" || !x.args.down) return undefined;
  const down = map(x.args.down);
  return builder.make({ ...x, args: { ...x.args, down } }, x.rows, down.width);
}

/** If `root` is a linear layer, reads each row off the layer's input, with `map` applied to the weight and the bias. */
export function readLastLayer(
  builder: Builder,
  root: Node,
  map: (rows: Node, row: number) => Node,
): Margins | undefined {
  const layer = asLayer(root);
  if (!layer) return undefined;
  const { x, weight, bias } = layer;
  const readouts = range(root.rows).map((row) => ({
    row,
    weight: map(weight, row),
    bias: bias && map(builder.select(bias, [row], range(root.width)), row),
  }));
  return { root: x, readouts };
}
