// Works on one P or E from one prefix until it is decided: how long to grow the tree, and when to sample or give up.

import { setImmediate } from "node:timers/promises";
import type { Decoder } from "../../model/decoder.js";
import type { Prefix } from "../../text/prefix.js";
import type { Reason } from "../types.js";
import { withinDivergence } from "./confidence.js";
import type { Limit } from "./formula.js";
import { compare, type Interval, type Truth } from "./logic.js";
import { type Goal, Measure, TRUST } from "./measure.js";
import type { SafetyMethod } from "./types.js";

export interface QueryOptions {
  readonly limit?: Limit;
  /** The value that an outcome of 1 stands for. */
  readonly scale: number;
  readonly method: SafetyMethod;
  /** Without a limit, sampling stops once the bounds are this close, as a share of `scale`. */
  readonly tolerance: number;
  /** The risk that its bounds are wrong is asked for once, and only if anything is sampled. */
  readonly sampler: { readonly takeRisk: () => number; readonly randomFor: (sample: number) => () => number };
  /** How many texts a round takes. */
  readonly round: number;
  /** Its part of the memory for trees. */
  readonly memoryShare: number;
  readonly mostSamples?: number;
  /** For bounds that hold for every model within this divergence of the one that is run. */
  readonly budget?: number;
  /** Whether another P or E is inside it or around it. */
  readonly isNested?: boolean;
}

/** Under `auto` the tree gets this many seconds, and then goes on while a round settles this share of what is open. */
const [TREE_SECONDS, PAYING_SHARE] = [2, 0.1];

/** The host's rough seconds for judging a prefix, and for each entry of a distribution. */
const [VISIT_SECONDS, ENTRY_SECONDS] = [4e-5, 3e-8];

/** The trees of one formula hold at most this many bytes, and this share of the memory limit. */
const [MOST_HELD, HELD_SHARE] = [2 ** 31, 1 / 4];

export class Query {
  readonly measure: Measure;
  bounds: Interval;
  /** Why no more work will help. */
  obstacle?: Reason;
  private risk?: number;
  private isPaying = true;
  private spent = 0;

  constructor(
    private readonly decoder: Decoder,
    start: Prefix,
    goal: Goal,
    readonly options: QueryOptions,
  ) {
    const isRough = !(options.isNested || options.budget !== undefined || this.isAtEnd);
    this.measure = new Measure(decoder, start, goal, isRough);
    this.bounds = { lower: 0, upper: options.scale };
  }

  /** No number of samples shows that something never happens, and one shows that it can. */
  private get isAtEnd(): boolean {
    const { limit, scale } = this.options;
    return limit?.threshold === 0 || limit?.threshold === scale;
  }

  private scaled(mean: Interval): Interval {
    const { scale, budget } = this.options;
    const { lower, upper } = budget === undefined ? mean : withinDivergence(mean, budget);
    return { lower: lower * scale, upper: upper * scale };
  }

  get truth(): Truth {
    const [{ limit, scale }, { low, high }] = [this.options, this.measure.examples];
    if (!limit) return undefined;
    // One text shows that the mean is not at an end, however unlikely it is.
    const { lower, upper } = this.bounds;
    const strict = {
      lower: high.length > 0 ? Math.max(lower, Number.MIN_VALUE) : lower,
      upper: low.length > 0 && limit.threshold === scale ? Math.min(upper, scale * (1 - Number.EPSILON)) : upper,
    };
    return compare(this.isAtEnd ? strict : this.bounds, limit);
  }

  get isFinished(): boolean {
    return this.obstacle !== undefined || this.truth !== undefined;
  }

  private get isFull(): boolean {
    const limit = Math.min(MOST_HELD, this.decoder.options.job.options.maxMemory * HELD_SHARE);
    return this.measure.heldBytes > limit * this.options.memoryShare;
  }

  private get isGrowing(): boolean {
    const { method } = this.options;
    if (this.measure.visited === 0) return true;
    if (this.measure.samples > 0 || method === "sample" || this.isFull) return false;
    return method === "exact" || this.isPaying || this.spent < TREE_SECONDS * (this.isAtEnd ? 10 : 1);
  }

  private async grow(): Promise<void> {
    const { measure, decoder } = this;
    const effort = (): number =>
      decoder.options.job.effort +
      measure.visited * VISIT_SECONDS +
      measure.expanded * decoder.network.root.width * ENTRY_SECONDS;
    const [open, before] = [measure.open, effort()];
    await measure.grow(this.options.round);
    this.spent += effort() - before;
    this.isPaying = open - measure.open >= PAYING_SHARE * open;
  }

  private obstacleNow(): Reason | undefined {
    const { measure, options } = this;
    const { limit, method, tolerance, scale, mostSamples = Number.POSITIVE_INFINITY } = options;
    const best = this.scaled(measure.prospects(this.risk ?? 0));
    const gap = Math.max(0, best.upper - best.lower);
    const reason = measure.samples === 0 && gap < 1e3 * TRUST * scale ? "numeric" : "loose";
    if (measure.open === 0) return reason;
    if (method === "exact" && this.isFull) return "memory";
    const isStuck = limit
      ? best.lower < limit.threshold && limit.threshold < best.upper
      : (method === "exact" || !this.isGrowing || measure.open < TRUST) &&
        this.bounds.upper - this.bounds.lower <= tolerance * scale + gap;
    return isStuck || measure.samples >= mostSamples ? reason : undefined;
  }

  /** One more round. */
  async refine(): Promise<void> {
    const { measure, options } = this;
    // A round that finds all it needs in the caches would otherwise never let the event loop turn.
    await setImmediate();
    this.decoder.options.job.options.signal.throwIfAborted();
    if (this.isGrowing) await this.grow();
    else {
      this.risk ??= options.sampler.takeRisk();
      await measure.sample(options.round, options.sampler.randomFor);
    }
    this.bounds = this.scaled(measure.bounds(this.risk ?? 0));
    if (this.truth === undefined) this.obstacle = this.obstacleNow();
    // What float32 is charged may be all that keeps the bounds on both sides of the threshold.
    if (this.obstacle === "loose" && options.limit && measure.leaveFloat32()) this.obstacle = undefined;
  }
}
