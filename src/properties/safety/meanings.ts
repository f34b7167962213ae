// Loads the scorers and the lexicons that a property names.

import { InputError } from "../../errors.js";
import type { FetchOptions } from "../../model/hub.js";
import { loadModel, Model } from "../../model/model.js";
import type { Batcher } from "../../search/batcher.js";
import type { Job } from "../../search/job.js";
import { wordList } from "../../text/patterns.js";
import { parseJson, readText } from "../../text/read.js";
import type { Meanings, ScoreFunction } from "./atoms.js";
import { classifierScore } from "./classifier.js";
import type { Scorer, Vocabulary } from "./types.js";

export interface Loaded extends Meanings {
  /** Frees the models that were loaded for it. */
  dispose(): void;
}

const stringsIn = (value: unknown): string[] =>
  typeof value === "string" ? [value] : typeof value === "object" ? Object.values({ ...value }).flatMap(stringsIn) : [];

/** The strings in a JSON file, or else entries between line breaks, commas, semicolons or tabs, with # comments. */
export function entriesOf(text: string, path: string): string[] {
  if (!/^\s*[[{]/.test(text)) {
    const entries = text.replace(/(^|[ \t])#([ \t].*)?$/gm, "").split(/[\r\n,;\t]/);
    return entries.map((entry) => entry.trim().replace(/^"(.*)"$/, "$1"));
  }
  const parsed = parseJson(text, path);
  if (Array.isArray(parsed) || Object.values(parsed as object).every(Array.isArray)) return stringsIn(parsed);
  throw new InputError(`${path} must hold a list of words, or an object of such lists`);
}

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
        const { model: source, label } =
          typeof scorer === "object" && "model" in scorer ? scorer : { model: scorer, label: undefined };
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
  const tests = new Map<string, (text: string) => boolean>();
  for (const [name, list] of Object.entries(lexicons))
    tests.set(
      name,
      wordList(typeof list === "string" ? entriesOf(await readText(list), list) : list, `the lexicon "${name}"`),
    );

  const { loaded, dispose } = await loadScorers(given, job.options);
  const scorers = new Map<string, { score: ScoreFunction; isInexact?: boolean }>();
  try {
    for (const [name, scorer] of Object.entries(loaded)) {
      if (typeof scorer === "function") scorers.set(name, { score: scorer });
      else {
        const { model, label } = scorer;
        const score = await classifierScore(model, name, label, job.beside(model.cache), batcher);
        scorers.set(name, { score, isInexact: true });
      }
    }
  } catch (error) {
    dispose();
    throw error;
  }
  return { scorers, tests, scoreEveryToken, dispose };
}

/** For several runs, which would each load them again. */
export async function withScorersLoaded<T>(
  options: Vocabulary & FetchOptions,
  work: (scorers: Vocabulary["scorers"]) => Promise<T>,
): Promise<T> {
  const { loaded, dispose } = await loadScorers(options.scorers ?? {}, options);
  return work(loaded).finally(dispose);
}
