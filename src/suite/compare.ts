// Sets two verifiers' answers side by side.

import { InputError } from "../errors.js";
import { median } from "../numbers.js";
import { type Answered, readAnswers } from "./answers.js";

export interface Pair {
  readonly ours: Answered;
  readonly theirs: Answered;
}

export interface Comparison {
  /** One says `sat` and the other `unsat`. */
  readonly contradictions: readonly Pair[];
  /** The instances that both have, and how many of each side's are left over. */
  readonly matched: number;
  readonly unmatched: Readonly<Record<keyof Pair, number>>;
  readonly solved: Readonly<Record<keyof Pair, number>>;
  readonly onlyOurs: readonly Pair[];
  readonly onlyTheirs: readonly Pair[];
  /** Over the instances that both solved and timed: the median seconds, and the median of their time over ours. */
  readonly times?: Readonly<Record<keyof Pair | "ratio" | "count", number>>;
  /** Whether both sets are known to come from one machine. If not, the ratio says little. */
  readonly isSameMachine: boolean;
  /** Those for which both give a bound. */
  readonly bounds: readonly Pair[];
}

/** From the file's name outwards, without its extensions. */
const partsOf = (path: string): string[] =>
  path
    .replace(/^'/, "")
    .replace(/(\.(onnx|vnnlib))?(\.gz)?$/i, "")
    .split(/[\\/]+/)
    .filter((part) => part !== ".")
    .reverse();

/** How many parts two paths share at their ends. */
function overlap(a: string, b: string): number {
  const [first, second] = [partsOf(a), partsOf(b)];
  const differs = first.findIndex((part, i) => part !== second[i]);
  return differs < 0 ? first.length : differs;
}

/** The query's path from the folder that holds the model too, which is the part that no move of a benchmark changes. */
function within({ onnx = "", vnnlib }: Answered): string[] {
  const [model, query] = [onnx, vnnlib].map((path) => partsOf(path).reverse());
  const differs = query.findIndex((part, i) => part !== model[i]);
  return query.slice(differs).reverse();
}

/** Their models and their queries must have the same names. Longer shared ends tell namesakes in other folders apart. */
function likeness(a: Answered, b: Answered): number {
  const [first, second] = [within(a), within(b)];
  if (first.length > 2 && first[1] !== second[1] && first[2] === second[2]) return 0;
  const models = a.onnx && b.onnx ? overlap(a.onnx, b.onnx) : 0.5;
  return models && models + overlap(a.vnnlib, b.vnnlib);
}

export const isSolved = ({ answer }: Answered): boolean => answer === "sat" || answer === "unsat";

const contradicts = (a: Answered, b: Answered): boolean => isSolved(a) && isSolved(b) && a.answer !== b.answer;

/** The runs of one instance pair off in order. Where one side ran it more often, its answers go before its failures. */
function pairsOfRuns(ours: readonly Answered[], theirs: readonly Answered[]): Pair[] {
  const [left, right] = [ours, theirs].map((runs) =>
    ours.length === theirs.length ? [...runs] : runs.toSorted((a, b) => Number(isSolved(b)) - Number(isSolved(a))),
  );
  // Any run may contradict any other, so two that do are paired first.
  const own = left.findIndex((run) => right.some((other) => contradicts(run, other)));
  if (own >= 0) {
    right.unshift(
      ...right.splice(
        right.findIndex((other) => contradicts(left[own], other)),
        1,
      ),
    );
    left.unshift(...left.splice(own, 1));
  }
  return left.slice(0, right.length).map((run, i) => ({ ours: run, theirs: right[i] }));
}

/** Pairs that are each other's best match. */
function match(ours: readonly Answered[], theirs: readonly Answered[]): Pair[] {
  const nameOf = (path = ""): string => partsOf(path)[0];
  // A result file names no model, and so may match any of its query's.
  const byModel = [...ours, ...theirs].every(({ onnx }) => onnx);
  const groups = new Map<string, [Answered[], Answered[]]>();
  for (const [side, list] of [ours, theirs].entries()) {
    for (const own of list) {
      const name = `${nameOf(own.vnnlib)}/${byModel && nameOf(own.onnx)}`;
      const group = groups.get(name) ?? [[], []];
      groups.set(name, group);
      group[side].push(own);
    }
  }
  const bestFor = (own: Answered, others: readonly Answered[]): Answered[] => {
    const scores = others.map((other) => likeness(own, other));
    const top = Math.max(0.1, ...scores);
    return others.filter((_, i) => scores[i] === top);
  };
  const isOne = (list: readonly Answered[]): boolean =>
    list.every(({ onnx, vnnlib }) => onnx === list[0].onnx && vnnlib === list[0].vnnlib);
  return [...groups.values()].flatMap(([left, right]) =>
    left.flatMap((own) => {
      const candidates = bestFor(own, right);
      const rivals = candidates.length > 0 ? bestFor(candidates[0], left) : [];
      return rivals[0] === own && isOne(candidates) && isOne(rivals) ? pairsOfRuns(rivals, candidates) : [];
    }),
  );
}

type Matching = Pick<Comparison, "unmatched"> & { readonly pairs: readonly Pair[] };

export async function pairsOf(oursPath: string, theirsPath: string): Promise<Matching> {
  const [ours, theirs] = [await readAnswers(oursPath), await readAnswers(theirsPath)];
  const pairs = match(ours, theirs);
  if (pairs.length === 0) throw new InputError(`no instance of ${oursPath} can be told to be one of ${theirsPath}`);
  return { pairs, unmatched: { ours: ours.length - pairs.length, theirs: theirs.length - pairs.length } };
}

export function comparisonOf({ pairs, unmatched }: Matching): Comparison {
  const both = pairs.filter((pair) => isSolved(pair.ours) && isSolved(pair.theirs));
  const timed = both
    .map((pair) => [Number(pair.ours.seconds), Number(pair.theirs.seconds)])
    .filter(([a, b]) => a > 0 && b > 0);
  const machines = new Set(pairs.flatMap((pair) => [pair.ours.machine, pair.theirs.machine]));
  const solvedBy = (side: keyof Pair): Pair[] => pairs.filter((pair) => isSolved(pair[side]));
  const comparison: Comparison = {
    contradictions: both.filter((pair) => pair.ours.answer !== pair.theirs.answer),
    matched: pairs.length,
    unmatched,
    solved: { ours: solvedBy("ours").length, theirs: solvedBy("theirs").length },
    onlyOurs: solvedBy("ours").filter((pair) => !isSolved(pair.theirs)),
    onlyTheirs: solvedBy("theirs").filter((pair) => !isSolved(pair.ours)),
    times:
      timed.length === 0
        ? undefined
        : {
            ours: median(timed.map(([a]) => a)),
            theirs: median(timed.map(([, b]) => b)),
            ratio: median(timed.map(([a, b]) => b / a)),
            count: timed.length,
          },
    isSameMachine: machines.size === 1 && !machines.has(undefined),
    bounds: pairs.filter((pair) => Number.isFinite(pair.ours.bound) && Number.isFinite(pair.theirs.bound)),
  };
  return JSON.parse(JSON.stringify(comparison));
}

/** Each path is a results file, a log, a result file, or a folder of them. */
export const compare = async (ours: string, theirs: string): Promise<Comparison> =>
  comparisonOf(await pairsOf(ours, theirs));
