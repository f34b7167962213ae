// The arithmetic between an image's pixel levels and a model's input. It is part of the network that is certified.

import type { Builder } from "./builder.js";
import { hostOf } from "./host.js";
import { divide, mul, subtract } from "./ops/elementwise.js";
import { known, type Value } from "./value.js";

/** (level · rescale − mean) / deviation, with one mean and deviation for each channel, or one for all. */
export interface Normalisation {
  readonly rescale: number;
  readonly mean: readonly number[];
  readonly deviation: readonly number[];
}

/** `levels` is [..., channels, height, width]. */
export function normalised(maker: { builder: Builder }, levels: Value, normalisation: Normalisation): Value {
  const [rescale, mean, deviation] = [[normalisation.rescale], normalisation.mean, normalisation.deviation].map(
    (values) => known(hostOf(values, [values.length, 1, 1]), "double"),
  );
  return divide(maker, subtract(maker, mul(maker, levels, rescale), mean), deviation);
}
