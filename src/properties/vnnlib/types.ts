// A VNN-LIB query as a property, and its result.

import type { DomainName } from "../../domains/index.js";
import type { BaseResult } from "../types.js";
import type { Variable } from "./query.js";

/** A query describes a violation, so the property is that nothing satisfies it. Give `query` or `text`. */
export interface VnnlibProperty {
  readonly kind: "vnnlib";
  /** The path of a query, which may be gzipped. */
  readonly query?: string;
  readonly text?: string;
  /** If given, the name by which a 2.0 query must declare its network. */
  readonly network?: string;
}

export interface VnnlibResult extends BaseResult {
  readonly kind: "vnnlib";
  /** The verdict in the standard's words. */
  readonly answer: "unsat" | "sat" | "unknown" | "timed-out";
  /** Set where `unsat` only says that no input meets the query's bounds. */
  readonly isEmpty?: boolean;
  /** Before any branching, in the query's first box: for each condition on the outputs, a lower bound on how far it is from holding. */
  readonly bounds?: readonly number[];
  /** How many parts of the region were bounded. */
  readonly parts: number;
  readonly domain?: DomainName;
  /** Values in row-major order. The inputs are float32 numbers, unless the box holds none. */
  readonly witness?: Record<"input" | "output", Variable & { readonly values: readonly number[] }>;
}
