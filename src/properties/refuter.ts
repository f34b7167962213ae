// Looks for an input in the region that breaks a claim, and replays what it finds.

import { range } from "../../kernels/shape.js";
import { attack, type Effort, type Probe } from "../search/attack.js";
import { distanceTo, lengthOf, pointAt, rowOf } from "../search/balls.js";
import { type Claim, smallest } from "./claims/claim.js";
import type { Instance } from "./instance.js";
import type { Witness } from "./types.js";

/** A witness must win by this share of a margin's terms, so that a float32 runtime agrees with it. */
const CLEAR_LOSS = 1e-4;

export class Refuter {
  /** The offset in unit balls of the last witness, from which the next attack starts. */
  private start?: Float64Array;

  /** `nominal` holds the values at the centre. */
  constructor(
    private readonly instance: Instance,
    private readonly claim: Claim,
    private readonly nominal: Float64Array,
  ) {}

  private isBeaten(values: Float64Array): boolean {
    const margins = this.claim.at(values);
    const least = smallest(margins);
    if (!(values.every(Number.isFinite) && least < 0)) return false;
    const size = Math.max(lengthOf(values, "inf"), lengthOf(this.nominal, "inf"));
    return least < -CLEAR_LOSS * size * lengthOf(this.claim.slope(margins.indexOf(least)), "inf");
  }

  /** Evaluates the point afresh, and checks that it lies in the region. */
  private async replay(point: Float64Array, radius: number): Promise<Witness | undefined> {
    const { around } = this.instance;
    const [values, distance] = [await this.instance.values(point), distanceTo(around, point)];
    if (!(this.isBeaten(values) && distance <= radius)) return undefined;
    const rows = (matrix: Float64Array): number[][] =>
      around.positions.map((position) => [...rowOf(matrix, position, around.width)]);
    const delta = rows(point.map((value, i) => value - around.centre[i]));
    return {
      positions: around.positions,
      values: rows(point),
      delta,
      distance,
      ...this.claim.outcome(values),
    };
  }

  /** A claim that the caller gives may be wrong before anything moves. */
  async atCentre(): Promise<Witness | undefined> {
    return this.isBeaten(this.nominal) ? this.replay(this.instance.around.centre, 0) : undefined;
  }

  /** Each restart aims at the next smallest margin. */
  async within(radius: number, effort: Effort, onProgress: (fraction: number) => void): Promise<Witness | undefined> {
    const { instance, claim, start } = this;
    const margins = claim.at(this.nominal);
    const aims = range(margins.length)
      .filter((i) => Number.isFinite(margins[i]))
      .sort((a, b) => margins[a] - margins[b]);
    const probe: Probe = async (point, restart) => {
      const { values, gradient } = await instance.slope(
        point,
        claim.slope(aims[restart % aims.length]).map((weight) => -weight),
      );
      return this.isBeaten(values) ? undefined : gradient;
    };
    const offset = await attack(instance.around, radius, probe, {
      ...effort,
      seed: instance.job.options.seed,
      start,
      onProgress,
    });
    this.start = offset ?? start;
    return offset && this.replay(pointAt(instance.around, offset, radius), radius);
  }
}
