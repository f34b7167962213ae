// A query's assertions as boxes of inputs, each with the clauses on the outputs that would violate it.

import { isPausePoint, type Task } from "../../../kernels/task.js";
import { orderOf, type Root, stepped } from "./linear.js";

/** Floats around a box of reals: `lower` to `upper` holds all of it, and `inner` is within it, or is one float next to it. */
export interface Ends {
  readonly lower: Float64Array;
  readonly upper: Float64Array;
}

export interface Case extends Ends {
  readonly inner: Ends;
  /** The query is satisfied where all the conditions of any one clause hold. These index `Query.conditions`. */
  readonly clauses: readonly (readonly number[])[];
}

/** An input is at least, or at most, a real number. */
export interface Limit extends Root {
  /** The same for limits that are the same. */
  readonly id: number;
  readonly input: number;
  readonly isUpper: boolean;
  readonly isStrict: boolean;
}

/** Disjunctive normal form. A number is a condition. */
export type Alternatives = (Limit | number)[][];

const isLimit = (part: Limit | number): part is Limit => typeof part !== "number";

/** The ends of the box that the limits leave, as [outer, inner], or nothing if it is empty. */
function boxOf(size: number, limits: readonly Limit[]): [Ends, Ends] | undefined {
  const [floors, ceilings] = [new Array<Limit | undefined>(size), new Array<Limit | undefined>(size)];
  for (const limit of limits) {
    const tightest = limit.isUpper ? ceilings : floors;
    const other = tightest[limit.input];
    const gain = other ? orderOf(limit, other) * (limit.isUpper ? -1 : 1) : 1;
    if (gain > 0 || (gain === 0 && limit.isStrict)) tightest[limit.input] = limit;
  }
  const [outer, inner] = [0, 1].map(() => ({ lower: new Float64Array(size), upper: new Float64Array(size) }));
  for (let i = 0; i < size; i++) {
    const [floor, ceiling] = [floors[i], ceilings[i]];
    [outer.lower[i], outer.upper[i]] = [floor?.ends[0] ?? -1 / 0, ceiling?.ends[1] ?? 1 / 0];
    if (!floor || !ceiling) continue;
    const order = orderOf(floor, ceiling);
    if (order > 0 || (order === 0 && (floor.isStrict || ceiling.isStrict))) return undefined;
    const low = floor.isStrict ? stepped(floor.ends[1], 1) : floor.ends[1];
    const high = ceiling.isStrict ? stepped(ceiling.ends[0], -1) : ceiling.ends[0];
    // A fixed input such as 0.1 is no float, but the nearest one prints as it.
    const nearest = low <= high ? 0 : -floor.offset.toNumber() / floor.weight.toNumber();
    [inner.lower[i], inner.upper[i]] = low <= high ? [low, high] : [nearest, nearest];
  }
  return [outer, inner];
}

/** Each list of `firsts`, followed by each of `seconds`. */
export function* joined<T>(firsts: readonly (readonly T[])[], seconds: readonly (readonly T[])[]): Task<T[][]> {
  const all: T[][] = [];
  for (const first of firsts) for (const second of seconds) if (isPausePoint(all.push([...first, ...second]))) yield;
  return all;
}

/** The alternatives of one assertion that have the same limits. */
interface Group {
  readonly limits: readonly Limit[];
  readonly clauses: number[][];
}

function* groupsOf(alternatives: Alternatives): Task<Group[]> {
  const groups = new Map<string, Group>();
  for (const parts of alternatives) {
    yield;
    const [limits, clause] = [parts.filter(isLimit), parts.filter((part) => typeof part === "number")];
    const key = `${limits.map(({ id }) => id)}`;
    if (!groups.get(key)?.clauses.push(clause)) groups.set(key, { limits, clauses: [clause] });
  }
  return [...groups.values()];
}

/** A case takes one group of each assertion. There may be a million, each as large as the input, so they are made one at a time. */
export class Cases {
  /** With those whose boxes are empty. */
  readonly count: number;

  private constructor(
    private readonly size: number,
    private readonly shared: Group,
    private readonly choices: readonly (readonly Group[])[],
    private readonly onUnbounded: (element: number) => never,
  ) {
    this.count = choices.reduce((count, { length }) => count * length, 1);
  }

  static *of(assertions: readonly Alternatives[], size: number, onUnbounded: (element: number) => never): Task<Cases> {
    const [limits, always, choices]: [Limit[], number[], Group[][]] = [[], [], []];
    let clauses: number[][] = [[]];
    for (const alternatives of assertions) {
      const groups = yield* groupsOf(alternatives);
      if (groups.length !== 1) choices.push(groups);
      else {
        const [{ limits: own, clauses: others }] = groups;
        for (const limit of own) limits.push(limit);
        if (others.length > 1) clauses = yield* joined(clauses, others);
        else for (const condition of others[0]) always.push(condition);
      }
    }
    return new Cases(size, { limits, clauses: yield* joined([always], clauses) }, choices, onUnbounded);
  }

  private *at(index: number): Task<Case | undefined> {
    let [rest, step] = [index, this.count];
    const chosen = this.choices.map((groups) => {
      step /= groups.length;
      const group = groups[Math.floor(rest / step)];
      rest %= step;
      return group;
    });
    const [outer, inner] =
      boxOf(
        this.size,
        [this.shared, ...chosen].flatMap(({ limits }) => limits),
      ) ?? [];
    if (!outer || !inner) return undefined;
    const unbounded = outer.lower.findIndex((low, i) => !Number.isFinite(outer.upper[i] - low));
    if (unbounded >= 0) this.onUnbounded(unbounded);
    let { clauses } = this.shared;
    for (const group of chosen) clauses = yield* joined(clauses, group.clauses);
    return { ...outer, inner, clauses: clauses.map((clause) => [...new Set(clause)]) };
  }

  /** The first case from `index` on whose box is not empty. */
  *from(index: number): Task<{ index: number; box: Case } | undefined> {
    for (let own = index; own < this.count; own++) {
      const box = yield* this.at(own);
      if (box) return { index: own, box };
      yield;
    }
    return undefined;
  }
}
