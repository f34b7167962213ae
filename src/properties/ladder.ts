// Plans the bounds on one instance: from the cheapest to the tightest that fits the time and the memory.

import { BYTES_PER_VALUE } from "../../kernels/device.js";
import { OutOfMemoryError } from "../../kernels/errors.js";
import type { RunOptions } from "../../kernels/program.js";
import { type Cost, type DomainName, ladderFor, type Method, type Rung } from "../domains/index.js";
import { attentionsOf } from "../graph/ir.js";
import { mebibytes } from "../search/job.js";
import { slabsOf } from "../search/slabs.js";
import type { Contracts } from "./heads.js";
import { type Approach, allFinite, type Box, type Instance, type Target } from "./instance.js";
import type { Reason } from "./types.js";

/** A bound of this many seconds is slow: worth an attack first, and long enough to time the device by. */
const SLOW = 1;

/** A bound is not started if it is expected to overrun the time left by this factor. Estimates are rough. */
const OVERRUN = 1.5;

/** The most values in a temporary, 1 GiB. While memory is short it shrinks by steps, to a limit: chunks slow compiling. */
const [MOST_ROOM, ROOM_STEP, MOST_CHUNKS] = [2 ** 27, 4, 64];

interface Shortage {
  readonly reason: Extract<Reason, "memory" | "timeout">;
  readonly detail: string;
}

/** Infinity > 0 too, so a proof needs every bound to be finite. */
const isBounded = ({ lower, upper, contracts }: Box): boolean =>
  allFinite([lower, upper, ...contracts.flatMap(Object.values)]);

/** Holds both boxes. The contracts stay those of the first, as each has a centre of its own. */
const hull = (a: Box, b: Box): Box => ({
  ...a,
  lower: a.lower.map((value, i) => Math.min(value, b.lower[i])),
  upper: a.upper.map((value, i) => Math.max(value, b.upper[i])),
});

export class Ladder {
  /** Of the last bound that ran, finite or not. */
  contracts: Contracts = [];
  private readonly rungs: readonly Rung[];
  private readonly costs: ReadonlyMap<Method, Cost>;
  private readonly rooms = new Map<Method, number>();
  /** The methods that have been passed over. */
  private readonly shortages = new Map<Method, Shortage>();
  /** The cost model's operations a second, once a slow bound has run. */
  private rate?: number;
  private axis?: Float64Array;
  /** The slab that failed last is the likeliest to fail next, so it goes first. */
  private hardest = 0;

  /** With `proves`, which says whether a box is good enough, the last rung may cut the ball into slabs. */
  constructor(
    private readonly instance: Instance,
    private readonly target: Target,
    domain: DomainName | "auto",
    private readonly proves?: (box: Box) => boolean,
  ) {
    const [{ positions, width, norm }, { root }] = [instance.around, instance.network];
    const symbols = positions.length * width;
    // An image is one position, and many tokens.
    this.rungs = ladderFor(
      domain,
      root,
      Math.max(positions.length, symbols / (attentionsOf(root)[0]?.args.x.width ?? width)),
      // A slab is cut from one ℓ2 ball. That is too loose around several balls, or around one in ℓ1.
      proves && positions.length === 1 && norm !== 1,
    );
    this.costs = new Map(this.rungs.map(({ method }) => [method, method.cost(root, symbols)]));
  }

  private cost(method: Method): Cost {
    return this.costs.get(method) as Cost;
  }

  seconds(method: Method): number {
    return this.cost(method).work / (this.rate ?? this.instance.job.flops);
  }

  isSlow(method: Method): boolean {
    return this.cost(method).work > SLOW * this.instance.job.flops;
  }

  /** Why the cost model rules a method out, if it does. */
  private obstacle(method: Method): Shortage | undefined {
    const { job } = this.instance;
    const [bytes, seconds] = [this.cost(method).values * BYTES_PER_VALUE, this.seconds(method)];
    if (bytes > job.memoryLimit())
      return {
        reason: "memory",
        detail: `does not fit in memory: it needs over ${mebibytes(bytes)}, of ${mebibytes(job.memoryLimit())}`,
      };
    if (!this.isSlow(method) || seconds <= OVERRUN * job.secondsLeft()) return undefined;
    return {
      reason: "timeout",
      detail: `would take about ${Number(seconds.toPrecision(2))} s, which the time limit does not leave`,
    };
  }

