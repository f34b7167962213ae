// Looks for an input in the region that changes the class, and replays what it finds.

import { leadIn, ranked, scoresOf } from "../model/classifier.js";
import { attack, type Effort, type Probe } from "../search/attack.js";
import { distanceTo, lengthOf, pointAt, rowOf } from "../search/balls.js";
import type { Instance } from "./instance.js";
import type { Witness } from "./types.js";

/** A witness must win by this share of the logits' size, so that a float32 runtime agrees with it. */
const CLEAR_LOSS = 1e-4;

export class Refuter {
  /** The offset in unit balls of the last witness, from which the next attack starts. */
  private start?: Float64Array;

  /** `nominal` holds the logits at the centre. */
  constructor(
    private readonly instance: Instance,
    private readonly label: number,
    private readonly nominal: Float64Array,
    private readonly names: Readonly<Record<number, string>>,
  ) {}

  private isBeaten(logits: Float64Array): boolean {
    const size = Math.max(lengthOf(logits, "inf"), lengthOf(this.nominal, "inf"));
    return logits.every(Number.isFinite) && leadIn(logits, this.label) < -CLEAR_LOSS * size;
  }

  /** Evaluates the point afresh, and checks that it lies in the region. */
  private async replay(point: Float64Array, radius: number): Promise<Witness | undefined> {
    const { around, classifier } = this.instance;
    const [logits, distance] = [await this.instance.logits(point), distanceTo(around, point)];
    if (!(this.isBeaten(logits) && distance <= radius)) return undefined;
    const rows = (matrix: Float64Array): number[][] =>
      around.positions.map((position) => [...rowOf(matrix, position, around.width)]);
    const [label] = ranked(logits);
    const delta = rows(point.map((value, i) => value - around.centre[i]));
    return {
      positions: around.positions,
      values: rows(point),
      delta,
      distance,
      label,
      labelName: this.names[label],
      scores: scoresOf(classifier.head, logits),
    };
  }

  /** With a given label, the model may be wrong before anything moves. */
  async atCentre(): Promise<Witness | undefined> {
    return this.isBeaten(this.nominal) ? this.replay(this.instance.around.centre, 0) : undefined;
  }

  /** Each restart aims at the next likeliest class. */
  async within(radius: number, effort: Effort, onProgress: (fraction: number) => void): Promise<Witness | undefined> {
    const { instance, label, nominal, start } = this;
    const rivals = ranked(nominal).filter((other) => other !== label);
    const probe: Probe = async (point, restart) => {
      const weights = nominal.map((_, i) => Number(i === rivals[restart % rivals.length]) - Number(i === label));
      const { logits, gradient } = await instance.slope(point, weights);
      return this.isBeaten(logits) ? undefined : gradient;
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
