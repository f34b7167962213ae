// The bounds to try on one instance, from the cheapest to the tightest that fits.

import { OutOfMemoryError } from "../../kernels/device.js";
import { workOf } from "../../kernels/plan.js";
import { type DomainName, ladderFor, type Method } from "../domains/index.js";
import type { Contracts } from "./heads.js";
import { allFinite, type Box, type Instance, type Target } from "./instance.js";
import type { Reason } from "./types.js";

/** A bound is slow if it takes more segments than this: about a second. */
const SLOW_SEGMENTS = 50;

export class Ladder {
  /** Of the last bound that ran, finite or not. */
  contracts: Contracts = [];
  /** The methods that have been passed over for want of memory. */
  private readonly shortages = new Map<Method, OutOfMemoryError>();

  constructor(
    private readonly instance: Instance,
    private readonly target: Target,
    private readonly domain: DomainName | "auto",
  ) {}

  get shortage(): OutOfMemoryError | undefined {
    return this.shortages.values().next().value;
  }

  *methods(): Generator<Method> {
    for (const { method, insteadOf } of ladderFor(this.domain, this.instance.around.positions.length)) {
      if (!insteadOf || this.shortages.has(insteadOf)) yield method;
    }
  }

  async isSlow(method: Method): Promise<boolean> {
    const { steps } = await this.instance.boundPlan(method, this.target);
    const work = steps.reduce((sum, step) => sum + workOf(step), 0);
    return work > SLOW_SEGMENTS * this.instance.job.options.device.segmentWork;
  }

  /** A box around the target within `radius`, if the method fits and gives a finite one. */
  async bound(method: Method, radius: number, onProgress: (fraction: number) => void): Promise<Box | undefined> {
    try {
      const box = await this.instance.bound(method, this.target, radius, onProgress);
      this.contracts = box.contracts;
      // Infinity > 0 too, so a proof needs every bound to be finite.
      return allFinite([box.lower, box.upper, ...box.contracts.flatMap(Object.values)]) ? box : undefined;
    } catch (error) {
      if (!(error instanceof OutOfMemoryError)) throw error;
      this.shortages.set(method, error);
      return undefined;
    }
  }

  /** Why it fell short. `loose` is the detail if it was not for memory. */
  explain(loose: string): { reason: Reason; detail: string } {
    if (!this.shortage) return { reason: "loose", detail: loose };
    return { reason: "memory", detail: `the tightest bound does not fit in memory: ${this.shortage.message}` };
  }
}
