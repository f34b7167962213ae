// A gradient attack: Frank–Wolfe steps with restarts. Each iterate is a convex mix of points in the balls, so it
// stays inside them under every norm, with no projection.

import { furthest, type Neighbourhood, pointAt } from "./balls.js";
import { normal } from "./random.js";

/** Looks at a point. Returns the direction that most improves the attack, or nothing once the attack has won. */
export type Probe = (point: Float64Array, restart: number) => Promise<Float64Array | undefined>;

export interface Effort {
  readonly steps: number;
  readonly restarts: number;
}

export interface AttackOptions extends Effort {
  readonly seed: number;
  /** Where the first restart begins, as an offset in unit balls. The default is the centre. */
  readonly start?: Float64Array;
  readonly onProgress?: (fraction: number) => void;
}

/** The offset in unit balls at which `probe` reported a win, if it did. */
export async function attack(
  around: Neighbourhood,
  radius: number,
  probe: Probe,
  options: AttackOptions,
): Promise<Float64Array | undefined> {
  const { steps, restarts, seed, start, onProgress } = options;
  const random = normal(seed);
  for (let restart = 0; restart < restarts; restart++) {
    let offset = restart === 0 ? (start ?? around.centre.map(() => 0)) : furthest(around, around.centre.map(random));
    for (let step = 0; step <= steps; step++) {
      const direction = await probe(pointAt(around, offset, radius), restart);
      if (!direction) return offset;
      const target = furthest(around, direction);
      // A long first step leaves the centre, and later ones shrink so that the walk settles.
      const share = step === 0 && restart === 0 && !start ? 1 : 0.5 * (1 - step / (steps + 1));
      offset = offset.map((value, i) => value + share * (target[i] - value));
      onProgress?.((restart + step / steps) / restarts);
    }
  }
  return undefined;
}
