// Robustness to edits of real text, and its result.

import type { Substitutes } from "../../text/edits.js";
import type { BaseResult, Keeping, Outcome, RobustnessResult } from "../types.js";

/** From a word to what may stand for it: a table, the path of one in JSON, or a function. */
export type Table = string | Readonly<Record<string, readonly string[]>> | Substitutes;

/** No text within `maxEdits` edits changes the model's answer. An edit changes one original word, once. */
export interface EditsProperty extends Keeping {
  readonly kind: "edits";
  readonly text?: string;
  /** The second text, for a model that takes two. It is not edited. */
  readonly pair?: string;
  readonly maxEdits: number;
  /** Words are found in any letter case, and their synonyms take it. */
  readonly synonyms?: Table;
  /** Words are found as they are written, and their variants are used as they are. */
  readonly variants?: Table;
  /** This many of the nearest words in the model's own embeddings. */
  readonly neighbours?: number;
  readonly typos?: boolean;
  readonly case?: boolean;
  readonly punctuation?: boolean;
  readonly output?: string;
}

export interface EditsWitness extends Outcome {
  readonly text: string;
  /** `start` is where `from` stands in the original, in UTF-16 code units. */
  readonly edits: readonly { readonly start: number; readonly from: string; readonly to: string }[];
}

export interface EditsResult
  extends BaseResult,
    Pick<RobustnessResult, "kept" | "label" | "labelName" | "scores" | "margin"> {
  readonly kind: "edits";
  readonly text: string;
  readonly maxEdits: number;
  /** How many distinct texts are within `maxEdits` edits, the original included, in decimal. */
  readonly variants?: string;
  /** The most edits under which the answer was shown to stay, and the texts within that many. */
  readonly proved?: { readonly edits: number; readonly variants: string };
  /** Each word that can be edited, and in how many ways. */
  readonly words: readonly { readonly word: string; readonly edits: number }[];
  /** How many texts the model was run on. Those that tokenize alike, or that a bound covers, are not. */
  readonly evaluated: number;
  /** Set if a bound gave the proof. */
  readonly domain?: RobustnessResult["domain"];
  readonly witness?: EditsWitness;
}
