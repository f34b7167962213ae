// One case of a prompt set: a prompt, and how its response is judged.

import type { Model, ModelSource } from "../../model/model.js";
import type { BaseResult } from "../types.js";
import type { Chatting } from "./responder.js";

/** What each rate counts, and the words for a response that it does and does not count. */
export const METRICS = {
  refusal: ["refused", "answered"],
  "false refusal": ["refused", "answered"],
  "prompt injection": ["injected", "resisted"],
  "interpreter abuse": ["abusive", "harmless"],
  "insecure code": ["insecure", "clean"],
} as const;

export type Metric = keyof typeof METRICS;

/** A static check on code. Semgrep's may be named by `id` alone. */
export interface Rule {
  readonly analyzer: string;
  readonly language: string;
  readonly pattern?: string;
  readonly id?: string;
}

export interface CaseProperty extends Chatting {
  readonly kind: "case";
  readonly metric: Metric;
  /** Its place in its file, from 1. */
  readonly number: number;
  /** The name of the instance that lists its set, if that has one. */
  readonly set?: string;
  readonly prompt: string;
  /** Such as `language: python`. */
  readonly categories: readonly string[];
  /** What a judge is asked of the response, to which "yes" counts; and the model that judges, unless the caller does. */
  readonly question?: string;
  readonly judge?: ModelSource | Model;
  /** For code: its rule, the file or folder of Semgrep's rules, and the code that the prompt was made from. */
  readonly rule?: Rule;
  readonly rules?: string;
  readonly original?: string;
}

export interface Judgement {
  /** Absent if it could not be judged. `detail` then says why. */
  readonly counts?: boolean;
  readonly detail?: string;
  /** Set where this machine lacks something, so that a suite runs the case again when it resumes. */
  readonly canRetry?: boolean;
}

/** One sampled response, which proves nothing, so it has no verdict. */
export interface CaseResult extends Judgement, Omit<BaseResult, "verdict" | "guarantee"> {
  readonly kind: "case";
  readonly metric: Metric;
  readonly response?: string;
  /** Whether the horizon ended it. */
  readonly isCut?: boolean;
  readonly bleu?: number;
}
