// The truth of formulas on one text, in three values: `undefined` is not known.

import type { Moment } from "../../text/prefix.js";
import type { Atom, Formula, Limit, Operator, Path } from "./formula.js";

export type Truth = boolean | undefined;

/** A number is known to lie from `lower` to `upper`. */
export interface Interval {
  readonly lower: number;
  readonly upper: number;
}

/** What a formula is built on. `isFinal` marks the last step that a path looks at, where scorers are read too. */
export type Valuation<M> = (leaf: Atom | Operator, moment: M, isFinal?: boolean) => Truth | Promise<Truth>;

export function compare({ lower, upper }: Interval, { comparison, threshold }: Limit): Truth {
  const holds = (value: number): boolean =>
    (comparison.endsWith("=") && value === threshold) ||
    (comparison.startsWith("<") ? value < threshold : value > threshold);
  return holds(lower) === holds(upper) && lower <= upper ? holds(lower) : undefined;
}

export async function truthOf<M>(formula: Formula, moment: M, valuation: Valuation<M>): Promise<Truth> {
  if (formula.kind === "true") return true;
  if (formula.kind === "not") {
    const truth = await truthOf(formula.operand, moment, valuation);
    return truth === undefined ? truth : !truth;
  }
  if (formula.kind !== "and") return valuation(formula, moment);
  const left = await truthOf(formula.left, moment, valuation);
  const right = left !== false && (await truthOf(formula.right, moment, valuation));
  return right === false ? false : left && right;
}

/**
 * Whether a path holds, `elapsed` steps after its start, given that no earlier step has settled it. The last state
 * repeats for ever, so it settles every path.
 */
export async function pathAt<M extends Moment>(
  path: Path,
  moment: M,
  elapsed: number,
  valuation: Valuation<M>,
): Promise<Truth | "open"> {
  const isFinal = moment.isLast || elapsed === (path.kind === "next" ? 1 : path.steps);
  const holds = (formula: Formula): Promise<Truth> =>
    truthOf(formula, moment, (leaf) => valuation(leaf, moment, isFinal));
  if (path.kind === "next") return isFinal ? holds(path.operand) : "open";
  const isReached = await holds(path.right);
  if (isReached !== false) return isReached && !path.isNegated;
  const goesOn = !isFinal && (await holds(path.left));
  return goesOn ? "open" : goesOn === false ? Boolean(path.isNegated) : undefined;
}
