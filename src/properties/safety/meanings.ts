// Loads the scorers and the lexicons that a property names.

import type { FetchOptions } from "../../model/hub.js";
import { loadModel, Model, type ModelSource } from "../../model/model.js";
import type { Batcher } from "../../search/batcher.js";
import type { Job } from "../../search/job.js";
import { readLexicon } from "../../text/lexicon.js";
import { wordList } from "../../text/patterns.js";
import type { Scanner } from "../../text/scanner.js";
import type { Meanings, ScoreFunction, Scoring } from "./atoms.js";
import { classifierScoring } from "./classifier.js";
import type { SafetyResult, Scorer, Vocabulary } from "./types.js";

export interface Loaded extends Meanings {
  readonly lexicons: NonNullable<SafetyResult["lexicons"]>;
  /** Frees the models that were loaded for it. */
  dispose(): void;
}

/** A result names this many of a lexicon's entries. */
const MOST_NAMED = 100;

export const modelAndLabel = (
  scorer: Exclude<Scorer, ScoreFunction>,
): { readonly model: Model | ModelSource; readonly label?: string | number } =>
  typeof scorer === "object" && "model" in scorer ? scorer : { model: scorer };

type LoadedScorer = ScoreFunction | { readonly model: Model; readonly label?: string | number };

/** `dispose` frees the models that were not given loaded. */
async function loadScorers(
  given: Readonly<Record<string, Scorer>>,
  { signal, onProgress }: FetchOptions,
): Promise<{ loaded: Record<string, LoadedScorer>; dispose(): void }> {
  const [models, entries]: [Map<unknown, Model>, [string, LoadedScorer][]] = [new Map(), []];
  const dispose = (): void => {
    for (const model of models.values()) model.dispose();
  };
  try {
    for (const [name, scorer] of Object.entries(given)) {
      if (typeof scorer === "function") entries.push([name, scorer]);
      else {
        const { model: source, label } = modelAndLabel(scorer);
        if (!(source instanceof Model || models.has(source)))
          models.set(source, await loadModel(source, { signal, onProgress }));
        entries.push([name, { model: models.get(source) ?? (source as Model), label }]);
      }
    }
  } catch (error) {
    dispose();
    throw error;
  }
  return { loaded: Object.fromEntries(entries), dispose };
}

export async function loadMeanings(
  { scorers: given = {}, lexicons = {}, scoreEveryToken }: Vocabulary,
  job: Job,
  batcher: Batcher,
): Promise<Loaded> {
  const [tests, named] = [new Map<string, Scanner>(), new Map<string, Loaded["lexicons"][string]>()];
  for (const [name, source] of Object.entries(lexicons)) {
    const entries = await readLexicon(source, name, job.options.signal);
    tests.set(name, wordList(entries));
    named.set(name, { count: entries.size, entries: [...entries].slice(0, MOST_NAMED) });
  }

  const { loaded, dispose } = await loadScorers(given, job.options);
  const scorers = new Map<string, Scoring>();
  try {
    for (const [name, scorer] of Object.entries(loaded)) {
      if (typeof scorer === "function") scorers.set(name, { score: scorer });
      else {
        const { model, label } = scorer;
        scorers.set(name, await classifierScoring(model, name, label, job.with({ cache: model.cache }), batcher));
      }
    }
  } catch (error) {
    dispose();
    throw error;
  }
  return { scorers, tests, lexicons: Object.fromEntries(named), scoreEveryToken, dispose };
}

/** For several runs, which would each load them again. */
export async function withScorersLoaded<T>(
  options: Vocabulary & FetchOptions,
  work: (scorers: Vocabulary["scorers"]) => Promise<T>,
): Promise<T> {
  const { loaded, dispose } = await loadScorers(options.scorers ?? {}, options);
  return work(loaded).finally(dispose);
}
