// One step of α-CROWN and β-CROWN's optimiser (Xu et al. 2021; Wang et al. 2021): a bound, its gradient, and Adam.
//
// The parameters are put in their ranges where the bound reads them. So the bound holds whatever Adam has made of them,
// and one that is not finite makes it NaN. Each region has a row of every tensor, and no row reads another.

import { gradients } from "../../../kernels/gradient.js";
import { Tensor } from "../../../kernels/tensor.js";
import type { Balls } from "../region.js";
import { backward, mixOf, overRegion } from "./pass.js";
import type { Skeleton } from "./skeleton.js";

/** Adam's settings. The step shrinks to this share of its first size. */
const [RATE, LAST_RATE, MOMENTUM, MEMORY] = [0.7, 0.12, 0.7, 0.99];

/** β needs no upper limit, and a kernel has no infinity. */
const LARGEST_PUSH = 1e30;

/** Each margin of a clause keeps this weight, so that their sum is never 0. */
const LEAST_WEIGHT = 1e-6;

/** The input `schedule` for a step, counted from 1: its size, and whether it is the first. */
export function scheduleOf(step: number, steps: number): Float64Array {
  const correction = Math.sqrt(1 - MEMORY ** step) / (1 - MOMENTUM ** step);
  return Float64Array.of(RATE * LAST_RATE ** (step / steps) * correction, Number(step === 1));
}

/** The size of a typical coefficient, which is that of a useful β. */
function scaleOf({ layers, margins }: Skeleton): number {
  const neurons = layers.reduce((sum, { size }) => sum + size, 0);
  const total = margins.blocks
    .slice(1)
    .reduce((sum, block) => sum + block.reduce((own, value) => own + Math.abs(value), 0), 0);
  return total / (neurons * margins.size) || 1;
}

/**
 * For `size` regions. Layer k has the inputs `lower k`, `negated k` and `parameters k`: each neuron's α, or its β once it
 * has a sign. `clause` marks some margins with 1. If it may mark several, it `isMixed`, and a last set of parameters weighs them.
 *
 * Gives this step's `bound`, and under their own names the next values of the inputs that change. Those named `best …`
 * are of the step with the highest bound. All but the parameters must start at 0.
 */
export function ascend(skeleton: Skeleton, balls: Balls, size: number, isMixed: boolean): Record<string, Tensor> {
  const { layers, margins, symbols } = skeleton;
  const input = (name: string, width: number): Tensor => Tensor.input(name, [size, 1, width]);
  const [schedule, scale] = [Tensor.input("schedule", [2]), scaleOf(skeleton)];
  const [rate, isFirst] = [schedule.rows([0]), schedule.rows([1])];

  const choices = layers.map(({ size: width }, k) => {
    const [lower, upper] = [input(`lower ${k}`, width), input(`negated ${k}`, width).neg()];
    const signs = upper.step().sub(lower.neg().step());
    const alpha = input(`parameters ${k}`, width).max(0).min(signs.abs().mul(LARGEST_PUSH).add(1));
    return { lower, upper, alpha, push: signs.mul(alpha).mul(scale) };
  });
  const clause = input("clause", margins.size);
  const shares = input(`parameters ${layers.length}`, margins.size).max(0).add(LEAST_WEIGHT).mul(clause);
  const mix = isMixed ? shares.div(shares.sum(-1)) : clause;
  const pass = backward(skeleton, mixOf(margins, mix), choices);
  const bound = overRegion(pass, skeleton, balls);

  const parameters = [...choices.map(({ alpha }) => alpha), ...(isMixed ? [mix] : [])];
  const ascents = gradients(bound, parameters);
  // Raising every weight of a mix alike changes nothing.
  const ofMix = ascents[layers.length];
  if (isMixed) ascents[layers.length] = ofMix.sub(ofMix.mul(mix).sum(-1)).mul(clause);

  const next: Record<string, Tensor> = { bound };
  const update = (name: string, width: number, change: (old: Tensor) => Tensor): Tensor => {
    next[name] = change(input(name, width));
    return next[name];
  };
  const isBetter = bound.sub(input("best bound", 1)).step().max(isFirst);
  // Products with 0 and 1 are exact, so what is kept is still one pass's own form.
  const keep = (name: string, width: number, value: Tensor): Tensor =>
    update(`best ${name}`, width, (old) => value.mul(isBetter).add(old.mul(isBetter.neg().add(1))));
  keep("bound", 1, bound);
  keep("constant", 1, pass.constant);
  keep("coefficients", symbols.length, pass.coefficients);
  for (const [k, weights] of pass.weights.entries()) keep(`weights ${k}`, layers[k].size, weights);
  for (const [k, own] of parameters.entries()) {
    const width = own.shape[2];
    const average = (name: string, value: Tensor, memory: number): Tensor =>
      update(`${name} ${k}`, width, (old) => old.add(value.sub(old).mul(1 - memory)));
    const mean = average("mean", ascents[k], MOMENTUM);
    const square = average("square", ascents[k].apply("square"), MEMORY);
    next[`parameters ${k}`] = own.add(mean.mul(rate).div(square.apply("sqrt").add(1e-30)));
    keep(`parameters ${k}`, width, own);
  }
  return next;
}
