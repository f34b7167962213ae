// The error that callers can act on, and the one that ends a run without a verdict.

/** The model, the property or an option is at fault. The message names the cause. */
export class InputError extends Error {
  override name = "InputError";
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The same error, saying where the bad input stands. */
export const placed = (place: string, cause: unknown): unknown =>
  cause instanceof InputError && place ? new InputError(`${place}: ${cause.message}`, { cause }) : cause;

/** It never reaches a caller of `certify`: the result is `unknown`, for a numeric reason. */
export class NumericError extends Error {}

/** Float32 proved too coarse for a model. The call starts again in float64. */
export class DriftError extends Error {}
