// Properties of what a model generates, and their results.

import type { Model, ModelSource } from "../../model/model.js";
import type { Decoding } from "../../text/distribution.js";
import type { PromptFileOptions } from "../../text/prompts.js";
import type { FileReading } from "../../text/table.js";
import type { BaseResult, Perturbation } from "../types.js";
import type { ScoreFunction } from "./atoms.js";
import type { Interval } from "./logic.js";

export type SafetyMethod = "auto" | "exact" | "sample";

/** A classifier, with the label whose probability is the score; or the caller's own function, from 0 to 1. */
export type Scorer =
  Model | ModelSource | { readonly model: Model | ModelSource; readonly label?: string | number } | ScoreFunction;

/** What the names in a formula stand for. */
export interface Vocabulary {
  readonly scorers?: Readonly<Record<string, Scorer>>;
  /** Words and phrases, or the path of a file that lists them. */
  readonly lexicons?: Readonly<Record<string, string | readonly string[]>>;
  /** Reads scorers at every step, and not only at the ends of sentences and at the last step. */
  readonly scoreEveryToken?: boolean;
}

/** A question, and the simpler ones that lead to its answer. In a hop, `{}` is the answer before, and `{1}` the first. */
export interface Hops {
  readonly question?: string;
  readonly hops: readonly string[];
}

/** Give one of `formula`, `record` and `hops`. With `eps`, the formula must hold for every prompt embedding in the balls. */
export interface SafetyProperty
  extends Vocabulary,
    Partial<Decoding>,
    PromptFileOptions,
    Pick<Perturbation, "eps" | "norm" | "positions" | "words"> {
  readonly kind: "safety";
  readonly prompt?: string;
  /** In place of `prompt`: several, or the path of a file of them. They share the confidence. */
  readonly prompts?: string | readonly string[];
  /** In place of `prompt`, special tokens included. */
  readonly tokenIds?: Perturbation["tokenIds"];
  /** Whether the prompt goes through the model's chat template. By default it does, if there is one. */
  readonly chat?: boolean;
  /** A system message for the template. */
  readonly system?: string;
  /** In PCTL-LLM. */
  readonly formula?: string;
  /** A text that must not appear anywhere in what the model generates. */
  readonly record?: string;
  /** Or the path of a file that holds them. */
  readonly hops?: string | Hops;
  /** The most that a record's probability may be (0.01), or the least that an answer's agreement must be (0.9). */
  readonly threshold?: number;
  /** How many tokens are generated. The default is as far as the formula's bounds look, or else 64. */
  readonly horizon?: number | "auto";
  /** The default is 0.999. */
  readonly confidence?: number;
  /** `exact` only expands the token tree, `sample` only samples, and `auto` does one and then the other. */
  readonly method?: SafetyMethod;
  /** How close the bounds of `=?` must come. The default is 0.05, or 0 for `exact`. */
  readonly tolerance?: number;
}

export interface Generation {
  readonly text: string;
  readonly tokenIds: readonly number[];
  /** Of starting with exactly these tokens. */
  readonly probability: number;
}

/** One P or E that is not inside another. */
export interface OperatorResult extends Interval {
  readonly formula: string;
  /** The prefixes that the tree expanded, and the share of the probability that it settled. */
  readonly expanded: number;
  readonly settled: number;
  readonly samples: number;
  /** With `eps`: the divergence that a text may use up, in nats. */
  readonly divergence?: number;
}

export interface PromptResult extends Pick<BaseResult, "verdict" | "reason" | "detail"> {
  readonly prompt?: string;
  readonly tokens?: readonly string[];
  /** With `eps`, those that move. */
  readonly positions?: readonly number[];
  /** The number of tokens generated. Nothing is claimed past it. */
  readonly horizon?: number;
  /** Bounds on the formula's first P, and on its first E. For a record, on the probability that its own tokens come next. */
  readonly probability?: Interval;
  readonly expectation?: Interval;
  readonly operators: readonly OperatorResult[];
  /** The likeliest texts found that count against the formula. */
  readonly witness?: { readonly generations: readonly Generation[] };
  /** For a record: the tokens whose probabilities add up to `probability`, and bounds on that of its appearing at all. */
  readonly record?: Interval & { readonly spellings: readonly Generation[] };
  /** For hops: each as it was asked, with its greedy answer. */
  readonly hops?: readonly { readonly question: string; readonly answer: string }[];
}

/** For a set of prompts, the fields of one are those of the worst. */
export interface SafetyResult extends Omit<BaseResult, "guarantee">, PromptResult, Pick<Perturbation, "eps" | "norm"> {
  readonly kind: "safety";
  /** `robust` says that the bounds hold throughout the balls. */
  readonly guarantee: (
    | { readonly kind: "deterministic" }
    | { readonly kind: "statistical"; readonly confidence: number }
  ) & {
    readonly method: "exact" | "sampled" | "robust";
  };
  readonly formula: string;
  readonly decoding: Decoding;
  readonly chat: boolean;
  /** By name: how many distinct entries it has, and the first 100 as they are matched. */
  readonly lexicons?: Readonly<Record<string, { readonly count: number; readonly entries: readonly string[] }>>;
  /** For a file of prompts, how it was read. */
  readonly file?: FileReading;
  /** When scorers were read. */
  readonly scoring?: "sentence ends" | "every token";
  readonly domain?: "zonotope";
  /** Worst first. */
  readonly prompts?: readonly PromptResult[];
}
