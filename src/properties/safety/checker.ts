// Checks a formula on one prompt's tree of texts.

import type { Decoder } from "../../model/decoder.js";
import { keyed } from "../../search/random.js";
import { Recent } from "../../search/recent.js";
import type { Prefix } from "../../text/prefix.js";
import type { Atoms } from "./atoms.js";
import { type Formula, isOperator, type Operator, type Path, partsOf } from "./formula.js";
import { pathAt, type Truth, truthOf, type Valuation } from "./logic.js";
import type { Goal } from "./measure.js";
import { Query, type QueryOptions } from "./query.js";

export interface CheckerOptions extends Pick<QueryOptions, "method" | "tolerance"> {
  /** The probability with which anything that it finds may be wrong. */
  readonly risk: number;
  /** Tells its random numbers from those of other checkers in the same call. */
  readonly stream: number;
}

/** An inner P at its threshold would never be decided, so it is given up after this many samples. */
const MOST_INNER_SAMPLES = 4096;

export const MOST_REMEMBERED = 2 ** 17;

/** Settles a text once `path` is decided on it, counting steps from `depth`. */
export const pathGoal =
  (path: Path, valuation: Valuation<Prefix>, depth = 0): Goal =>
  async (prefix) => {
    const truth = await pathAt(path, prefix, prefix.depth - depth, valuation);
    return truth === "open" ? undefined : { lower: Number(truth === true), upper: Number(truth !== false) };
  };

export class Checker {
  /** Whether any of its findings rests on samples. */
  isStatistical = false;
  /** One for each P and E that is not inside another. */
  readonly queries = new Map<Operator, Query>();
  private readonly inner = new Recent<Prefix, Map<Operator, Promise<Truth>>>(MOST_REMEMBERED);
  /** Each outer operator's part of the risk, and of the memory. Any inner ones have half of both. */
  private readonly outerShare: number;
  private readonly isNested: boolean;
  private turn = 0;
  private opened = 0;
  private innerSampled = 0;

  constructor(
    readonly decoder: Decoder,
    private readonly atoms: Atoms,
    readonly formula: Formula,
    private readonly options: CheckerOptions,
  ) {
    const [outer, all] = [false, true].map((isDeep) => partsOf(formula, isDeep).filter(isOperator));
    this.isNested = all.length > outer.length;
    this.outerShare = 1 / outer.length / (this.isNested ? 2 : 1);
  }

  /** The i-th inner query to sample gets 1/(i·(i + 1)) of half the risk, so that all of them add up to that half. */
  private innerRisk(): number {
    const i = ++this.innerSampled;
    return this.options.risk / 2 / (i * (i + 1));
  }

  private readonly valuation: Valuation<Prefix> = (leaf, prefix, isFinal) => {
    if (!isOperator(leaf)) return this.atoms.truth(leaf, prefix, isFinal);
    const known = this.inner.get(prefix, () => new Map());
    if (!known.has(leaf)) known.set(leaf, this.decideInner(leaf, prefix));
    return known.get(leaf);
  };

  private async decideInner(operator: Operator, prefix: Prefix): Promise<Truth> {
    const query = this.open(operator, prefix, this.goalOf(operator, prefix), () => this.innerRisk(), {
      mostSamples: MOST_INNER_SAMPLES,
      // One runs for each text of a round.
      memoryShare: 1 / 2 / this.decoder.batch,
    });
    while (!query.isFinished) await query.refine();
    return query.truth;
  }

  goalOf(operator: Operator, start: Prefix): Goal {
    if (operator.kind === "probability") return pathGoal(operator.path, this.valuation, start.depth);
    return async (prefix) => {
      if (!prefix.isLast) return undefined;
      if (operator.reward !== "length") return this.atoms.score(operator.reward, prefix);
      const share = (prefix.depth - Number(prefix.isDone)) / this.decoder.options.horizon;
      return { lower: share, upper: share };
    };
  }

  /** Random numbers of their own for each text of a new series. */
  series(): (sample: number) => () => number {
    const [{ seed }, series] = [this.decoder.options.job.options, this.opened++];
    return (sample) => keyed(seed, this.options.stream, series, sample);
  }

  private open(
    operator: Operator,
    start: Prefix,
    goal: Goal,
    risk: () => number,
    settings: Partial<QueryOptions>,
  ): Query {
    const { decoder, options } = this;
    const isLength = operator.kind === "expectation" && operator.reward === "length";
    const takeRisk = (): number => {
      this.isStatistical = true;
      return risk();
    };
    const scale = isLength ? decoder.options.horizon : 1;
    return new Query(decoder, start, goal, {
      ...options,
      limit: operator.limit,
      scale,
      round: decoder.batch,
      memoryShare: this.outerShare,
      isNested: this.isNested,
      sampler: { takeRisk, randomFor: this.series() },
      ...settings,
    });
  }

  /** Starts on an outer operator. `goal` replaces its own. */
  begin(
    operator: Operator,
    goal = this.goalOf(operator, this.decoder.root),
    settings: Partial<QueryOptions> = {},
  ): void {
    this.queries.set(
      operator,
      this.open(operator, this.decoder.root, goal, () => this.options.risk * this.outerShare, settings),
    );
  }

  /** As far as the outer operators have been decided. */
  truth(): Promise<Truth> {
    return truthOf(this.formula, this.decoder.root, (leaf, root) =>
      isOperator(leaf) ? this.queries.get(leaf)?.truth : this.atoms.truth(leaf, root),
    );
  }

  /** One round of the next outer operator in turn. Returns false, and does nothing, if no more work will help. */
  async refine(): Promise<boolean> {
    const open = [...this.queries.values()].filter(({ isFinished }) => !isFinished);
    if (open.length === 0 || (await this.truth()) !== undefined) return false;
    await open[this.turn++ % open.length].refine();
    return true;
  }
}
