// Sampling in float32, with the tokens drawn on the device.
//
// If each logit of a step is within δ of its real value, apart from a shift of them all, the two distributions' log ratio
// has a range of 2δ/T. By Hoeffding's lemma their divergence is at most (2δ/T)²/8, and over a text the steps' add up.

import type { Batcher } from "../search/batcher.js";
import type { Decoding } from "../text/distribution.js";
import type { Prefix } from "../text/prefix.js";
import { FLOAT32_TRUST, type Float32 } from "./float32.js";
import type { Drawn, Request, Stepper } from "./stepper.js";

/** This much moves a probability of 0.95 by 0.004. */
const MOST_DIVERGENCE = 2e-4;

/** Nothing where float32 will not do. A cut such as top-k's turns the least error into a whole token's probability. */
export function samplingDivergence(decoding: Decoding, horizon: number): number | undefined {
  const { temperature, topK, topP, repetitionPenalty } = decoding;
  const divergence = (horizon * ((2 * FLOAT32_TRUST) / temperature) ** 2) / 8;
  return topK === 0 && topP === 1 && repetitionPenalty === 1 && divergence <= MOST_DIVERGENCE ? divergence : undefined;
}

export class Sampler {
  /** It gives nothing for a prefix that the stepper cannot serve. */
  readonly draw: (request: Request) => Promise<Drawn | undefined>;
  /** The longest prefix that it has drawn after since its last check. */
  unchecked?: Prefix;

  constructor(
    private readonly stepper: Stepper,
    private readonly float32: Float32,
    private readonly serves: (prefix: Prefix) => Promise<boolean>,
    private readonly temperature: number,
    /** A bound on how far its texts' distribution is from the model's. */
    readonly divergence: number,
    batcher: Batcher,
  ) {
    this.draw = batcher.queue((requests: Request[]) => this.drawAll(requests));
  }

  private async drawAll(requests: readonly Request[]): Promise<(Drawn | undefined)[]> {
    const { stepper } = this;
    const isServed = new Map<number, boolean>();
    for (const { prefix } of requests)
      if (!isServed.has(prefix.depth)) isServed.set(prefix.depth, await this.serves(prefix));
    const served = requests.filter(({ prefix }) => isServed.get(prefix.depth));
    const results = new Map<Request, Drawn>();
    for (let start = 0; start < served.length && !stepper.hasLeaked; start += stepper.batch) {
      const own = served.slice(start, start + stepper.batch);
      const drawn = await this.float32.guard(stepper.draw(own, this.temperature));
      if (!stepper.hasLeaked) for (const [i, request] of own.entries()) results.set(request, drawn[i]);
    }
    for (const { prefix } of results.keys()) if (prefix.depth >= (this.unchecked?.depth ?? 0)) this.unchecked = prefix;
    return requests.map((request) => results.get(request));
  }

  /** For a prefix that it has drawn after. Throws `DriftError` unless its logits after `prefix` are near these, which are float64. */
  async check(prefix: Prefix, exact: Float64Array): Promise<void> {
    this.unchecked = undefined;
    const [rough] = await this.float32.guard(this.stepper.logits([prefix]));
    const errors = rough.map((logit, i) => logit - exact[i]);
    const shift = (errors.reduce((a, b) => Math.min(a, b)) + errors.reduce((a, b) => Math.max(a, b))) / 2;
    this.float32.check(
      rough.map((logit) => logit - shift),
      exact,
      FLOAT32_TRUST,
    );
  }

  dispose(): void {
    this.stepper.dispose();
  }
}
