// Proves that a class is kept, by climbing a ladder of bounds.

import { OutOfMemoryError } from "../../kernels/device.js";
import { workOf } from "../../kernels/plan.js";
import { type DomainName, ladderFor, type Method } from "../domains/index.js";
import { leadOf } from "../model/classifier.js";
import type { Instance } from "./instance.js";

/** A bound is slow if it takes more segments than this: about a second. */
const SLOW_SEGMENTS = 50;

export class Prover {
  /** Set once a method has been passed over for want of memory. */
  shortage?: OutOfMemoryError;

  constructor(
    private readonly instance: Instance,
    private readonly label: number,
    private readonly domain: DomainName | "auto",
  ) {}

  *methods(): Generator<Method> {
    const { rungs, fallback } = ladderFor(this.domain, this.instance.around.positions.length);
    yield* rungs;
    if (fallback && this.shortage) yield fallback;
  }

  async isSlow(method: Method): Promise<boolean> {
    const { steps } = await this.instance.boundPlan(method, this.label);
    const work = steps.reduce((sum, step) => sum + workOf(step), 0);
    return work > SLOW_SEGMENTS * this.instance.job.options.device.segmentWork;
  }

  /** A lower bound on the class's lead within `radius`, if the method fits and gives a finite one. */
  async lead(method: Method, radius: number, onProgress: (fraction: number) => void): Promise<number | undefined> {
    try {
      const margins = await this.instance.margins(method, this.label, radius, onProgress);
      // Infinity > 0 too, so a proof needs every bound to be finite.
      return margins.every(Number.isFinite) ? leadOf(this.instance.classifier.head, margins) : undefined;
    } catch (error) {
      if (!(error instanceof OutOfMemoryError)) throw error;
      this.shortage = error;
      return undefined;
    }
  }
}
