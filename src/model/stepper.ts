// The logits after each prefix of a causal model, from one pool of keys and values on the device.

import { type Block, BYTES_PER_VALUE } from "../../kernels/device.js";
import { range } from "../../kernels/shape.js";
import { finishWithPauses, type Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import type { Causality } from "../graph/causal.js";
import { drawTokens } from "../graph/draw.js";
import type { Node } from "../graph/ir.js";
import { evaluateStep, fixedParts, type Step, slotWidth } from "../graph/step.js";
import { rowOf } from "../search/balls.js";
import type { Job } from "../search/job.js";
import type { Prefix } from "../text/prefix.js";
import { batchSizeFor, checkFinite } from "./batch.js";
import { type Embeddings, embeddingsFor, hostEmbeddings } from "./embeddings.js";
import { embed, type Network } from "./network.js";
import { Slots } from "./slots.js";

/** Versions of a prompt. Each has a vector of its own added to its word embeddings at `positions`. */
export interface Variants {
  readonly positions: readonly number[];
  readonly count: number;
  /** Given the embeddings' width. The first version is the prompt itself, so its vector is 0. */
  readonly vectorsFor: (width: number) => readonly Float64Array[];
}

/** The slots that the prompt takes: `common` for what all its versions share, and `each` for every one of `groups`. */
export interface Seating {
  readonly common: number;
  readonly groups: number;
  readonly each: number;
}

/** With `isPadded`, prompts of about the same length get the same one, and so share their programs. */
export function seatingOf(length: number, variants: Variants | undefined, isPadded: boolean): Seating {
  const padded = isPadded ? batchSizeFor : Number;
  if (!variants) return { common: padded(length), groups: 1, each: 0 };
  const common = Math.min(...variants.positions);
  return { common, groups: variants.count, each: padded(length - common) };
}

export interface StepperOptions {
  readonly prompt: readonly number[];
  readonly variants?: Variants;
  readonly seating: Seating;
  /** How many tokens after the prompt's may be followed by another. */
  readonly later: number;
  /** The most texts of each version that advance side by side. */
  readonly width?: number;
  /** The layers whose masks may prove too weak. */
  readonly limits: Causality;
  readonly job: Job;
}

/** What the pool and a batch's logits may take together, and the most tokens in a batch. */
const [POOL_BYTES, LARGEST_BATCH] = [{ cpu: 640 * 2 ** 20, gpu: 8 * 2 ** 30 }, 512];

/** The share of the memory limit that they may take. */
const POOL_SHARE = 1 / 8;

/** What the host keeps for each token of a text, with the garbage collector's slack; and its copies of a row of logits, with the device's. */
const [TOKEN_BYTES, LOGIT_COPIES] = [4096, 4];

/** From 2 up to this many tokens, a step only streams the weights, and takes the same time. */
const SMALLEST_BATCH = 4;

/** A step reads this many of a text's own tokens, or four times more; and, once they cost more than compiling, twice. */
const [FIRST_REACH, LONG_REACH] = [16, 64];

/** A pool's name, which its programs hold, so that the next prompt can use them too. One stepper has it at a time. */
interface Lane {
  readonly id: number;
  readonly state: Float64Array;
  fixed?: Record<string, Tensor>;
}

const idleLanes = new WeakMap<Node, Map<string, Lane>>();
let lanes = 0;

interface Row {
  readonly position: number;
  readonly slot: number;
  /** None for a token that all versions share, or that pads a batch. */
  readonly group?: number;
  /** How many tokens of its text follow the prompt, up to itself. */
  readonly depth?: number;
}

/** The token after `prefix` that a uniform number in [0, 1) picks. */
export interface Request {
  readonly prefix: Prefix;
  readonly uniform: number;
}

export interface Drawn {
  readonly token: number;
  readonly probability: number;
}

interface Pass {
  readonly rows: readonly Row[];
  /** A version has at most this many of the rows. */
  readonly seats: number;
  readonly embeddings: Embeddings;
  readonly x: Float64Array;
  /** The rows whose logits are wanted, if not all. */
  readonly wanted?: number[];
  /** With these it gives tokens and their probabilities, and no logits. */
  readonly draws?: { readonly rows: number[]; readonly uniforms: number[]; readonly temperature: number };
}

export class Stepper {
  /** The most prefixes in one call. */
  readonly batch: number;
  /** Set once a token may have had some weight on a later one, so that the model's own results would differ. */
  hasLeaked = false;
  private readonly slots: Slots;
  /** By layer, the largest norms so far. */
  private readonly norms = new Map<Node, Float64Array>();
  private readonly firstSlot: number;
  private readonly laneKey: string;
  private readonly lane: Lane;
  private pool?: Block;
  private first?: Float64Array[];

  /** `network` has a row for each position that is seated or generated and, if any seat is padding, one more. */
  constructor(
    private readonly network: Network,
    private readonly options: StepperOptions,
  ) {
    const [{ root }, { seating, later, width = LARGEST_BATCH, job }] = [network, options];
    const { device, maxMemory, narrowing } = job.options;
    const each = later * TOKEN_BYTES + (later * slotWidth(root) + LOGIT_COPIES * root.width) * BYTES_PER_VALUE;
    const allowed = Math.min(maxMemory * POOL_SHARE, device.availableBytes() / 4) / each;
    const fitting = Math.min(Math.max(SMALLEST_BATCH, POOL_BYTES[device.processor] / each), Math.max(1, allowed));
    this.batch = Math.min(LARGEST_BATCH, width * seating.groups, 2 ** Math.floor(Math.log2(fitting)));
    // Without attention, a token needs none of those before it.
    this.slots = new Slots(slotWidth(root) > 0 ? this.batch * later : 0);
    this.firstSlot = seating.common + seating.groups * seating.each;
    this.laneKey = JSON.stringify([seating, this.slots.capacity, narrowing, options.limits.size]);
    this.lane = idleLanes.get(root)?.get(this.laneKey) ?? { id: lanes++, state: new Float64Array() };
    idleLanes.get(root)?.delete(this.laneKey);
  }

  private async computeFixed(): Promise<Record<string, Tensor>> {
    const [{ job }, { network }] = [this.options, this];
    const parts = await finishWithPauses(fixedParts(network.root), job.options.signal);
    const plan = await job.plan(`stepper ${this.lane.id} fixed`, function* () {
      yield;
      return parts;
    });
    const values = await job.run(plan, {}, { isLast: true });
    return Object.fromEntries(
      Object.entries(parts).map(([name, { shape }]) => [name, Tensor.data(values[name], shape)]),
    );
  }

  /** Which rows are of each version, in `seats` places, and the reverse. */
  private seated(rows: readonly Row[], seats: number): Record<string, number[]> {
    const { groups } = this.options.seating;
    const [members, counts] = [range(groups * seats).fill(0), range(groups).fill(0)];
    const places = rows.map(({ group }, i) => {
      if (group === undefined) return 0;
      members[group * seats + counts[group]] = i;
      return group * seats + counts[group]++;
    });
    return { members, seats: places, isSeated: rows.map(({ group }) => Number(group !== undefined)) };
  }

  private async run({ rows, seats, embeddings, x, wanted, draws }: Pass): Promise<Record<string, Float64Array>> {
    const [{ job, prompt, seating, later, limits }, { root }, { lane }] = [this.options, this.network, this];
    const { common, groups, each } = seating;
    const deepest = slotWidth(root) > 0 ? Math.max(...rows.map(({ depth = 0 }) => depth)) : 0;
    let reach = deepest && FIRST_REACH;
    while (reach < deepest) reach *= reach < LONG_REACH ? 4 : 2;
    reach = Math.min(reach, later);
    // One slot more takes what the padding writes.
    const [size, shape] = [rows.length, [this.firstSlot + this.slots.capacity + 1, Math.max(1, slotWidth(root))]];
    lane.fixed ??= await this.computeFixed();
    const [pool, fixed] = [Tensor.state(lane.state, shape), lane.fixed];
    const key = `stepper ${lane.id} ${[size, seats, reach, embeddings.key, draws?.rows.length, draws?.temperature]}`;
    const plan = await job.plan(key, function* (): Task<Record<string, Tensor>> {
      const named = (name: string, ...extents: number[]): Tensor => Tensor.input(name, extents);
      const step: Step = {
        x: embeddings.tensor([size]),
        positions: named("positions", size),
        slots: named("slots", size),
        lengths: named("lengths", size),
        places: named("places", common + each + reach),
        lineage: reach > 0 ? named("lineage", reach, size) : undefined,
        wanted: wanted && named("wanted", groups),
        versions:
          each > 0
            ? {
                each,
                members: named("members", groups, seats),
                seats: named("seats", size),
                isSeated: named("isSeated", size),
              }
            : undefined,
        common,
        pool,
        fixed,
      };
      const { logits, ...norms } = yield* evaluateStep(root, step, [...limits.keys()]);
      if (!draws) return { logits, ...norms };
      const [own, uniforms] = ["drawnRows", "uniforms"].map((name) => named(name, draws.rows.length));
      return { ...drawTokens(logits, { ...draws, rows: own, uniforms }), ...norms };
    });
    const lists = {
      positions: rows.map(({ position }) => position),
      slots: rows.map(({ slot }) => slot),
      lengths: rows.map(({ position }) => Math.max(position + 1, prompt.length)),
      // The prompt's padding stands last once tokens are generated, where none of them sees it.
      places: [
        ...range(common + each).map((place) => (place < prompt.length || reach === 0 ? place : root.rows - 1)),
        ...range(reach).map((depth) => prompt.length + depth),
      ],
      wanted: wanted ?? [],
      drawnRows: draws?.rows ?? [],
      uniforms: draws?.uniforms ?? [],
      ...(each > 0 && this.seated(rows, seats)),
    };
    const inputs = Object.fromEntries(Object.entries(lists).map(([name, list]) => [name, Float64Array.from(list)]));
    job.expectRoom(plan);
    this.pool ??= job.options.device.constant({ values: lane.state, size: shape[0] * shape[1] });
    const outputs = await job.run(plan, { ...inputs, x, lineage: this.lineages(rows, reach) });
    this.watch(outputs);
    return outputs;
  }

  private async logitsOf(pass: Pass, count: number): Promise<Float64Array[]> {
    const { logits } = await this.run(pass);
    return range(count).map((i) => checkFinite(rowOf(logits, i, this.network.root.width)));
  }

  /** [depth, row]: the slots of each row's text after the prompt. Past the row itself, its own slot. */
  private lineages(rows: readonly Row[], reach: number): Float64Array {
    const table = new Float64Array(reach * rows.length);
    for (const [i, { slot, depth = 0 }] of rows.entries()) {
      for (let at = reach - 1, own = slot - this.firstSlot; at >= 0; at--) {
        if (at < depth - 1) own = this.slots.parentOf(own);
        table[at * rows.length + i] = this.firstSlot + own;
      }
    }
    return table;
  }

  /** Any query may meet any later key, so the largest of each so far must keep within the limit together. */
  private watch(outputs: Record<string, Float64Array>): void {
    for (const [layer, limit] of this.options.limits) {
      const norms = outputs[`norms ${layer.id}`].map((norm, i) => Math.max(norm, this.norms.get(layer)?.[i] ?? 0));
      const heads = norms.length / 2;
      this.norms.set(layer, norms);
      this.hasLeaked ||= !range(heads).every((head) => norms[head] * norms[heads + head] < limit);
    }
  }

  /** The logits after each version of the prompt. Padding repeats its last token. */
  private async readPrompt(): Promise<Float64Array[]> {
    const [{ prompt, variants, seating }, { width }] = [this.options, this.network.input];
    const { common, groups, each } = seating;
    const rows = range(this.firstSlot).map((slot): Row => {
      if (slot < common) return { position: slot, slot };
      return { position: common + ((slot - common) % each), slot, group: Math.floor((slot - common) / each) };
    });
    const ids = rows.map(({ position }) => prompt[Math.min(position, prompt.length - 1)]);
    const [x, moving, vectors] = [
      embed(this.network, ids),
      new Set(variants?.positions),
      variants?.vectorsFor(width) ?? [],
    ];
    for (const { position, slot, group = 0 } of rows)
      if (moving.has(position)) for (let i = 0; i < width; i++) x[slot * width + i] += vectors[group][i];
    const last = range(groups).map((group) => prompt.length - 1 + group * each);
    return this.logitsOf({ rows, seats: each, embeddings: hostEmbeddings(this.network), x, wanted: last }, groups);
  }

  private passFor(prefixes: readonly Prefix[]): Pass {
    const { prompt, seating, job, width = LARGEST_BATCH } = this.options;
    const size = Math.min(this.batch, Math.max(SMALLEST_BATCH, batchSizeFor(prefixes.length)));
    const rows = range(size).map((i): Row => {
      const spare = this.firstSlot + this.slots.capacity;
      if (i >= prefixes.length) return { position: prompt.length, slot: spare };
      const [{ depth, version: group }, slot] = [prefixes[i], this.slots.of(prefixes[i])];
      return { position: prompt.length + depth - 1, slot: slot < 0 ? spare : this.firstSlot + slot, group, depth };
    });
    const counts = range(seating.groups).map((group) => rows.filter((row) => row.group === group).length);
    const seats = seating.each > 0 && Math.max(...counts) <= width ? Math.min(size, width) : size;
    const ids = range(size).map((i) => (prefixes[i] ?? prefixes[0]).token);
    const embeddings = embeddingsFor(this.network, job);
    return { rows, seats, embeddings, x: embeddings.input(ids) };
  }

  /** Earlier tokens that are not in the pool are computed too. A token can share a batch with those that follow it. */
  private async batchesFor(prefixes: readonly Prefix[]): Promise<Prefix[][]> {
    this.first ??= await this.readPrompt();
    const missing = this.slots.capacity > 0 ? this.slots.admit(prefixes) : [];
    const wanted = prefixes.filter(({ depth }) => depth > 0);
    const rows = [...new Set([...missing, ...wanted])].sort((a, b) => a.depth - b.depth);
    return range(Math.ceil(rows.length / this.batch)).map((i) => rows.slice(i * this.batch, (i + 1) * this.batch));
  }

  async logits(prefixes: readonly Prefix[]): Promise<Float64Array[]> {
    const wanted = new Set(prefixes);
    const results = new Map<Prefix, Float64Array>();
    for (const own of await this.batchesFor(prefixes)) {
      const logits = await this.logitsOf(this.passFor(own), own.length);
      for (const [i, prefix] of own.entries()) if (wanted.has(prefix)) results.set(prefix, logits[i]);
    }
    return prefixes.map((prefix) => results.get(prefix) ?? (this.first as Float64Array[])[prefix.version]);
  }

  /** For at most a batch of prefixes, none of them empty. */
  async draw(requests: readonly Request[], temperature: number): Promise<Drawn[]> {
    const results: Drawn[] = [];
    for (const own of await this.batchesFor(requests.map(({ prefix }) => prefix))) {
      const places = new Map(own.map((prefix, i) => [prefix, i]));
      const rows = range(this.batch).map((i) => places.get(requests[i]?.prefix) ?? 0);
      const uniforms = range(this.batch).map((i) => requests[i]?.uniform ?? 0);
      const { tokens, probabilities } = await this.run({
        ...this.passFor(own),
        draws: { rows, uniforms, temperature },
      });
      checkFinite(probabilities);
      const last = this.network.root.width - 1;
      for (const [i, { prefix }] of requests.entries())
        if (places.has(prefix)) results[i] = { token: Math.min(tokens[i], last), probability: probabilities[i] };
    }
    return results;
  }

  dispose(): void {
    if (!this.pool) return;
    this.options.job.options.device.disposeData(this.pool);
    this.pool = undefined;
    const { root } = this.network;
    idleLanes.set(root, (idleLanes.get(root) ?? new Map()).set(this.laneKey, this.lane));
  }
}
