// Evaluates a causal graph one token at a time, for a batch of tokens at any positions. Each leaves its keys and values
// in a slot of a pool on the device, where later tokens find them. So texts share the slots of their common prefixes.

import { einsum } from "../../kernels/einsum.js";
import { range, sizeOf } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { columnsTaken, repeatColumns } from "./causal.js";
import { constantTensor, evaluate, evaluationRules, headsOf, maskPart, PLAIN, project, take } from "./evaluate.js";
import { attentionsOf, isRowwise, type Node, nodesOf, operandsOf } from "./ir.js";
import { type Rules, type Scope, walk } from "./walk.js";

export interface Step {
  /** [batch, width] */
  readonly x: Tensor;
  /** [batch]: each token's position in its text, and its slot. */
  readonly positions: Tensor;
  readonly slots: Tensor;
  /** The prompt's tokens are in this many first slots. */
  readonly prompt: number;
  /** [later positions, batch]: the slots of each token's own text. Past the token itself, any slot that is filled. */
  readonly lineage?: Tensor;
  /** [slots, `slotWidth`] */
  readonly pool: Tensor;
  /** The results of `fixedParts`. */
  readonly fixed: Readonly<Record<string, Tensor>>;
}

const selfAttentions = (root: Node): Node<"attention">[] => attentionsOf(root).filter(({ args }) => !args.memory);

const widthOf = ({ args }: Node<"attention">): number => args.key.width + args.value.width;

export const slotWidth = (root: Node): number => selfAttentions(root).reduce((sum, layer) => sum + widthOf(layer), 0);

/** What is computed and yet the same at every step, such as rotary tables and an encoder's keys and values. */
export function* fixedParts(root: Node): Task<Record<string, Tensor>> {
  const values = new Map<Node, Tensor>();
  for (const node of nodesOf(root).filter(({ varies }) => varies)) {
    for (const part of operandsOf(node))
      if (!part.varies && !values.has(part)) values.set(part, yield* evaluate(part, Tensor.of(0)));
  }
  const get = (node: Node): Tensor => values.get(node) as Tensor;
  const parts = [...values].flatMap(([{ op, id }, value]) => (op === "constant" ? [] : [[`${id}`, value]]));
  for (const layer of attentionsOf(root)) {
    const { memory } = layer.args;
    for (const role of memory ? (["key", "value"] as const) : [])
      parts.push([`${layer.id} ${role}`, headsOf(PLAIN, get, layer, role, get(memory as Node))]);
  }
  return Object.fromEntries(parts);
}

const counter = (count: number): Tensor => Tensor.data(Float64Array.from(range(count)));

/** The flat positions of `width` values from `offset` on, in the rows `rows` of a matrix `stride` wide. */
const cells = (rows: Tensor, stride: number, offset: number, width: number): Tensor =>
  rows
    .mul(stride)
    .add(offset)
    .reshape([...rows.shape, 1])
    .add(counter(width));

/** The listed rows of a table whose first axis is the position. */
function atPositions(table: Tensor, positions: Tensor): Tensor {
  const [, ...rest] = table.shape;
  return table.gather(cells(positions, sizeOf(rest), 0, sizeOf(rest))).reshape([...positions.shape, ...rest]);
}

/** The keys or values that a batch attends to: [key, head, feature] for all of it, then [key, batch, head, feature]. */
type Heard = readonly [Tensor, Tensor?];

function remember({ pool, slots, prompt, lineage }: Step, offset: number, fresh: Tensor): Heard {
  const [[batch, heads, size], stride] = [fresh.shape, pool.shape[1]];
  const stored = pool.scatter(cells(slots, stride, offset, heads * size), fresh.reshape([batch, heads * size]));
  const own = lineage && stored.gather(cells(lineage, stride, offset, heads * size));
  return [
    stored.view([prompt, heads, size], [stride, size, 1], offset),
    own?.reshape([own.shape[0], batch, heads, size]),
  ];
}

function attend(
  node: Node<"attention">,
  get: (node: Node) => Tensor,
  whole: (node: Node) => Tensor,
  step: Step,
  offset: number,
): Tensor {
  const { args, heads, rows, id } = node;
  const q = headsOf(PLAIN, get, node, "query", get(args.x));
  const [[keys, ownKeys], [values, ownValues]] = (["key", "value"] as const).map((role): Heard => {
    if (args.memory) return [step.fixed[`${id} ${role}`]];
    return remember(step, offset + (role === "key" ? 0 : args.key.width), headsOf(PLAIN, get, node, role, get(args.x)));
  });
  const parts = [einsum("bha,jha->jbh", q, keys), ...(ownKeys ? [einsum("bha,jbha->jbh", q, ownKeys)] : [])];
  let scores = Tensor.join(parts).permute([1, 2, 0]);
  const [batch, , count] = scores.shape;
  for (const [op, part] of [
    ["mul", args.scale],
    ["add", args.bias],
  ] as const) {
    const table = part && maskPart(whole(part), [heads, rows, (args.memory ?? args.x).rows]).permute([1, 0, 2]);
    if (table) scores = scores[op](atPositions(table.view([rows, heads, count], table.strides), step.positions));
  }
  const weights = PLAIN.softmax(scores).permute([2, 0, 1]);
  const [shared, own] = [range(count).slice(0, keys.shape[0]), range(count).slice(keys.shape[0])];
  const mixed = einsum("jbh,jhc->bhc", weights.rows(shared), values);
  const output = ownValues ? mixed.add(einsum("jbh,jbhc->bhc", weights.rows(own), ownValues)) : mixed;
  return project(PLAIN, get, output.reshape([batch, args.value.width]), args.out);
}

/** `root` must be causal. The result has its row for each token of the batch. */
export function evaluateStep(root: Node, step: Step): Task<Tensor> {
  const whole = (node: Node): Tensor => (node.op === "constant" ? constantTensor(node) : step.fixed[node.id]);
  const layers = selfAttentions(root);
  const [rows] = step.x.shape;
  const rules: Rules<Tensor> = {
    ...evaluationRules(PLAIN, () => step.x),
    take(node, { get }) {
      const index = repeatColumns(columnsTaken(node) as Int32Array, rows, node.args.x.width);
      return take({ ...node, rows, index }, get(node.args.x), PLAIN);
    },
    attention(node, { get }) {
      const offset = layers.filter(({ id }) => id < node.id).reduce((sum, layer) => sum + widthOf(layer), 0);
      return attend(node, get, whole, step, offset);
    },
  };
  /** A constant with a row for each position gives each token its own. */
  const stepped = (node: Node, scope: Scope<Tensor>): Tensor => {
    const get = (part: Node): Tensor => {
      if (part.varies) return scope.get(part);
      const isTable = Object.entries(node.args).some(([name, own]) => own === part && isRowwise(node, name));
      return isTable && part.rows > 1 ? atPositions(whole(part), step.positions) : whole(part);
    };
    return rules[node.op](node as never, { ...scope, get });
  };
  const table = Object.fromEntries(Object.keys(rules).map((op) => [op, stepped])) as unknown as Rules<Tensor>;
  return walk(root, table, { follows: ({ varies }) => varies });
}
