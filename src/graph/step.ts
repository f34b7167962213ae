// Evaluates a causal graph one token at a time, for a batch of tokens at any positions. Each leaves its keys and values
// in a slot of a pool on the device, where later tokens find them. So texts share the slots of their common prefixes.

import { einsum } from "../../kernels/einsum.js";
import { range, type Shape, sizeOf } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { columnsTaken, repeatColumns } from "./causal.js";
import {
  type Arithmetic,
  constantTensor,
  evaluate,
  evaluationRules,
  headsOf,
  PLAIN,
  project,
  take,
} from "./evaluate.js";
import { asLayer } from "./fusion/curves.js";
import { LEAST_FLOAT32 } from "./fusion/mask.js";
import { origins } from "./host.js";
import { attentionsOf, isRowwise, type Node, nodesOf, operandsOf, type Role } from "./ir.js";
import { type Rules, type Scope, walk } from "./walk.js";

/** The tokens of one version sit together, so that attending to its keys is one product. */
interface Versions {
  /** How many slots a version has. */
  readonly each: number;
  /** [version, seat]: the token in each seat, or any token if it is empty. */
  readonly members: Tensor;
  /** [batch]: each token's seat among all of them, and whether it has one. */
  readonly seats: Tensor;
  readonly isSeated: Tensor;
}

