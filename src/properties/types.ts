// The properties that can be certified, and their results.

import type { BackendName } from "../../kernels/device.js";
import type { DomainName } from "../domains/index.js";
import type { Norm } from "../domains/region.js";
import type { TensorLike } from "../model/tensor.js";

/** The predicted class stays the same while each named position moves within a ball of its own. */
export interface RobustnessProperty {
  readonly kind: "robustness";
  /** Give one of `text`, `tokenIds` and `input`. */
  readonly text?: string;
  readonly tokenIds?: ArrayLike<number> | ArrayLike<bigint>;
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
  /** The radius. Give this or `maxRadius`. */
  readonly eps?: number;
  /** Searches for the largest radius that can be proved, and the smallest that an attack breaks. */
  readonly maxRadius?: boolean;
  /** The class to keep, by index or by name. The default is the one that the model predicts. */
  readonly label?: number | string;
}

export type Property = RobustnessProperty;

export type Verdict = "certified" | "falsified" | "unknown";

export type Reason = "loose" | "numeric" | "timeout" | "memory";

/** An input inside the region that the model puts in another class. */
export interface Witness {
  readonly positions: readonly number[];
  /** The embedding, or the input's row, at each position. */
  readonly values: number[][];
  /** The same, less the original. */
  readonly delta: number[][];
  /** The longest row of `delta`, in the property's norm. */
  readonly distance: number;
  readonly label: number;
  readonly labelName?: string;
  readonly scores: number[];
}

export interface RobustnessResult {
  readonly kind: "robustness";
  readonly verdict: Verdict;
  readonly guarantee: { readonly kind: "deterministic" };
  /** Why it is unknown. In a radius search that is `certified`, why the search ended early. */
  readonly reason?: Reason;
  /** The reason, for people. */
  readonly detail?: string;
  /** The class kept. It and `scores` are absent only if the run ended before the model was evaluated. */
  readonly label?: number;
  readonly labelName?: string;
  /** The model's output on the unperturbed input. */
  readonly scores?: number[];
  /** The lead over the next class: `nominal` on the unperturbed input, and `lower` at worst, if a bound was found. */
  readonly margin: { readonly nominal?: number; readonly lower?: number };
  readonly tokens?: readonly string[];
  /** What each of the model's other inputs was given, flattened. −∞ is `null`. */
  readonly feed: Readonly<Record<string, (number | null)[]>>;
  readonly positions: readonly number[];
  readonly norm: Norm;
  readonly eps?: number;
  readonly radius?: { readonly certified: number; readonly falsified?: number };
  readonly witness?: Witness;
  readonly backend: BackendName;
  /** The GPU, or the CPU's GEMM library. */
  readonly device: string;
  /** The domain that gave the proof, or else the tightest one allowed. */
  readonly domain: DomainName;
  readonly seconds: number;
}

export type ResultOf<P extends Property> = { robustness: RobustnessResult }[P["kind"]];
