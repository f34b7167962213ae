// Claims that are linear inequalities on one row of outputs: constraints, a range, or each label's side of a threshold.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { SIGMOID, sameCurve } from "../../graph/curve.js";
import { hostOf, tabulate } from "../../graph/host.js";
import type { Node } from "../../graph/ir.js";
import { type Network, splitEnding } from "../../model/network.js";
import { lengthOf } from "../../search/balls.js";
import type { Constraint, Kept } from "../types.js";
import { absorb, type Claim, smallest } from "./claim.js";

/** weights · outputs > limit. */
type Inequality = readonly [weights: readonly number[], limit: number];

function linearClaim({ builder, root }: Network, inequalities: readonly Inequality[], kept: Kept): Claim {
  const count = inequalities.length;
  return {
    key: JSON.stringify(inequalities),
    statement: { kept },
    scales: inequalities.map(([weights]) => lengthOf(Float64Array.from(weights), 1)),
    margins() {
      const weight = builder.constant(
        tabulate([root.width, count], (i) => inequalities[i % count][0][Math.floor(i / count)]),
      );
      const product = absorb(builder, root, (rows) => builder.linear(rows, weight)) ?? builder.linear(root, weight);
      return {
        root: builder.add(
          product,
          builder.constant(
            hostOf(
              inequalities.map(([, limit]) => -limit),
              [1, count],
            ),
          ),
        ),
      };
    },
    at: (values) =>
      Float64Array.from(inequalities, ([weights, limit]) =>
        weights.reduce((sum, weight, i) => sum + weight * values[i], -limit),
      ),
    slope: (margin) => Float64Array.from(inequalities[margin][0]),
    least: smallest,
    outcome: (values) => ({ scores: [...values] }),
  };
}

function inequalitiesOf({ weights, above, below }: Constraint): Inequality[] {
  const sides: Inequality[] = above === undefined ? [] : [[weights, above]];
  return below === undefined ? sides : [...sides, [weights.map((weight) => -weight), -below]];
}

export function constraintClaim(network: Network, given: readonly Constraint[]): Claim {
  // The margins are built later, and must then still be those that the key names.
  const constraints = structuredClone(given);
  const { name, root } = network;
  const misfit = constraints.find(({ weights }) => weights.length !== root.width);
  if (misfit)
    throw new InputError(`a constraint has ${misfit.weights.length} weights, but "${name}" has ${root.width} values`);
  return linearClaim(network, constraints.flatMap(inequalitiesOf), { kind: "constraints", constraints });
}

const unit = (width: number, at: number): number[] => range(width).map((i) => Number(i === at));

/** An infinite end is no limit. */
export function rangeClaim(network: Network, output: number, ends: readonly [number, number]): Claim {
  const [above, below] = ends.map((end) => (Number.isFinite(end) ? end : undefined));
  return linearClaim(network, inequalitiesOf({ weights: unit(network.root.width, output), above, below }), {
    kind: "range",
    output,
    above,
    below,
  });
}

/** What kind of number a node holds, where its last operation shows that. */
export function scaleOf(node: Node): "probability" | "log-probability" | "logit" | undefined {
  if (node.op === "take") return node.index.includes(-1) ? undefined : scaleOf(node.args.x);
  if (node.op === "add") return !node.args.b.varies && scaleOf(node.args.a) === "logit" ? "logit" : undefined;
  if (node.op === "input") return "logit";
  // A layer over probabilities may be mixing them.
  if (node.op === "linear") return scaleOf(node.args.x)?.endsWith("probability") ? undefined : "logit";
  if (node.op === "activation") {
    const isSigmoid = !node.args.gate && node.curve !== "relu" && sameCurve(node.curve, SIGMOID);
    if (node.args.down) return isSigmoid ? undefined : "logit";
    if (isSigmoid) return "probability";
  }
  const { ending } = splitEnding(node);
  return ending && (ending === "softmax" ? "probability" : "log-probability");
}

/** `threshold` is a probability. A logit has one of its own, its sigmoid, only if it is alone or the model is multi-label. */
export function labelsClaim(
  network: Network,
  nominal: Float64Array,
  threshold: number,
  isMultiLabel: boolean,
  nameOf: (label: number) => string | undefined,
): Claim {
  const { name, root } = network;
  const scale = scaleOf(root);
  if (!scale)
    throw new InputError(
      `it is not clear whether "${name}" holds logits or probabilities; give a range or constraints`,
    );
  if (scale === "logit" && root.width > 1 && !isMultiLabel) {
    throw new InputError(
      "a threshold on several logits needs problem_type multi_label_classification in config.json; otherwise give constraints",
    );
  }
  const logarithm = Math.log(threshold) - (scale === "logit" ? Math.log1p(-threshold) : 0);
  // Each side gives up more than the two logarithms can have been rounded by.
  const [limit, slack] = scale === "probability" ? [threshold, 0] : [logarithm, 1e-14 * (1 + Math.abs(logarithm))];
  const inequalities = range(root.width).flatMap((label) =>
    inequalitiesOf({
      weights: unit(root.width, label),
      ...(nominal[label] > limit ? { above: limit + slack } : { below: limit - slack }),
    }),
  );
  const on = range(root.width).filter((label) => nominal[label] > limit);
  return linearClaim(network, inequalities, {
    kind: "labels",
    threshold,
    scale,
    on,
    names: on.map((label) => nameOf(label) ?? `${label}`),
  });
}
