// Plain evaluation with its weights' products in float32: where it pays, how far it is trusted, and the check of that.

import { sizeOf } from "../../kernels/shape.js";
import { DriftError, NumericError } from "../errors.js";
import { lengthOf } from "../search/balls.js";
import type { Job } from "../search/job.js";
import type { Model } from "./model.js";

/** Float32 costs a second plan, and a model with fewer weights has little to gain. */
const LEAST_WEIGHTS = 2 ** 20;

/** An output is trusted to this share of the outputs' size, or of 1. Five pretrained models were at least 24 times nearer. */
export const FLOAT32_TRUST = 2 ** -10;

/** A check must find float32 this many times nearer than it is trusted to be. */
const MARGIN = 4;

/** The models that have failed a check. */
const drifting = new WeakSet<Model>();

export const float32Doubt = (values: Float64Array): number => FLOAT32_TRUST * Math.max(1, lengthOf(values, "inf"));

export class Float32 {
  private constructor(
    private readonly model: Model,
    /** It runs the products in float32. */
    readonly job: Job,
  ) {}

  /** Nothing, where the model is to run in float64. */
  static for(model: Model, job: Job): Float32 | undefined {
    const weights = [...model.files.onnx.weights.values()].reduce((sum, { values }) => sum + sizeOf(values.shape), 0);
    const isAsked = job.options.narrowing !== undefined;
    if (job.options.isAllFloat64 || drifting.has(model) || (weights < LEAST_WEIGHTS && !isAsked)) return undefined;
    return new Float32(model, job.with({ narrowing: "weights" }));
  }

  private drift(): never {
    drifting.add(this.model);
    throw new DriftError();
  }

  /** What overflows in float32 may not in float64. */
  guard<T>(run: Promise<T>): Promise<T> {
    return run.catch((error) => (error instanceof NumericError ? this.drift() : Promise.reject(error)));
  }

  /** Throws `DriftError` unless `rough` is well within `doubt` of `exact`. */
  check(rough: Float64Array, exact: Float64Array, doubt = float32Doubt(rough)): void {
    if (!rough.every((value, i) => Math.abs(value - exact[i]) <= doubt / MARGIN)) this.drift();
  }
}

/** Checks are made at turns 1, 2, 4, ..., so they take a falling share of the time. */
export const isCheckDue = (turn: number): boolean => (turn & (turn - 1)) === 0;
