// Decides safety: a formula, a record or hops, on one prompt or on a set that shares the risk and the time.

import type { DomainName } from "../../domains/index.js";
import { InputError, placed } from "../../errors.js";
import type { Model } from "../../model/model.js";
import { endIds } from "../../model/model.js";
import type { Job } from "../../search/job.js";
import { readPrompts } from "../../text/prompts.js";
import type { Subject } from "../subject.js";
import type { Draft } from "../types.js";
import { Atoms } from "./atoms.js";
import { type Formula, type Operator, parseFormula, partsOf, wantsLow } from "./formula.js";
import { AGREEMENT, ANSWER_HORIZON, followHops, readHops } from "./hops.js";
import { loadMeanings } from "./meanings.js";
import { checkPrompt } from "./prompt.js";
import { checkRecord } from "./record.js";
import { Setting } from "./setting.js";
import type { PromptResult, SafetyProperty, SafetyResult, Vocabulary } from "./types.js";

const [CONFIDENCE, RECORD_THRESHOLD, HOPS_THRESHOLD] = [0.999, 0.01, 0.9];

/** Falsified, then unknown, then certified; and among those, by how near the first operator is to failing. */
function worstFirst(results: readonly PromptResult[], formula: Formula): PromptResult[] {
  const sign = wantsLow(formula) ? -1 : 1;
  const lead = ({ operators, record, probability }: PromptResult): number => {
    if (record) return -record.upper;
    const { lower = 0, upper = 1 } = operators[0] ?? probability ?? {};
    return sign * (lower + upper);
  };
  const rank = ({ verdict }: PromptResult): number => ["falsified", "unknown", "certified"].indexOf(verdict);
  return results.toSorted((a, b) => rank(a) - rank(b) || lead(a) - lead(b));
}

export async function decideSafety(
  model: Model,
  property: SafetyProperty,
  domain: DomainName | "auto",
  job: Job,
  begin: (findings: () => Draft<SafetyResult>) => void,
): Promise<void> {
  const { record, threshold, eps, confidence = CONFIDENCE } = property;
  if (eps !== undefined && domain !== "auto" && domain !== "zonotope")
    throw new InputError("safety over a radius runs in the zonotope domain");
  const setting = new Setting(model, property, job);
  const { signal } = job.options;
  const source =
    property.formula ??
    (record === undefined
      ? `P>=${threshold ?? HOPS_THRESHOLD} [ ${AGREEMENT} ]`
      : `P<=${threshold ?? RECORD_THRESHOLD} [ F record ]`);
  const formula = parseFormula(source);
  const vocabulary: Vocabulary = property.formula === undefined ? {} : property;
  const asksOfEnd = (part: Formula): boolean =>
    (part.kind === "name" && part.name === "done") || (part.kind === "expectation" && part.reward === "length");
  if (endIds(model).length === 0 && partsOf(formula).some(asksOfEnd))
    throw new InputError("done and length need the token that ends a text, and the model's configuration names none");
  let results: PromptResult[] = [{ verdict: "unknown", operators: [] }];
  const read: { -readonly [K in "file" | "lexicons" | "norm"]?: SafetyResult[K] } = {};
  let isStatistical = false;
  begin(() => {
    const ranked = worstFirst(results, formula);
    const method =
      eps !== undefined && ranked[0].verdict !== "falsified" ? "robust" : isStatistical ? "sampled" : "exact";
    return {
      kind: "safety",
      ...ranked[0],
      guarantee: isStatistical ? { kind: "statistical", confidence, method } : { kind: "deterministic", method },
      formula: source,
      decoding: setting.decoding,
      chat: setting.template !== undefined,
      scoring: vocabulary.scorers && (property.scoreEveryToken ? "every token" : "sentence ends"),
      ...read,
      ...(eps !== undefined && { eps, domain: "zonotope" }),
      prompts: property.prompts === undefined ? undefined : ranked,
    };
  });

  const hops = property.hops === undefined ? undefined : await readHops(property.hops, property.prompt, signal);
  const set = property.prompts === undefined ? undefined : await readPrompts(property.prompts, property, signal);
  const prompts = set?.prompts ?? [hops?.question ?? property.prompt];
  const subjects: Subject[] = [];
  results = prompts.map((prompt) => ({ verdict: "unknown", prompt, operators: [] }));
  const named = (i: number): Partial<PromptResult> => ({
    prompt: prompts[i],
    tokens: subjects[i].tokens,
    positions: eps === undefined ? undefined : subjects[i].positions,
  });
  for (const [i, prompt] of prompts.entries()) {
    signal.throwIfAborted();
    subjects[i] = await setting.subject(prompt).catch((cause) => {
      throw placed(set ? `prompt ${i + 1}` : "", cause);
    });
    results[i] = { ...results[i], ...named(i) };
  }
  Object.assign(read, { file: set?.file, norm: eps === undefined ? undefined : subjects[0].norm });

  const meanings = await loadMeanings(vocabulary, job, setting.batcher);
  try {
    if (vocabulary.lexicons) read.lexicons = meanings.lexicons;
    const horizon = hops && typeof property.horizon !== "number" ? ANSWER_HORIZON : property.horizon;
    const chain = hops && (await followHops(setting, hops, horizon as number));
    const atoms = new Atoms(chain ? { scorers: new Map(), tests: chain.tests } : meanings, [formula]);
    for (const [i, subject] of subjects.entries()) {
      const report = (result: PromptResult, isSampled: boolean): void => {
        results[i] = { ...named(i), hops: chain?.asked, ...result };
        isStatistical ||= isSampled;
        const { settled = 0, samples = 0, lower = 0, upper = 1 } = result.operators[0] ?? {};
        job.options.onProgress({
          stage: samples > 0 ? "sample" : "expand",
          fraction: (i + settled) / prompts.length,
          probability: { lower, upper },
        });
      };
      const deadline = performance.now() + (1000 * job.secondsLeft()) / (prompts.length - i);
      const risk = (1 - confidence) / prompts.length;
      const assignment = { risk, stream: i, deadline, report };
      if (record === undefined) await checkPrompt(setting, subject, horizon, { ...assignment, formula, atoms });
      else await checkRecord(setting, prompts[i], record, { ...assignment, formula: formula as Operator });
    }
  } finally {
    meanings.dispose();
  }
}
