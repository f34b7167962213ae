// Runs a model on many sequences of token ids, in batches of one shape.

import { NumericError } from "../errors.js";
import { evaluateBatch } from "../graph/batch.js";
import { nodesOf } from "../graph/ir.js";
import type { Feed } from "../graph/lower.js";
import { mainValues } from "../graph/lower.js";
import { rowOf } from "../search/balls.js";
import type { Job } from "../search/job.js";
import { embeddingsFor } from "./embeddings.js";
import type { Model } from "./model.js";
import { type Network, networkOf, type View } from "./network.js";

/** The values in a batch's widest tensor. On a CPU, larger ones leave the cache and gain nothing. */
const BATCH_VALUES = { cpu: 2 ** 21, gpu: 2 ** 27 };

/** Rounds up to 1, 2, 3, 4, 6, 8, 12, ..., so that few programs serve all counts. */
export function batchSizeFor(count: number): number {
  const power = 2 ** Math.ceil(Math.log2(count));
  return count <= 0.75 * power ? 0.75 * power : power;
}

export function checkFinite(values: Float64Array): Float64Array {
  for (let i = 0; i < values.length; i++)
    if (!Number.isFinite(values[i])) throw new NumericError("the model's output is not finite on some text");
  return values;
}

/** How many sequences run at once. */
export function fullBatch({ root, input }: Network, { options: { device, maxMemory } }: Job): number {
  const sizes = nodesOf(root).map((node) => {
    if (node.op === "attention") return node.heads * node.rows * input.rows;
    return node.varies ? node.rows * Math.max(node.width, (node.op === "activation" && node.args.up?.width) || 0) : 0;
  });
  const room = Math.min(BATCH_VALUES[device.processor], maxMemory / 256);
  return 2 ** Math.max(0, Math.floor(Math.log2(room / Math.max(...sizes))));
}

/** The network's values for each list of ids. */
export async function runBatches(
  network: Network,
  texts: readonly ArrayLike<number>[],
  job: Job,
): Promise<Float64Array[]> {
  const { key, root, input } = network;
  const embeddings = embeddingsFor(network, job);
  const [full, results]: [number, Float64Array[]] = [fullBatch(network, job), []];
  for (let start = 0; start < texts.length; start += full) {
    const own = texts.slice(start, start + full);
    const size = batchSizeFor(own.length);
    const plan = await job.plan(`${key} batch ${size} ${embeddings.key}`, function* () {
      return { values: yield* evaluateBatch(root, embeddings.tensor([size, input.rows])) };
    });
    const ids = new Float64Array(size * input.rows);
    for (let i = 0; i < size; i++) ids.set(own[i] ?? own[0], i * input.rows);
    const { values } = await job.run(plan, { x: embeddings.input(ids) });
    for (const i of own.keys()) results.push(checkFinite(rowOf(values, i, root.rows * root.width)));
  }
  return results;
}

export interface Request {
  readonly feed: Feed;
  readonly view?: View;
}

/** Requests of any shapes, each with the network that served it. */
export async function runAll(
  model: Model,
  requests: readonly Request[],
  job: Job,
): Promise<{ network: Network; values: Float64Array }[]> {
  const groups = new Map<string, { network: Network; members: number[] }>();
  for (const [i, { feed, view }] of requests.entries()) {
    const network = await networkOf(model, feed, view, job.options.signal);
    if (!groups.get(network.key)?.members.push(i)) groups.set(network.key, { network, members: [i] });
  }
  const results = new Array(requests.length);
  for (const { network, members } of groups.values()) {
    const texts = members.map((i) => mainValues(requests[i].feed));
    for (const [j, values] of (await runBatches(network, texts, job)).entries())
      results[members[j]] = { network, values };
  }
  return results;
}
