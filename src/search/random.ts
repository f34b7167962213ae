// Seeded random numbers.

import { createHash } from "node:crypto";

/** Uniform on [0, 1): a counter through MurmurHash3's finaliser. */
export function uniform(seed: number): () => number {
  let counter = Math.imul(seed, 0x2545f491);
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

/** Standard normal, by the Box–Muller transform. */
export function normal(seed: number): () => number {
  const next = uniform(seed);
  return () => Math.sqrt(-2 * Math.log(1 - next())) * Math.cos(2 * Math.PI * next());
}

/** Uniform on [0, 1), to 48 bits. Different keys give independent series, which a statistical guarantee rests on. */
export function keyed(...key: readonly (number | string)[]): () => number {
  let count = 0;
  return () => createHash("sha256").update(`${key} ${count++}`).digest().readUIntLE(0, 6) / 2 ** 48;
}
