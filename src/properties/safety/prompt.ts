// Checks a formula on one prompt: as it is, and then over balls of its embeddings if there is a radius.

import type { Decoder } from "../../model/decoder.js";
import { together } from "../../search/batcher.js";
import type { Subject } from "../subject.js";
import type { Reason } from "../types.js";
import type { Atoms } from "./atoms.js";
import { Checker } from "./checker.js";
import { type Formula, isOperator, partsOf, reachOf } from "./formula.js";
import type { Interval, Truth } from "./logic.js";
import type { Query } from "./query.js";
import { checkRobust, Divergences } from "./robust.js";
import type { Setting } from "./setting.js";
import type { Generation, PromptResult } from "./types.js";

export interface Assignment {
  readonly formula: Formula;
  readonly atoms: Atoms;
  /** The prompt's share of the risk, its place in its set, and when its share of the time ends. */
  readonly risk: number;
  readonly stream: number;
  readonly deadline: number;
  /** Receives a true result after every round. */
  readonly report: (result: PromptResult, isStatistical: boolean) => void;
}

const DETAILS: Record<Reason, string> = {
  loose: "the bounds do not close on one side of the threshold",
  numeric: "the value is within rounding of the threshold",
  memory: "the token tree does not fit in memory",
  timeout: "this prompt's share of the time ran out",
};

const DEFAULT_TOLERANCE = 0.05;

/** Each text in a robust round costs a bound for each token, so rounds are short. */
const ROBUST_ROUND = 32;

/** The texts that take a decided operator's value to its side of the threshold. */
async function evidenceOf({ truth, measure, options: { limit } }: Query): Promise<Generation[]> {
  if (truth === undefined || !limit) return [];
  const examples = await measure.witnesses(truth === limit.comparison.startsWith(">") ? "high" : "low");
  return examples.map((prefix) => ({
    text: prefix.text,
    tokenIds: prefix.ids,
    probability: Math.exp(prefix.logProbability),
  }));
}

/** The reason is given only for what is not known, unless it explains why a question's bounds are wide. */
function verdictOf(
  truth: Truth,
  reason?: Reason,
  isQuestion = false,
): Pick<PromptResult, "verdict" | "reason" | "detail"> {
  const verdict = truth === undefined ? "unknown" : truth ? "certified" : "falsified";
  return reason && (isQuestion || truth === undefined) ? { verdict, reason, detail: DETAILS[reason] } : { verdict };
}

async function resultOf(checker: Checker, isLate: boolean): Promise<PromptResult> {
  const { queries, formula, decoder } = checker;
  const isQuestion = isOperator(formula) && !formula.limit;
  const truth = isQuestion || (await checker.truth());
  const obstacle = [...queries.values()].find((query) => query.obstacle)?.obstacle;
  const reason = isLate ? "timeout" : !isQuestion || obstacle === "memory" ? obstacle : undefined;
  const first = (kind: string): Interval | undefined =>
    [...queries].find(([operator]) => operator.kind === kind)?.[1].bounds;
  return {
    ...verdictOf(truth, reason, isQuestion),
    horizon: decoder.options.horizon,
    probability: first("probability"),
    expectation: first("expectation"),
    operators: [...queries].map(([{ source }, { bounds, measure, options }]) => ({
      formula: source,
      ...bounds,
      expanded: measure.expanded,
      settled: Math.max(0, 1 - measure.open),
      samples: measure.samples,
      divergence: options.budget,
    })),
    witness:
      truth === false ? { generations: (await together([...queries.values()].map(evidenceOf))).flat() } : undefined,
  };
}

export async function checkWith(
  decoder: Decoder,
  setting: Setting,
  subject: Subject,
  assignment: Assignment,
): Promise<void> {
  const { formula, atoms, risk, stream, deadline, report } = assignment;
  const { eps, method = "auto", tolerance = method === "exact" ? 0 : DEFAULT_TOLERANCE } = setting.property;
  const operators = partsOf(formula, false).filter(isOperator);
  const checkerFor = (stage: number): Checker =>
    new Checker(decoder, atoms, formula, {
      method,
      tolerance,
      risk: eps === undefined ? risk : risk / 2,
      stream: 2 * stream + stage,
    });
  /** `keeps` says which results are about what was asked. */
  const run = async (
    checker: Checker,
    keeps: (result: PromptResult) => boolean = () => true,
  ): Promise<PromptResult> => {
    for (;;) {
      const isLate = performance.now() > deadline;
      const result = await resultOf(checker, isLate);
      if (keeps(result)) report(result, checker.isStatistical);
      if (isLate || !(await checker.refine())) return result;
    }
  };

  if (eps !== undefined) checkRobust(decoder);
  // The prompt itself is in the balls, so what refutes the formula there refutes it.
  if (eps === undefined || operators[0].limit) {
    const plain = checkerFor(0);
    for (const operator of operators) plain.begin(operator);
    const { verdict, reason, detail } = await run(
      plain,
      (result) => eps === undefined || result.verdict === "falsified",
    );
    if (eps !== undefined && verdict === "unknown")
      report({ verdict, reason, detail, horizon: decoder.options.horizon, operators: [] }, false);
    if (eps === undefined || verdict !== "certified") return;
  }
  const [robust, divergences] = [checkerFor(1), new Divergences(setting.model, subject, eps, decoder)];
  for (const operator of operators) {
    const goal = robust.goalOf(operator, decoder.root);
    const budget = await divergences.budgetFor(goal, robust.series());
    robust.begin(operator, divergences.guarded(goal, budget), {
      budget,
      round: divergences.isQuick ? decoder.batch : ROBUST_ROUND,
    });
  }
  await run(robust);
}

export async function checkPrompt(
  setting: Setting,
  subject: Subject,
  horizon: number | "auto" | undefined,
  assignment: Assignment,
): Promise<void> {
  const [least, most] = [0, Number.POSITIVE_INFINITY].map((unbounded) =>
    Math.max(1, reachOf(assignment.formula, unbounded)),
  );
  const chosen = horizon ?? (Number.isFinite(most) ? most : setting.defaultHorizon(subject, least));
  const steps = chosen === "auto" ? await setting.autoHorizon(subject, least) : chosen;
  await setting.decode(subject, steps, (decoder) => checkWith(decoder, setting, subject, assignment));
}
