// The unit roundoff, from which every rounding term follows.

export const ROUNDOFF = 2 ** -53;
