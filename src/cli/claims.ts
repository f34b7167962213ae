// A claim and its counterexample, in words.

import type { RobustnessResult, Witness } from "../index.js";

export const short = (value: number): string => `${Number(value.toPrecision(5))}`;

const className = ({ label, labelName }: { label?: number; labelName?: string }, noun = "class"): string =>
  labelName === undefined ? `${noun} ${label}` : `${JSON.stringify(labelName)} (${noun} ${label})`;

/** What is claimed, and what the margin is measured to. */
export function claimOf(result: Pick<RobustnessResult, "kept" | "label" | "labelName">): [string, string] {
  const { kept } = result;
  switch (kept?.kind) {
    case "tokens": {
      const tokens = kept.text === undefined ? `tokens ${kept.ids.join(", ")}` : JSON.stringify(kept.text);
      return [
        `the greedy ${kept.ids.length > 1 ? "continuation" : "next token"} stays ${tokens}`,
        "over any other token",
      ];
    }
    case "labels":
      return [
        `each label's ${kept.scale === "logit" ? "sigmoid" : "probability"} stays on its side of ${kept.threshold} (above: ${kept.names.join(", ") || "none"})`,
        "from the threshold",
      ];
    case "range": {
      const sides = [
        kept.above !== undefined && `above ${kept.above}`,
        kept.below !== undefined && `below ${kept.below}`,
      ];
      return [`score ${kept.output} stays ${sides.filter(Boolean).join(" and ")}`, "from the nearer end"];
    }
    case "constraints":
      return ["the outputs keep to the constraints", "from the nearest limit"];
    default:
      return [`the prediction stays ${className(result)}`, "over the next class"];
  }
}

const MOST_SCORES = 8;

export const scoresOf = (scores: readonly number[]): string =>
  scores.slice(0, MOST_SCORES).map(short).join(", ") + (scores.length > MOST_SCORES ? ", ..." : "");

/** What the model does at the witness. */
export function outcomeOf(witness: Pick<Witness, "label" | "labelName" | "step" | "scores">): string {
  const { label, step, scores } = witness;
  if (step !== undefined) return `new token ${step + 1} is ${className(witness, "token")}`;
  if (label !== undefined) return `the prediction is ${className(witness)}`;
  return `the output is ${scoresOf(scores)}`;
}
