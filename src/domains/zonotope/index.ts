// The zonotope domain's table of rules.

import type { Task } from "../../../kernels/task.js";
import { Tensor } from "../../../kernels/tensor.js";
import { type Node, rowsTaken } from "../../graph/ir.js";
import { type Rules, type Scope, type WalkOptions, walk } from "../../graph/walk.js";
import { Approx } from "../approx.js";
import { constants, INTERVALS } from "../interval.js";
import type { Region } from "../region.js";
import { activationRule } from "./activation.js";
import type { Contract } from "./attention/contract.js";
import { attentionRule } from "./attention/index.js";
import type { Settings } from "./context.js";
import { Symbols } from "./generators.js";
import { inputRule } from "./input.js";
import type { Ledger } from "./ledger.js";
import { matmulRule, productRule, takeRule } from "./linear.js";
import { RowMap } from "./map.js";
import { maxRule } from "./maximum.js";
import { normRule } from "./norm.js";
import { softmaxRule } from "./softmax.js";
import { Deviation, Zonotope } from "./zonotope.js";

/** Each source costs two products at every rule, so past this many they are merged even if that loses sharing. */
const MOST_SOURCES = 4;

/**
 * An operand of a non-linear rule. Its sources are merged if no other live value shares them: into one, where the rule
 * mixes rows and so would make each of them joint.
 */
function settled(node: Node, scope: Scope<Zonotope>, isMixed = false): Zonotope {
  const x = scope.get(node);
  const { terms } = x.deviation;
  const isShared = [...scope.live()].some(
    (other) => other !== x && [...other.deviation.terms.keys()].some((source) => terms.has(source)),
  );
  if (isShared && terms.size <= MOST_SOURCES) return x;
  scope.set(
    node,
    Zonotope.of(Approx.of(x.centre), x.deviation.collapsed(isMixed ? [x.deviation.merged()] : undefined)),
  );
  return scope.get(node);
}

export interface Options extends Settings, Pick<WalkOptions<Zonotope>, "after"> {
  readonly ledger?: Ledger;
  readonly onContract?: (layer: Node, contract: Contract) => void;
}

function rules(region: Region, { onContract, ...settings }: Options): Rules<Zonotope> {
  const constant = constants();
  const context = { ...settings, constant };
  const symbols = settings.isExact ? Symbols.of(region) : undefined;
  const linear = (x: Zonotope, weight: Approx): Zonotope =>
    Zonotope.of(
      INTERVALS.einsum("id,df->if", Approx.of(x.centre), weight),
      x.deviation.through(RowMap.dense(weight), weight.shape[1]),
    );
  /** A constant is repeated to the shape of `like`. */
  const operand = (part: Node, like: Node, scope: Scope<Zonotope>, isMixed = false): Zonotope =>
    part.varies ? settled(part, scope, isMixed) : Zonotope.of(constant(part), new Deviation([like.rows, like.width]));
  return {
    input: (node) => inputRule(node, region, symbols),
    constant() {
      throw new Error("constants are enclosed by intervals");
    },
    take: (node, { get }) =>
      node.args.x.op === "input" && !rowsTaken(node)
        ? inputRule(node, region, symbols)
        : takeRule(node, get(node.args.x)),
    add({ args }, { get }) {
      const a = get(args.a);
      if (!args.b.varies) return Zonotope.of(constant(args.b).add(a.centre), a.deviation);
      return Zonotope.of(Approx.of(a.centre).add(get(args.b).centre), a.deviation.plus(get(args.b).deviation));
    },
    mul({ args }, scope) {
      if (args.b.varies) return productRule(settled(args.a, scope), settled(args.b, scope));
      const [a, b] = [scope.get(args.a), constant(args.b)];
      return Zonotope.of(b.mul(a.centre), a.deviation.through(RowMap.diagonal(b)));
    },
    max: (node, scope) => maxRule(node, operand(node.args.a, node, scope), operand(node.args.b, node, scope), context),
    linear: ({ args }, { get }) => linear(get(args.x), constant(args.weight)),
    matmul(node, scope) {
      const [a, b] = [node.args.a, node.args.b].map((part) => (part.varies ? settled(part, scope) : constant(part)));
      return matmulRule(node, a, b);
    },
    mean: ({ args: { x } }, { get }) =>
      linear(get(x), Approx.of(Tensor.of(x.width)).apply("recip").expand([x.width, 1])),
    activation: (node, scope) => activationRule(node, settled(node.args.x, scope), context),
    norm: (node, scope) => normRule(node, settled(node.args.x, scope), constant),
    softmax: (node, scope) => softmaxRule(node, settled(node.args.x, scope), constant),
    attention(node, scope) {
      const [x, memory] = [node.args.x, node.args.memory ?? node.args.x].map((part) =>
        operand(part, part, scope, true),
      );
      const { result, contract } = attentionRule(node, x, node.args.memory ? memory : x, context);
      onContract?.(node, contract);
      return result;
    },
  };
}

/** `root` must depend on the input. */
export function propagateZonotopes(root: Node, region: Region, options: Options): Task<Zonotope> {
  return walk(root, rules(region, options), { follows: (node) => node.varies, after: options.after });
}
