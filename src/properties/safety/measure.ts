// The mean of an outcome in [0, 1] over all continuations of a prefix. The token tree is expanded from its likeliest
// branches, which gives bounds for certain. Then it is frozen, and what it left open is sampled.

import { range } from "../../../kernels/shape.js";
import type { Decoder } from "../../model/decoder.js";
import { isCheckDue } from "../../model/float32.js";
import { together } from "../../search/batcher.js";
import type { Distribution } from "../../text/distribution.js";
import type { Prefix } from "../../text/prefix.js";
import { Samples, withinDivergence } from "./confidence.js";
import type { Interval } from "./logic.js";

/** The outcome of every text that starts so, or nothing if that is still open. It is asked along a path, in order. */
export type Goal = (prefix: Prefix) => Promise<Interval | undefined>;

export interface Settled extends Interval {
  readonly prefix: Prefix;
}

/** The children of a prefix that have not been visited: all but the `taken` likeliest. */
interface Branch {
  readonly prefix: Prefix;
  readonly distribution: Distribution;
  taken: number;
}

/** Probabilities are plain float64 evaluation, and are trusted to this share of themselves. */
export const TRUST = 1e-9;

/** A round leaves out children that are this many times less likely than its best. */
const ROUND_SPREAD = 100;

/** The share of the risk that samples in float32 leave for a second try in float64. */
const SECOND_TRY = 0.1;

const [MOST_EXAMPLES, BRANCH_BYTES] = [10, 1024];

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

const isOn = (side: "low" | "high", { lower, upper }: Interval): boolean => (side === "low" ? upper < 1 : lower > 0);

export class Measure {
  samples = 0;
  /** How many prefixes the tree has judged, and how many of them it has expanded. */
  visited = 0;
  expanded = 0;
  /** The mass that the tree has left open, as of its last whole round. */
  open = 1;
  /** The likeliest texts whose outcome is below 1, and above 0. */
  readonly examples: Record<"low" | "high", Settled[]> = { low: [], high: [] };
  private frontier: Branch[] = [];
  private rounds = 0;
  private riskShare: number;
  /** Over settled texts, mass times each end of the outcome, and times its distance from 1, which would cancel. */
  private readonly totals = { lower: 0, upper: 0, belowLower: 0, belowUpper: 0 };
  private drawn = { lower: new Samples(), upper: new Samples() };

  constructor(
    private readonly decoder: Decoder,
    private readonly start: Prefix,
    private readonly goal: Goal,
    /** Whether float32 will do for its samples. */
    private isRough = false,
  ) {
    this.riskShare = isRough && decoder.sampler ? 1 - SECOND_TRY : 1;
  }

  /** Of the distributions and the prefixes that the tree holds, roughly. */
  get heldBytes(): number {
    return this.frontier.reduce((bytes, { distribution }) => bytes + distribution.bytes + BRANCH_BYTES, 0);
  }

  private note(settled: Settled): void {
    for (const side of ["low", "high"] as const) {
      const list = this.examples[side];
      if (!isOn(side, settled) || list.some(({ prefix }) => prefix === settled.prefix)) continue;
      list.push(settled);
      list.sort((a, b) => b.prefix.logProbability - a.prefix.logProbability).splice(MOST_EXAMPLES);
    }
  }

  /** Given the start. */
  private massOf(prefix: Prefix): number {
    return Math.max(Math.exp(prefix.logProbability - this.start.logProbability), Number.MIN_VALUE);
  }

  /** The likeliest children that have not been visited, as the branches that they come from, in order. */
  private likeliest(count: number): Branch[] {
    const massAt = ({ prefix, distribution }: Branch, rank: number): number => {
      const token = distribution.ranked(rank);
      return token === undefined ? -1 : this.massOf(prefix) * distribution.probabilities[token];
    };
    const best = this.frontier
      .map((branch) => ({ branch, mass: massAt(branch, branch.taken) }))
      .sort((a, b) => b.mass - a.mass)
      .slice(0, count);
    const least = Math.max(best[0].mass / ROUND_SPREAD, best[count - 1]?.mass ?? 0);
    const children = best.flatMap(({ branch }) => {
      const own = [];
      for (let rank = branch.taken; own.length < count && massAt(branch, rank) >= least; rank++)
        own.push({ branch, mass: massAt(branch, rank) });
      return own;
    });
    return children
      .sort((a, b) => b.mass - a.mass)
      .slice(0, count)
      .map(({ branch }) => branch);
  }

  /** Visits up to `count` more prefixes. If it is interrupted the bounds stay as they were, and it cannot go on. */
  async grow(count: number): Promise<void> {
    const children =
      this.visited === 0
        ? [this.start]
        : this.likeliest(count).map((branch) => {
            const token = branch.distribution.ranked(branch.taken++) as number;
            return branch.prefix.child(token, branch.distribution.probabilities[token]);
          });
    const results = await together(
      children.map(async (prefix) => (await this.goal(prefix)) ?? this.decoder.next(prefix)),
    );
    const { totals } = this;
    for (const [i, result] of results.entries()) {
      const [prefix, mass] = [children[i], this.massOf(children[i])];
      if ("lower" in result) {
        totals.lower += mass * result.lower;
        totals.upper += mass * result.upper;
        totals.belowLower += mass * (1 - result.lower);
        totals.belowUpper += mass * (1 - result.upper);
        this.note({ ...result, prefix });
      } else {
        this.frontier.push({ prefix, distribution: result, taken: 0 });
        this.expanded++;
      }
    }
    this.visited += children.length;
    this.frontier = this.frontier.filter(({ distribution, taken }) => distribution.after(taken) > 0);
    this.open = sum(this.openMasses());
  }

