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

/** For each domain, its methods in order of preference. A later one is used when an earlier does not fit in memory. */
export const METHODS: Readonly<Record<DomainName, readonly Method[]>> = {
  interval: [{ name: "interval", domain: "interval", bound: propagateIntervals }],
  zonotope: [zonotopes("zonotope", true), zonotopes("zonotope without generators", false)],
};
