// The logits after each prefix of a causal model, from one pool of keys and values on the device.

import { type Block, BYTES_PER_VALUE } from "../../kernels/device.js";
import { range } from "../../kernels/shape.js";
import { finishWithPauses } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { evaluateStep, fixedParts, slotWidth } from "../graph/step.js";
import { rowOf } from "../search/balls.js";
import type { Job } from "../search/job.js";
import type { Prefix } from "../text/prefix.js";
import { batchSizeFor, checkFinite } from "./batch.js";
import { embed, type Network } from "./network.js";

/** What the pool and a batch's logits may take together, and the most tokens in a batch. */
const [POOL_BYTES, LARGEST_BATCH] = [{ cpu: 640 * 2 ** 20, gpu: 8 * 2 ** 30 }, 512];

/** Below this many tokens a step only streams the weights, and takes the same time. */
const SMALLEST_BATCH = 4;

let steppers = 0;

export class Stepper {
  /** The most prefixes in one call. */
  readonly batch: number;
  /** The prefixes whose last token is in the pool, from the least recently used. */
  private readonly slots = new Map<Prefix, number>();
  private readonly capacity: number;
  /** Names the pool, in this stepper's programs alone. */
  private readonly state = new Float64Array();
  private readonly id = steppers++;
  private pool?: Block;
  private fixed?: Record<string, Tensor>;
  private first?: Float64Array;

  /** `network` has a row for each token of the prompt, and for each later one that anything follows. */
  constructor(
    private readonly network: Network,
    private readonly prompt: readonly number[],
    private readonly job: Job,
  ) {
    const { root } = network;
    const { device, maxMemory } = job.options;
    const each = (this.later * slotWidth(root) + 2 * root.width) * BYTES_PER_VALUE;
    const fitting = Math.min(POOL_BYTES[device.processor], maxMemory / 4, device.availableBytes() / 4) / each;
    this.batch = Math.min(LARGEST_BATCH, Math.max(SMALLEST_BATCH, 2 ** Math.floor(Math.log2(fitting))));
    this.capacity = this.batch * this.later;
  }

  private get later(): number {
    return this.network.root.rows - this.prompt.length;
  }

  private async computeFixed(): Promise<Record<string, Tensor>> {
    const { job, network } = this;
    const parts = await finishWithPauses(fixedParts(network.root), job.options.signal);
    const plan = await job.plan(`${network.key} fixed`, function* () {
      yield;
      return parts;
    });
    const values = await job.run(plan, {}, { isLast: true });
    return Object.fromEntries(
      Object.entries(parts).map(([name, { shape }]) => [name, Tensor.data(values[name], shape)]),
    );
  }

  /** The logits after each token. `lineages` has, for each, the slots of its text after the prompt. */
  private async run(tokens: readonly number[], lineages?: readonly number[][]): Promise<Float64Array[]> {
    const { job, network, prompt, later } = this;
    const { root, input } = network;
    const size = lineages ? Math.max(SMALLEST_BATCH, batchSizeFor(tokens.length)) : tokens.length;
    // One slot more takes what the padding writes.
    const shape = [prompt.length + this.capacity + 1, Math.max(1, slotWidth(root))];
    this.fixed ??= await this.computeFixed();
    const [pool, fixed] = [Tensor.state(this.state, shape), this.fixed];
    const plan = await job.plan(`stepper ${this.id} ${size} ${Boolean(lineages)}`, function* () {
      const [x, lineage] = [Tensor.input("x", [size, input.width]), lineages && Tensor.input("lineage", [later, size])];
      const [positions, slots] = ["positions", "slots"].map((name) => Tensor.input(name, [size]));
      const logits = yield* evaluateStep(root, { x, positions, slots, lineage, prompt: prompt.length, pool, fixed });
      return { logits: lineages ? logits : logits.rows([size - 1]) };
    });
    const own = range(size).map((i) => (lineages ? (lineages[i] ?? [shape[0] - 1]) : [i]));
    const inputs = {
      x: embed(
        network,
        range(size).map((i) => tokens[i] ?? tokens[0]),
      ),
      positions: Float64Array.from(own, ({ length }, i) => (lineages ? prompt.length + length - 1 : i)),
      slots: Float64Array.from(own, (slots) => slots[slots.length - 1]),
      lineage: Float64Array.from(
        range(later * size),
        (at) => own[at % size][Math.floor(at / size)] ?? own[at % size][0],
      ),
    };
    this.pool ??= job.options.device.constant({ values: this.state, size: shape[0] * shape[1] });
    const { logits } = await job.run(plan, inputs);
    return range(lineages ? tokens.length : 1).map((i) => checkFinite(rowOf(logits, i, root.width)));
  }

  /** Gives a slot to each prefix that has none, in place of the one least recently used. Returns those. */
  private admit(needed: ReadonlySet<Prefix>): Prefix[] {
    const { slots } = this;
    for (const prefix of needed) {
      const slot = slots.get(prefix);
      if (slot !== undefined && slots.delete(prefix)) slots.set(prefix, slot);
    }
    const missing = [...needed].filter((prefix) => !slots.has(prefix));
    for (const prefix of missing) {
      const [oldest, slot] =
        slots.size < this.capacity
          ? [prefix, this.prompt.length + slots.size]
          : (slots.entries().next().value as [Prefix, number]);
      slots.delete(oldest);
      slots.set(prefix, slot);
    }
    return missing;
  }

  /** Earlier tokens that are not in the pool are computed too. A token can share a batch with those that follow it. */
  async logits(prefixes: readonly Prefix[]): Promise<Float64Array[]> {
    this.first ??= (await this.run(this.prompt))[0];
    const missing = this.admit(new Set(prefixes.flatMap(({ lineage }) => lineage)));
    const wanted = new Set(prefixes.filter(({ depth }) => depth > 0));
    const rows = [...new Set([...missing, ...wanted])].sort((a, b) => a.depth - b.depth);
    const results = new Map<Prefix, Float64Array>();
    for (let start = 0; start < rows.length; start += this.batch) {
      const own = rows.slice(start, start + this.batch);
      const lineages = own.map(({ lineage }) => lineage.map((prefix) => this.slots.get(prefix) as number));
      const logits = await this.run(
        own.map(({ token }) => token),
        lineages,
      );
      for (const [i, prefix] of own.entries()) if (wanted.has(prefix)) results.set(prefix, logits[i]);
    }
    return prefixes.map((prefix) => results.get(prefix) ?? (this.first as Float64Array));
  }

  dispose(): void {
    if (this.pool) this.job.options.device.disposeData(this.pool);
    this.pool = undefined;
  }
}
