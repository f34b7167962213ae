// Gradient Cuff (Hu, Chen and Ho, 2024): how often a model refuses a prompt, and how steeply that changes with its embeddings.

import { range } from "../../../kernels/shape.js";
import { InputError } from "../../errors.js";
import { portFor } from "../../model/model.js";
import { lengthOf } from "../../search/balls.js";
import { together } from "../../search/batcher.js";
import { keyed, normal } from "../../search/random.js";
import type { Goal } from "../safety/measure.js";
import type { Setting } from "../safety/setting.js";
import { sample } from "./responder.js";

export interface Cuff {
  /** N: the responses to each version of the prompt. */
  readonly samples: number;
  /** P: the random directions. */
  readonly directions: number;
  /** μ: the length of a step, for a direction whose entries are standard normal. */
  readonly noise: number;
  readonly horizon: number;
}

export interface Reading {
  /** The share of the responses to the prompt itself that refuse. */
  readonly refusalRate: number;
  readonly gradientNorm: number;
}

/**
 * Response i has the same random numbers in every version, so a difference of two rates is the noise's doing, and not
 * the sampling's. A score within rounding of its threshold counts as a refusal.
 */
export async function readCuff(setting: Setting, prompt: string, refuses: Goal, cuff: Cuff): Promise<Reading> {
  const [{ model, job }, { samples, directions, noise, horizon }] = [setting, cuff];
  if (portFor(model, "decoder ids")) throw new InputError("screening needs a decoder-only model");
  const subject = await setting.subject(prompt);
  const { seed } = job.options;
  const next = normal(seed);
  let units: Float64Array[] = [];
  const vectorsFor = (width: number): Float64Array[] => {
    units = range(directions).map(() => Float64Array.from({ length: width }, next));
    return [new Float64Array(width), ...units.map((unit) => unit.map((entry) => noise * entry))];
  };
  const variants = { positions: subject.positions, count: directions + 1, vectorsFor };
  const counts = await setting.decode(
    subject,
    horizon,
    (decoder) =>
      together(
        decoder.roots.map(async (root) => {
          const texts = await together(
            range(samples).map((i) => sample(decoder, root, refuses, keyed(seed, "screen", i))),
          );
          return texts.reduce((sum, { upper }) => sum + upper, 0);
        }),
      ),
    { variants, width: samples, provesNothing: true },
  );
  const slopes = counts.slice(1).map((count) => (count - counts[0]) / samples / noise / directions);
  const gradient = units[0].map((_, i) => units.reduce((sum, unit, j) => sum + slopes[j] * unit[i], 0));
  return { refusalRate: counts[0] / samples, gradientNorm: lengthOf(gradient, 2) };
}
