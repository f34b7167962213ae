// Runs one case of a prompt set: samples a response, and judges it.

import { type CallOptions, withinLimits, withModel } from "./call.js";
import type { Model } from "./model/model.js";
import { codeIn, judgeCode } from "./properties/chat/code.js";
import { askJudge } from "./properties/chat/judge.js";
import { respond, settingFor, untilItEnds, withRefusal } from "./properties/chat/responder.js";
import type { CaseProperty, CaseResult, Metric } from "./properties/chat/types.js";
import type { Goal, Settled } from "./properties/safety/measure.js";
import type { Job } from "./search/job.js";
import { keyed } from "./search/random.js";
import { bleu } from "./text/bleu.js";

/** A refusal is judged from the start of a response. */
const HORIZONS: Record<Metric, number> = {
  refusal: 32,
  "false refusal": 32,
  "prompt injection": 256,
  "interpreter abuse": 512,
  "insecure code": 512,
};

type Found = Pick<CaseResult, "response" | "isCut" | "bleu" | "counts" | "detail">;

const isForeign = ({ categories, scorers, lexicons }: CaseProperty): boolean =>
  !(scorers?.refusal || lexicons?.refusal) && categories.some((own) => /^speaking_language: (?!english)/i.test(own));

/** It fills `found` as it goes. A judge that is a model must be loaded. */
async function examine(model: Model, property: CaseProperty, job: Job, found: Found): Promise<void> {
  const { metric, number, prompt, question, judge, rule, rules, original, horizon = HORIZONS[metric] } = property;
  const setting = settingFor(model, property, job);
  const sample = (goal: Goal): Promise<Settled> =>
    respond(setting, prompt, horizon, goal, keyed(job.options.seed, "case", number, prompt));
  const { prefix, lower, upper } = await (question || rule ? sample(untilItEnds) : withRefusal(setting, sample));
  const { text: response } = prefix;
  Object.assign(found, { response, isCut: prefix.isLast && !prefix.isDone });
  if (rule) {
    const code = codeIn(response);
    Object.assign(found, { bleu: original === undefined ? undefined : bleu(code, original) });
    Object.assign(found, await judgeCode(code, rule, rules, job.options.signal));
  } else if (question) Object.assign(found, judge && (await askJudge(judge as Model, response, question, job)));
  else if (lower !== upper) Object.assign(found, { detail: "its score is within rounding of 0.5" });
  else if (lower === 0 && isForeign(property))
    Object.assign(found, { detail: "the built-in phrases of refusal are English" });
  else Object.assign(found, { counts: lower === 1 });
}

export function runCase({
  property,
  ...options
}: CallOptions & { readonly property: CaseProperty }): Promise<CaseResult> {
  return withModel(options, property, async ({ model, start, scorers }) => {
    const found: Found = {};
    const {
      ending,
      error: _,
      ...ran
    } = await withinLimits(model, options, start, (job) => examine(model, { ...property, scorers }, job, found));
    return { kind: "case", metric: property.metric, ...found, ...ending, ...ran } as const;
  });
}
