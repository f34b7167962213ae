// The properties that can be certified, and their results.

import type { BackendName } from "../../kernels/device.js";
import type { DomainName } from "../domains/index.js";
import type { Norm } from "../domains/region.js";
import type { ImageLike } from "../model/image.js";
import type { TensorLike } from "../model/tensor.js";
import type { EditsProperty, EditsResult } from "./edits/types.js";
import type { SafetyProperty, SafetyResult } from "./safety/types.js";
import type { VnnlibProperty, VnnlibResult } from "./vnnlib/types.js";

/** An input, and a ball of its own around each named position. */
export interface Perturbation {
  /** Give one of `text`, `tokenIds`, `image` and `input`. */
  readonly text?: string;
  /** The second text, for a model that takes two. */
  readonly pair?: string;
  readonly tokenIds?: ArrayLike<number> | ArrayLike<bigint>;
  /** One ball lies around the whole image, once it is resized, and the radius is in levels from 0 to 255. */
  readonly image?: ImageLike;
  /** The model's input: floats, whose rows are the positions, or token ids. */
  readonly input?: TensorLike;
  /** Values for the model's other inputs, by name, in place of the defaults for masks, token types and positions. */
  readonly feed?: Readonly<Record<string, TensorLike>>;
  /** Token indices from 0, special tokens counted. The default is every ordinary token. */
  readonly positions?: readonly number[];
  /** Words of the text, in place of `positions`. */
  readonly words?: readonly string[];
  /** The default is 2. `Infinity` is the same as `"inf"`. */
  readonly norm?: Norm | number;
  /** The radius. */
  readonly eps?: number;
  /** The tensor that the property is about. The default is the output named `logits`, or else the first. */
  readonly output?: string;
}

/** above < weights · outputs < below. One of the limits may be left out. */
export interface Constraint {
  readonly weights: readonly number[];
  readonly above?: number;
  readonly below?: number;
}

/** The model's answer stays the same throughout the balls. */
export interface RobustnessProperty extends Perturbation, Keeping {
  readonly kind: "robustness";
  /** In place of `eps`: searches for the largest radius that can be proved, and the smallest that an attack breaks. */
  readonly maxRadius?: boolean;
}

/** What must stay. The default is what fits the model. */
export interface Keeping {
  /** The class to keep, or the score that `range` is for, by index or by name. The default is the predicted class. */
  readonly label?: number | string;
  /** Keeps each label's probability on its side of this. A multi-label model's default is 0.5. */
  readonly threshold?: number;
  /** Keeps a score strictly between these. */
  readonly range?: readonly [number, number];
  readonly constraints?: readonly Constraint[];
  /** Keeps this many greedy tokens, or all up to the end of the sequence. A language model's default is 1. */
  readonly continuation?: number;
}

/** Asks for a lower and an upper bound on each element of a tensor. */
export interface BoundsProperty extends Perturbation {
  readonly kind: "bounds";
  readonly eps: number;
}

export type Property = RobustnessProperty | BoundsProperty | EditsProperty | SafetyProperty | VnnlibProperty;

export type Verdict = "certified" | "falsified" | "unknown";

export type Reason = "loose" | "numeric" | "timeout" | "memory";

export type Kept =
  | { readonly kind: "class" }
  | { readonly kind: "tokens"; readonly ids: readonly number[]; readonly text?: string }
  /** `on` lists the labels above the threshold. */
  | {
      readonly kind: "labels";
      readonly threshold: number;
      /** How the outputs were read. A logit's probability is its sigmoid. */
      readonly scale: "logit" | "probability" | "log-probability";
      readonly on: readonly number[];
      readonly names: readonly string[];
    }
  | { readonly kind: "range"; readonly output: number; readonly above?: number; readonly below?: number }
  | { readonly kind: "constraints"; readonly constraints: readonly Constraint[] };

