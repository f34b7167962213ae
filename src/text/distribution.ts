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
      weights[id] = Math.exp((scores[id] - top) / temperature) || Number.MIN_VALUE;
    if (topK > 0 && topK < weights.length) {
      // Weights can tie where scores do not, so they only narrow the field.
      const lightest = weights[new Distribution(weights).ranked(topK - 1) as number];
      const least = scores
        .filter((_, id) => weights[id] >= lightest)
        .sort()
        .at(-topK) as number;
      checkCut(scores, least);
      for (let id = 0; id < scores.length; id++) if (scores[id] < least) weights[id] = 0;
    }
    return topP === 1 ? Distribution.normalised(weights) : Distribution.nucleus(weights, topP);
  }

  /** Keeps each token that has more than 1 − `topP` of the weight with those after it. The heaviest has weight 1. */
  private static nucleus(weights: Float64Array, topP: number): Distribution {
    // A token this light has too little even with all the others, so only the rest are sorted.
    const [light, heavy]: [number, number[]] = [(1 - topP) / weights.length / 2, []];
    let rest = 0;
    for (let id = 0; id < weights.length; id++) {
      if (weights[id] > light) heavy.push(id);
      else rest += weights[id];
    }
    heavy.sort((a, b) => weights[b] - weights[a]);
    const tails = new Float64Array(heavy.length + 1).fill(rest);
    for (let rank = heavy.length - 1; rank >= 0; rank--) tails[rank] = tails[rank + 1] + weights[heavy[rank]];
    const shares = tails.subarray(1).map((tail) => tail / tails[0]);
    checkCut(shares, 1 - topP);
    const kept = heavy.filter((_, rank) => rank === 0 || shares[rank - 1] > 1 - topP).map((id) => [id, weights[id]]);
    const total = kept.reduce((sum, [, weight]) => sum + weight, 0);
    weights.fill(0);
    for (const [id, weight] of kept) weights[id] = weight / total;
    return new Distribution(weights);
  }

  /** Ranking takes two more numbers for each token that it has reached. */
  get bytes(): number {
    return this.probabilities.byteLength + 2 * Float64Array.BYTES_PER_ELEMENT * this.order.length;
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