  private openMasses(): number[] {
    return this.frontier.map(({ prefix, distribution, taken }) =>
      Math.max(this.massOf(prefix) * distribution.after(taken), Number.MIN_VALUE),
    );
  }

  /** Draws `count` texts from what the tree left open, and follows each until it is settled. */
  async sample(count: number, randomFor: (sample: number) => () => number): Promise<void> {
    const masses = this.openMasses();
    const draw = async (random: () => number): Promise<Settled> => {
      let [left, at] = [random() * this.open, 0];
      for (; at < masses.length - 1 && left >= masses[at]; at++) left -= masses[at];
      const { prefix, distribution, taken } = this.frontier[at];
      const token = distribution.sample(random(), taken);
      const first = prefix.child(token, distribution.probabilities[token], this.isRough);
      return settle(this.decoder, first, this.goal, random);
    };
    const texts = await together(range(count).map((i) => draw(randomFor(this.samples + i))));
    const unchecked = this.isRough && this.decoder.sampler?.unchecked;
    if (unchecked && isCheckDue(++this.rounds)) await this.decoder.checkSampler(unchecked);
    for (const settled of texts) {
      this.drawn.lower.add(settled.lower);
      this.drawn.upper.add(settled.upper);
      this.note(settled);
    }
    this.samples += count;
  }

  /** The likeliest texts on one side. Those that were sampled in float32 are judged again in float64. */
  async witnesses(side: "low" | "high"): Promise<Prefix[]> {
    const confirmed: Prefix[] = [];
    for (const { prefix } of this.examples[side]) {
      const exact = prefix.isRough ? await this.decoder.exactly(prefix) : prefix;
      let outcome: Interval | undefined;
      for (const step of prefix.isRough ? exact.lineage : []) outcome ??= await this.goal(step);
      if (!prefix.isRough || (outcome && isOn(side, outcome))) confirmed.push(exact);
    }
    return [...new Set(confirmed)];
  }

  /** Sets its samples aside if their tokens were drawn in float32, and says whether it did. */
  leaveFloat32(): boolean {
    if (!(this.isRough && this.decoder.sampler && this.samples > 0)) return false;
    this.isRough = false;
    this.riskShare = SECOND_TRY;
    this.drawn = { lower: new Samples(), upper: new Samples() };
    return true;
  }

  /** From bounds on the mean of what was sampled to bounds on the model's own. */
  private allowingForFloat32(mean: Interval): Interval {
    const divergence = this.isRough ? this.decoder.sampler?.divergence : undefined;
    return divergence === undefined ? mean : withinDivergence(mean, divergence);
  }

  /** The tree's part, and `share` of the open mass. It is taken from whichever of 0 and 1 gives the tighter bound. */
  private total(end: "lower" | "upper", share: number, side: -1 | 1): number {
    const part = (own: number): number => (own > 0 && this.open > 0 ? Math.max(this.open * own, Number.MIN_VALUE) : 0);
    const above = this.totals[end] + part(share);
    const below = this.totals[end === "lower" ? "belowLower" : "belowUpper"] + part(1 - share);
    const fromOne = below === 0 ? 1 : 1 - below * (1 - side * TRUST) + side * Number.EPSILON;
    const fromZero = above * (1 + side * TRUST);
    return side < 0 ? Math.max(fromZero, fromOne, 0) : Math.min(fromZero, fromOne, 1);
  }

  private totalOf({ lower, upper }: Interval): Interval {
    return { lower: this.total("lower", lower, -1), upper: this.total("upper", upper, 1) };
  }

  /** Wrong with probability at most `risk`, and never before it has sampled. */
  bounds(risk: number): Interval {
    if (this.samples === 0) return this.totalOf({ lower: 0, upper: 1 });
    const { lower, upper } = this.drawn;
    const each = (risk * this.riskShare) / 2;
    return this.totalOf(this.allowingForFloat32({ lower: lower.lower(each), upper: upper.upper(each) }));
  }

  /** The best that more work can be expected to make of each bound. Texts whose outcome is unknown keep them apart. */
  prospects(risk: number): Interval {
    if (this.samples === 0) return this.totalOf({ lower: 1, upper: 0 });
    const { lower, upper } = this.drawn;
    return this.totalOf(this.allowingForFloat32({ lower: lower.upper(risk), upper: upper.lower(risk) }));
  }
}

/** Samples on from a prefix until the goal settles it. */
export async function settle(decoder: Decoder, from: Prefix, goal: Goal, random: () => number): Promise<Settled> {
  for (let prefix = from; ; prefix = await decoder.advance(prefix, random)) {
    const outcome = await goal(prefix);
    if (outcome) return { ...outcome, prefix };
  }
}
