// The ways to bound a graph over a region, from the cheapest to the tightest.

import type { Task } from "../../kernels/task.js";
import type { Node } from "../graph/ir.js";
import type { Approx } from "./approx.js";
import { propagateIntervals } from "./interval.js";
import type { Region } from "./region.js";
import { propagateZonotopes } from "./zonotope/index.js";
import { Zonotope } from "./zonotope/zonotope.js";

export type DomainName = "interval" | "zonotope";

export interface Method {
  readonly name: string;
  readonly domain: DomainName;
  /** A box around every value that `root` takes on the region. */
  readonly bound: (root: Node, region: Region) => Task<Approx>;
}

const zonotopes = (name: string, exact: boolean): Method => ({
  name,
  domain: "zonotope",
  *bound(root, region) {
    return (yield* propagateZonotopes(root, Zonotope.input(region, exact))).box();
  },
});

export const METHODS = {
  interval: { name: "interval", domain: "interval", bound: propagateIntervals },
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
