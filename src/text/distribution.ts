// The distribution of the next token: logits through transformers' processors, in its order.

import { NumericError } from "../errors.js";

export interface Decoding {
  /** 0 is greedy. */
  readonly temperature: number;
  /** 0 keeps all tokens. */
  readonly topK: number;
  readonly topP: number;
  readonly repetitionPenalty: number;
}

/** Each pass of the ranking goes this much further down. */
const RANKING_STEP = 16;

/** A value this near a cut, as a share of it, could be on either side in real arithmetic. */
const DOUBT = 1e-12;

function checkCut(values: ArrayLike<number>, cut: number): void {
  for (let i = 0; i < values.length; i++) {
    if (values[i] !== cut && Math.abs(values[i] - cut) < DOUBT * Math.abs(cut))
      throw new NumericError("a token is within rounding of the edge of what decoding keeps");
  }
}

export class Distribution {
  /** The likeliest tokens, in order. They are ranked on demand, as sorting a vocabulary costs more than a model's step. */
  private readonly order: number[] = [];
  /** `tails[i]` is the probability of all but the first i. It is summed from the small end, so it never cancels. */
  private tails = [1];
  /** Every token above this is ranked. */
  private floor = Number.POSITIVE_INFINITY;

  private constructor(readonly probabilities: Float64Array) {}

  private static normalised(weights: Float64Array): Distribution {
    let total = 0;
    for (let id = 0; id < weights.length; id++) total += weights[id];
    for (let id = 0; id < weights.length; id++)
      if (weights[id] > 0) weights[id] = Math.max(weights[id] / total, Number.MIN_VALUE);
    return new Distribution(weights);
  }

  /** `seen` holds the ids so far, the prompt's too. */
  static of(logits: Float64Array, seen: Iterable<number>, decoding: Decoding): Distribution {
    const { temperature, topK, topP, repetitionPenalty: penalty } = decoding;
    const scores = penalty === 1 ? logits : logits.slice();
    for (const id of penalty === 1 ? [] : new Set(seen)) scores[id] *= scores[id] < 0 ? penalty : 1 / penalty;
    let best = 0;
    for (let id = 1; id < scores.length; id++) if (scores[id] > scores[best]) best = id;
    const weights = new Float64Array(scores.length);
    if (temperature === 0) {
      checkCut(scores, scores[best]);
      return new Distribution(weights.fill(1, best, best + 1));
    }
    // A token whose weight underflows can still be drawn.
    for (let id = 0, top = scores[best]; id < scores.length; id++)
      weights[id] = Math.max(Math.exp((scores[id] - top) / temperature), Number.MIN_VALUE);
    let result = Distribution.normalised(weights);
    if (topK > 0 && topK < weights.length) {
      // Weights can tie where scores do not, so they only narrow the field.
      const lightest = weights[result.ranked(topK - 1) as number];
      const least = scores
        .filter((_, id) => weights[id] >= lightest)
        .sort()
        .at(-topK) as number;
      checkCut(scores, least);
      result = Distribution.normalised(weights.map((weight, id) => (scores[id] >= least ? weight : 0)));
    }
    if (topP === 1) return result;
    return result.leading((rank) => {
      if (rank > 0) checkCut([result.after(rank)], 1 - topP);
      return rank === 0 || result.after(rank) > 1 - topP;
    });
  }

  /** Only the likeliest tokens, up to the first that fails `keeps`. */
  private leading(keeps: (rank: number) => boolean): Distribution {
    const weights = new Float64Array(this.probabilities.length);
    for (let rank = 0, id = this.ranked(0); id !== undefined && keeps(rank); id = this.ranked(++rank))
      weights[id] = this.probabilities[id];
    return Distribution.normalised(weights);
  }

  /** The same probabilities for the tokens that it `keeps`, and the sum of the others'. */
  only(keeps: (token: number) => boolean): { kept: Distribution; lost: number } {
    const kept = new Distribution(this.probabilities.map((p, id) => (p > 0 && keeps(id) ? p : 0)));
    kept.tails = [kept.probabilities.reduce((a, b) => a + b)];
    return { kept, lost: this.probabilities.reduce((sum, p, id) => (kept.probabilities[id] > 0 ? sum : sum + p), 0) };
  }

  /** The token of this rank, from 0, if so many are possible. */
  ranked(rank: number): number | undefined {
    const { probabilities: p, order } = this;
    while (rank >= order.length && this.tails[order.length] > 0) {
      let [next, rest] = [0, 0];
      for (let id = 0; id < p.length; id++) if (p[id] <= this.floor && p[id] > next) next = p[id];
      const [floor, fresh]: [number, number[]] = [next / RANKING_STEP, []];
      for (let id = 0; id < p.length; id++) {
        if (p[id] <= floor) rest += p[id];
        else if (p[id] <= this.floor) fresh.push(id);
      }
      for (const id of fresh.sort((a, b) => p[b] - p[a])) order.push(id);
      this.floor = floor;
      this.tails = new Array(order.length + 1).fill(rest);
      for (let i = order.length - 1; i >= 0; i--) this.tails[i] = this.tails[i + 1] + p[order[i]];
    }
    return order[rank];
  }

  /** The probability of all but the `count` likeliest tokens. */
  after(count: number): number {
    if (count > 0) this.ranked(count - 1);
    return this.tails[count];
  }

  /** A token other than the `skipped` likeliest, for a uniform `draw` in [0, 1). */
  sample(draw: number, skipped = 0): number {
    const { probabilities: p } = this;
    let [left, last] = [draw * this.after(skipped), 0];
    const edge = skipped > 0 ? this.order[skipped - 1] : undefined;
    for (let id = 0; id < p.length; id++) {
      // Equal tokens are ranked by their ids.
      if (p[id] === 0 || (edge !== undefined && (p[id] > p[edge] || (p[id] === p[edge] && id <= edge)))) continue;
      last = id;
      left -= p[id];
      if (left < 0) break;
    }
    return last;
  }

  /** In nats. */
  entropy(): number {
    return this.probabilities.reduce((sum, p) => (p > 0 ? sum - p * Math.log(p) : sum), 0);
  }
}