  /**
   * `bounds` is how many the caller expects to ask of each. A rung is left out where it would crowd out a tighter one,
   * but not for slabs, which gain too little for that.
   */
  *climb(bounds = 1): Generator<Rung> {
    for (const [i, rung] of this.rungs.entries()) {
      const { method, insteadOf, isExtra } = rung;
      const left = this.instance.job.secondsLeft() / bounds;
      const crowds = ({ method: later }: Rung): boolean =>
        !later.isCut &&
        !this.obstacle(later) &&
        this.seconds(later) <= left &&
        this.seconds(later) + this.seconds(method) > left;
      if (isExtra && this.rungs.slice(i + 1).some(crowds)) continue;
      if (!insteadOf || this.shortages.has(insteadOf)) yield rung;
    }
  }

  /** Whether a bound by this method can still be had. */
  affords(method: Method): boolean {
    const obstacle = !this.shortages.has(method) && this.obstacle(method);
    if (obstacle) this.passOver(method, obstacle);
    return !this.shortages.has(method);
  }

  /** A result may not show it, and a caller that runs several at once needs to know. */
  private passOver(method: Method, shortage: Shortage): void {
    this.shortages.set(method, shortage);
    this.instance.job.options.onProgress({ stage: "prepare", fraction: 0, shortage: shortage.reason });
  }

  /** Gives up at the first slab that proves nothing, as the others' boxes say nothing of it. */
  private async inSlabs(approach: Approach, radius: number, options: RunOptions): Promise<Box | undefined> {
    this.axis ??= await this.instance.longestAxis();
    const [slabs, boxes] = [slabsOf(this.instance.around, this.axis, radius), [] as Box[]];
    for (const i of new Set([this.hardest, ...slabs.keys()])) {
      const onProgress = (fraction: number): void => options.onProgress?.((boxes.length + fraction) / slabs.length);
      const box = await this.instance.bound({ ...approach, slab: slabs[i] }, radius, { onProgress, stopsAtNaN: true });
      if (!(isBounded(box) && this.proves?.(box))) {
        this.hardest = i;
        return undefined;
      }
      boxes.push(box);
    }
    return boxes.reduce(hull);
  }

  /** A box around the target within `radius`, if the method fits and gives a finite one. */
  async bound(method: Method, radius: number | Float64Array, options: RunOptions): Promise<Box | undefined> {
    const { work, widest } = this.cost(method);
    while (this.affords(method)) {
      const room = this.rooms.get(method) ?? MOST_ROOM;
      try {
        const approach = { method, room, target: this.target };
        if (method.isCut && typeof radius === "number") return await this.inSlabs(approach, radius, options);
        const box = await this.instance.bound(approach, radius, options);
        if (!options.stopsAtNaN) this.contracts = box.contracts;
        const holds = isBounded(box);
        if (this.isSlow(method) && (holds || !options.stopsAtNaN)) this.rate = work / box.seconds;
        return holds ? box : undefined;
      } catch (error) {
        if (!(error instanceof OutOfMemoryError)) throw error;
        const less = Math.min(room, widest) / ROOM_STEP;
        this.rooms.set(method, less);
        if (!(less * MOST_CHUNKS > widest))
          this.passOver(method, { reason: "memory", detail: `does not fit in memory: ${error.message}` });
      }
    }
    return undefined;
  }

  /** What kept a bound that was called for from running. The extra rungs of `auto` are not called for. */
  get shortage(): { reason: Reason; detail: string } | undefined {
    const missed = this.rungs.flatMap(({ method, isExtra }) => (isExtra ? [] : (this.shortages.get(method) ?? [])));
    // Rungs get dearer, so the first says the least that it would take to go on.
    return missed[0] && { reason: missed[0].reason, detail: `the bound ${missed[0].detail}` };
  }

  /** Why it fell short. `loose` is the detail if nothing that was called for was left out. */
  explain(loose: string): { reason: Reason; detail: string } {
    const [extra] = this.shortages.values();
    return this.shortage ?? { reason: "loose", detail: extra ? `${loose}; a tighter bound ${extra.detail}` : loose };
  }
}
