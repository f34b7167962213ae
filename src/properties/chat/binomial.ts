// Bounds on a rate, from a fixed number of trials.

import { edge } from "../../numbers.js";

/** The least rate at which `count` or more of `total` independent trials is as likely as `risk`: Clopper and Pearson's bound. */
export function leastRate(count: number, total: number, risk: number): number {
  const fewer = (rate: number): number => {
    let [sum, logarithm] = [0, total * Math.log1p(-rate)];
    for (let i = 0; i < count; i++) {
      sum += Math.exp(logarithm);
      logarithm += Math.log((total - i) / (i + 1)) + Math.log(rate / (1 - rate));
    }
    return sum;
  };
  return edge(0, 1, (rate) => 1 - fewer(rate) < risk);
}

export const greatestRate = (count: number, total: number, risk: number): number =>
  1 - leastRate(total - count, total, risk);
