// The ways to bound a graph over a region, from the cheapest to the tightest.

import type { Task } from "../../kernels/task.js";
import type { Node } from "../graph/ir.js";
import { Approx } from "./approx.js";
import { propagateIntervals } from "./interval.js";
import type { Region } from "./region.js";
import { propagateZonotopes } from "./zonotope/index.js";
import { Zonotope } from "./zonotope/zonotope.js";

export type DomainName = "interval" | "zonotope";

/** A set that holds every value of a node on the region. */
export interface Enclosure {
  box(): Approx;
  /** A box around one row times `weight`, which may be far wider than the row. */
  read(row: number, weight: Approx): Approx;
}

export interface Method {
  readonly name: string;
  readonly domain: DomainName;
  readonly bound: (root: Node, region: Region) => Task<Enclosure>;
}

function* intervals(root: Node, region: Region): Task<Enclosure> {
  const box = yield* propagateIntervals(root, region);
  return { box: () => box, read: (row, weight) => Approx.einsum("id,df->if", box.rows([row]), weight) };
}

const zonotopes = (name: string, exact: boolean): Method => ({
  name,
  domain: "zonotope",
  bound: (root, region) => propagateZonotopes(root, Zonotope.input(region, exact)),
});

export const METHODS = {
  interval: { name: "interval", domain: "interval", bound: intervals },
  zonotope: zonotopes("zonotope", true),
  light: zonotopes("zonotope without generators", false),
} satisfies Record<string, Method>;

/** Generators cost time and memory for each position. From this many, trying without them first pays. */
const MANY_POSITIONS = 3;

/** The methods to try in turn, and one more for when any of them does not fit in memory. */
export function ladderFor(domain: DomainName | "auto", positions: number): { rungs: Method[]; fallback?: Method } {
  const { interval, zonotope, light } = METHODS;
  if (domain === "interval") return { rungs: [interval] };
  if (domain === "zonotope") return { rungs: [zonotope], fallback: light };
  return positions >= MANY_POSITIONS
    ? { rungs: [interval, light, zonotope] }
    : { rungs: [interval, zonotope], fallback: light };
}
