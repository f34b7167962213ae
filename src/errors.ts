// The error that callers can act on.

/** The model, the property or an option is at fault. The message names the cause. */
export class InputError extends Error {
  override name = "InputError";
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
