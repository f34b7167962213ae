// Linear expressions in exact decimal arithmetic, and their rounding to floats in a chosen direction.

import Big from "big.js";

export interface Linear {
  readonly constant: Big;
  /** By variable. None is 0. */
  readonly terms: ReadonlyMap<number, Big>;
}

/** Past float64's range on either side, and longer than any float written out in full. */
export const [LARGEST_EXPONENT, MOST_DIGITS] = [300, 1200];

export const constant = (value: Big.BigSource): Linear => ({ constant: new Big(value), terms: new Map() });

export const variable = (index: number): Linear => ({ constant: new Big(0), terms: new Map([[index, new Big(1)]]) });

export function scaled({ constant: own, terms }: Linear, factor: Big.BigSource): Linear {
  const entries = [...terms].map(([index, weight]) => [index, weight.times(factor)] as const);
  return { constant: own.times(factor), terms: new Map(entries.filter(([, weight]) => !weight.eq(0))) };
}

export function sum(parts: readonly Linear[]): Linear {
  const terms = new Map<number, Big>();
  for (const [index, weight] of parts.flatMap((part) => [...part.terms]))
    terms.set(index, weight.plus(terms.get(index) ?? 0));
  return {
    constant: parts.reduce((total, part) => total.plus(part.constant), new Big(0)),
    terms: new Map([...terms].filter(([, weight]) => !weight.eq(0))),
  };
}

export const isTame = ({ constant: own, terms }: Linear): boolean =>
  [own, ...terms.values()].every(({ e, c }) => Math.abs(e) <= LARGEST_EXPONENT && c.length <= MOST_DIGITS);

/** The decimal that a float is. */
export function exactly(value: number): Big {
  const digits = value.toExponential(100);
  // Most floats end well within 100 digits.
  if (/0{20}e/.test(digits)) return new Big(digits);
  let [whole, halvings] = [value, 0];
  for (; !Number.isInteger(whole); halvings++) whole *= 2;
  return new Big(`${BigInt(whole) * 5n ** BigInt(halvings)}e-${halvings}`);
}

/** The float one step above, or below for a direction of −1. It may skip one. */
export const stepped = (value: number, direction: number, precision = 2 ** -52): number =>
  value + direction * Math.max(Math.abs(value) * precision, Number.MIN_VALUE);

/** The x at which weight·x + offset = 0. It lies between `ends`, which are equal if it is a float. */
export interface Root {
  readonly weight: Big;
  readonly offset: Big;
  readonly ends: readonly [number, number];
}

/** The sign of a − b. */
export function orderOf(a: Root, b: Root): number {
  if (a.ends[1] < b.ends[0]) return -1;
  if (a.ends[0] > b.ends[1]) return 1;
  return b.offset.times(a.weight).cmp(a.offset.times(b.weight)) * a.weight.s * b.weight.s;
}

/** Both numbers must be tame, so that the estimate is within a few floats. Nothing, if the root is too large. */
export function rootOf(weight: Big, offset: Big): Root | undefined {
  const sideOf = (x: number): number => exactly(x).times(weight).cmp(offset.neg()) * weight.s;
  const estimate = -offset.toNumber() / weight.toNumber() + 0;
  if (Math.abs(estimate) > 10 ** (LARGEST_EXPONENT + 1)) return undefined;
  const side = sideOf(estimate);
  let other = estimate;
  if (side !== 0)
    do other = stepped(other, -side);
    while (sideOf(other) === side);
  return { weight, offset, ends: side < 0 ? [estimate, other] : [other, estimate] };
}