export interface Step {
  /** [batch, width] */
  readonly x: Tensor;
  /** [batch]: each token's position in its text, and its slot. */
  readonly positions: Tensor;
  readonly slots: Tensor;
  /** [batch]: the length of each token's text. Keys at that position or later are unused slots. */
  readonly lengths: Tensor;
  /** The tokens of the prompt that all texts share are in this many first slots. */
  readonly common: number;
  /** If the rest of the prompt has several versions, each has its slots after those. */
  readonly versions?: Versions;
  /** The position of each key: the common ones, then a version's, then a text's own. */
  readonly places: Tensor;
  /** The rows whose results are wanted, if not all. */
  readonly wanted?: Tensor;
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

/** The flat positions of a block of `shape` from `offset` on, in the rows `rows` of a matrix `stride` wide. */
const cells = (rows: Tensor, stride: number, offset: number, shape: Shape): Tensor =>
  rows
    .mul(stride)
    .add(offset)
    .reshape([...rows.shape, ...shape.map(() => 1)])
    .add(counter(sizeOf(shape)).reshape(shape));

/** Some of the keys that a batch attends to, with their values. */
interface Heard {
  readonly count: number;
  /** From queries [batch, head, feature] to scores [key, batch, head], and from such weights to their mix. */
  readonly score: (q: Tensor) => Tensor;
  readonly mix: (weights: Tensor) => Tensor;
}

/** `labels` are of the keys' axes before the feature. */
const heardAs = (labels: string, keys: Tensor, values: Tensor): Heard => ({
  count: keys.shape[0],
  score: (q) => einsum(`bha,${labels}a->jbh`, q, keys),
  mix: (weights) => einsum(`jbh,${labels}c->bhc`, weights, values),
});

/** `keys` and `values` are [version, key, head, feature]. */
function heardInVersions({ each, members, seats, isSeated }: Versions, keys: Tensor, values: Tensor): Heard {
  const unseated = (x: Tensor): Tensor => x.reshape([sizeOf(members.shape), ...x.shape.slice(2)]).rowsAt(seats);
  return {
    count: each,
    score: (q) => unseated(einsum("grha,gjha->grhj", q.rowsAt(members), keys)).permute([2, 0, 1]),
    mix: (weights) =>
      unseated(einsum("grhj,gjhc->grhc", weights.permute([1, 2, 0]).rowsAt(members), values)).mul(
        isSeated.reshape([...isSeated.shape, 1, 1]),
      ),
  };
}

/** Stores a batch's keys and values, each [batch, head, feature], from `offset` on in its slots. */
function remember({ pool, slots, common, versions, lineage }: Step, offset: number, fresh: readonly Tensor[]): Heard[] {
  const stride = pool.shape[1];
  const [keys, values] = fresh.map((own, i) => {
    const [[, heads, size], start] = [own.shape, offset + i * sizeOf(fresh[0].shape.slice(1))];
    const stored = pool.scatter(cells(slots, stride, start, [heads, size]), own);
    const [groups, each] = [versions?.members.shape[0] ?? 0, versions?.each ?? 0];
    return {
      common: stored.view([common, heads, size], [stride, size, 1], start),
      versions: stored.view([groups, each, heads, size], [each * stride, stride, size, 1], start + common * stride),
      own: lineage && stored.gather(cells(lineage, stride, start, [heads, size])),
    };
  });
  return [
    common > 0 && heardAs("jh", keys.common, values.common),
    versions && heardInVersions(versions, keys.versions, values.versions),
    keys.own && values.own && heardAs("jbh", keys.own, values.own),
  ].filter((part) => typeof part === "object");
}

/** Of a mask's scale or bias, [1 or head · position, 1 or place], the entries for scores [batch, head, key]. */
function maskAt(part: Tensor, { heads, rows }: Node<"attention">, positions: Tensor, places: Tensor): Tensor {
  const [height, width] = part.shape;
  const row =
    height === 1
      ? Tensor.of(0)
      : positions.reshape([...positions.shape, 1, 1]).add(counter(heads).mul(rows).reshape([heads, 1]));
  return height * width === 1 ? part : part.gather(width === 1 ? row : row.mul(width).add(places));
}

/** Rotary twins and grouped keys repeat the columns of one weight, whose product is then computed once. */
const PROJECTING: Arithmetic<Tensor> = {
  ...PLAIN,
  einsum(spec, x, weight) {
    const { operation } = weight.source;
    const origin = operation.kind === "data" && weight.isWhole && origins.get(operation.values);
    if (!origin || origin.matrix.shape[1] > origin.columns.length || origin.columns.length !== weight.shape[1])
      return einsum(spec, x, weight);
    const product = einsum(spec, x, constantTensor({ values: origin.matrix }));
    const [rows, width] = product.shape;
    return product.gather(
      counter(rows)
        .mul(width)
        .reshape([rows, 1])
        .add(Tensor.data(Float64Array.from(origin.columns))),
    );
  },
};

function attend(
  node: Node<"attention">,
  get: (node: Node) => Tensor,
  whole: (node: Node) => Tensor,
  step: Step,
  offset: number,
  onHeads: (q: Tensor, k: Tensor) => void,
): Tensor {
  const { args, id } = node;
  const projected = (role: Role): Tensor => headsOf(PROJECTING, get, node, role, get(args.x));
  const q = projected("query");
  const k = args.memory ? undefined : projected("key");
  const parts = k
    ? remember(step, offset, [k, projected("value")])
    : [heardAs("jh", step.fixed[`${id} key`], step.fixed[`${id} value`])];
  const places = args.memory ? counter(args.memory.rows) : step.places;
  let scores = Tensor.join(parts.map(({ score }) => score(q))).permute([1, 2, 0]);
  if (args.scale) scores = scores.mul(maskAt(whole(args.scale), node, step.positions, places));
  if (args.bias) scores = scores.add(maskAt(whole(args.bias), node, step.positions, places));
  if (k) {
    onHeads(q, k);
    // The model's own mask may be too weak to hide what an unused slot holds.
    const isUsed = step.lengths
      .reshape([...step.lengths.shape, 1, 1])
      .sub(places)
      .step();
    scores = scores.mul(isUsed).add(isUsed.sub(1).mul(-LEAST_FLOAT32));
  }
  const weights = PLAIN.softmax(scores).permute([2, 0, 1]);
  let end = 0;
  const output = parts
    .map(({ count, mix }) => mix(weights.rows(range(count).map(() => end++))))
    .reduce((a, b) => a.add(b));
  return project(PLAIN, get, output.reshape([q.shape[0], args.value.width]), args.out);
}

/**
 * `root` must be causal. `logits` has its row for each token of the batch that is wanted. For each of the layers `watched`,
 * `norms ID` has the largest norm of a query in each head, and then of a key.
 */
export function* evaluateStep(root: Node, step: Step, watched: readonly Node[]): Task<Record<string, Tensor>> {
  const norms: Record<string, Tensor> = {};
  const largest = (x: Tensor): Tensor => x.apply("square").sum(-1).reduce("max", [0]).apply("sqrt");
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
      return attend(node, get, whole, step, offset, (q, k) => {
        if (watched.includes(node)) norms[`norms ${node.id}`] = Tensor.join([largest(q), largest(k)]);
      });
    },
  };
  /** A constant with a row for each position gives each token its own. */
  const stepped = (node: Node, scope: Scope<Tensor>): Tensor => {
    const get = (part: Node): Tensor => {
      if (part.varies) return scope.get(part);
      const isTable = Object.entries(node.args).some(([name, own]) => own === part && isRowwise(node, name));
      return isTable && part.rows > 1 ? whole(part).rowsAt(step.positions) : whole(part);
    };
    return rules[node.op](node as never, { ...scope, get });
  };
  const table = Object.fromEntries(Object.keys(rules).map((op) => [op, stepped])) as unknown as Rules<Tensor>;
  // The last layer is as wide as the vocabulary, so rows are dropped before it.
  const layer = step.wanted && asLayer(root);
  const last = layer && (layer.bias?.rows ?? 1) === 1 ? layer : undefined;
  const values = yield* walk(last?.x ?? root, table, { follows: ({ varies }) => varies });
  const kept = step.wanted ? values.rowsAt(step.wanted) : values;
  return { ...norms, logits: project(PLAIN, whole, kept, last?.weight, last?.bias) };
}
