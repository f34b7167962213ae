// The rule for attention: a contract for each head, composed through the output projection.
//
// With P the weights and O the output at the centre, and cⱼ = vⱼ − O, the output moves by
//
//   Σ P′ⱼcⱼ + Σ Pⱼ·δvⱼ + Σ (P′ⱼ − Pⱼ)·δvⱼ,
//
// and score j by sⱼ·(δq·kⱼ + q·δkⱼ + δq·δkⱼ). The softmax's own expansion handles the first sum.

import { project } from "../../../graph/evaluate.js";
import type { Node } from "../../../graph/ir.js";
import { INTERVALS } from "../../interval.js";
import type { Context } from "../context.js";
import { RowMap } from "../map.js";
import { Zonotope } from "../zonotope.js";
import { layerOf } from "./centre.js";
import { metricOf } from "./compose.js";
import type { Contract } from "./contract.js";
import { attendJointly } from "./joint.js";
import { attendSeparately } from "./separate.js";

/** In self-attention, `memory` is `x`. */
export function attentionRule(
  node: Node<"attention">,
  x: Zonotope,
  memory: Zonotope,
  { constant, isJoint, room, ledger }: Context,
): { result: Zonotope; contract: Contract } {
  const { args, queries, width } = node;
  const out = args.out && constant(args.out);
  const { centre, deviation, contract } = (isJoint ? attendJointly : attendSeparately)(
    layerOf(node, x.centre, memory.centre, constant),
    {
      x: x.deviation.withSymbols(memory.deviation.generators?.symbols),
      queries,
      memory: memory.deviation.withSymbols(x.deviation.generators?.symbols),
      metric: metricOf(out, args.value.width),
      room,
      ledger,
    },
  );
  const { scores, weights, output, remainder } = contract;
  return {
    result: Zonotope.of(
      project(INTERVALS, constant, centre, args.out),
      out ? deviation.through(RowMap.dense(out), width) : deviation,
    ),
    contract: { scores: scores.value, weights: weights.value, output: output.value, remainder: remainder.value },
  };
}