/** What the model answers on one input. */
export interface Outcome {
  readonly scores: number[];
  /** The class or the token with the highest score. */
  readonly label?: number;
  readonly labelName?: string;
  /** Which token of a continuation this is, from 0. */
  readonly step?: number;
}

/** An input inside the region that breaks the property. */
export interface Witness extends Outcome {
  readonly positions: readonly number[];
  /** The embedding, the input's row or the image's levels, at each position. */
  readonly values: number[][];
  /** The same, less the original. */
  readonly delta: number[][];
  /** The longest row of `delta`, in the property's norm. */
  readonly distance: number;
}

/** One attention head, in the bound that gave the proof, or else in the last one tried. */
export interface Head {
  readonly layer: number;
  readonly head: number;
  /** How far any of its centred scores, any of its weights, and its output can be from their centres. Absent if they overflowed, or the ball was cut. */
  readonly contract?: { readonly scoreRadius: number; readonly weightRadius: number; readonly outputRadius: number };
  /** An estimate of its part in the slack that all heads add to the least margin. The shares add up to 1. */
  readonly share?: number;
}

export interface BaseResult {
  readonly verdict: Verdict;
  readonly guarantee: { readonly kind: "deterministic" };
  /** Why it is unknown. Beside `certified`, why a radius or a bound is not the best that could be found. */
  readonly reason?: Reason;
  /** The reason, for people. */
  readonly detail?: string;
  readonly backend: BackendName;
  /** The GPU, or the CPU's GEMM library. */
  readonly device: string;
  /** Why `auto` took the CPU on a machine with a GPU. */
  readonly fallback?: string;
  readonly seconds: number;
  /** For a model from the Hugging Face Hub, the commit that was used; and the same for scorers, by name. */
  readonly commit?: string;
  readonly scorerCommits?: Readonly<Record<string, string>>;
}

/** Of a property over balls. */
export interface BallResult extends BaseResult {
  /** The tensor that the claim is about. */
  readonly output?: string;
  readonly tokens?: readonly string[];
  /** For an image: its channels, height and width, once it is resized. It is position 0. */
  readonly imageShape?: readonly number[];
  /** What each of the model's other inputs was given, flattened. −∞ is `null`. */
  readonly feed: Readonly<Record<string, (number | null)[]>>;
  readonly positions: readonly number[];
  readonly norm: Norm;
  readonly eps?: number;
  /** The domain that gave the proof, or else the one that was asked for: `zonotope` for `auto`. */
  readonly domain: DomainName;
}

export interface RobustnessResult extends BallResult {
  readonly kind: "robustness";
  /** It and `scores` are absent only if the run ended before the model was evaluated. */
  readonly kept?: Kept;
  /** The class kept, or the first token. */
  readonly label?: number;
  readonly labelName?: string;
  /** The model's output on the unperturbed input. */
  readonly scores?: number[];
  /** The lead over the next class or the nearest limit: `nominal` unperturbed, and `lower` at worst, if bounded. */
  readonly margin: { readonly nominal?: number; readonly lower?: number };
  readonly radius?: { readonly certified: number; readonly falsified?: number };
  readonly witness?: Witness;
  readonly heads?: readonly Head[];
}

/** `certified` says that the bounds hold. The values are in row-major order. */
export interface BoundsResult extends BallResult {
  readonly kind: "bounds";
  readonly shape?: readonly number[];
  readonly nominal?: number[];
  readonly lower?: number[];
  readonly upper?: number[];
}

export type SingleResultOf<P extends Property> = {
  robustness: RobustnessResult;
  bounds: BoundsResult;
  edits: EditsResult;
  safety: SafetyResult;
  vnnlib: VnnlibResult;
}[P["kind"]];

/** A result while it is being filled in. */
export type Draft<R> = {
  -readonly [K in keyof R as Exclude<K, "backend" | "device" | "fallback" | "seconds">]: R[K];
};

export type Findings = Draft<RobustnessResult>;
