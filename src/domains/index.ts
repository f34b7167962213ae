// The ways to bound a graph over a region, from the cheapest to the tightest.

import type { Task } from "../../kernels/task.js";
import type { Node } from "../graph/ir.js";
import { Approx } from "./approx.js";
import { propagateIntervals } from "./interval.js";
import type { Region } from "./region.js";
import type { Settings } from "./zonotope/context.js";
import { type Cost, costOf, NO_COST } from "./zonotope/cost.js";
import { type Options, propagateZonotopes } from "./zonotope/index.js";

export type { Contract } from "./zonotope/attention/contract.js";

export type { Cost };

export type DomainName = "interval" | "zonotope" | "joint";

/** A set that holds every value of a node on the region. */
export interface Enclosure {
  box(): Approx;
  /** A box around one row times `weight`, which may be far wider than the row. */
  read(row: number, weight: Approx): Approx;
}

export interface Method {
  readonly name: string;
  readonly domain: DomainName;
  /** `symbols` is how many values of the input move. */
  readonly cost: (root: Node, symbols: number) => Cost;
  readonly bound: (root: Node, region: Region, options: Pick<Options, "room" | "onContract">) => Task<Enclosure>;
}

function* intervals(root: Node, region: Region): Task<Enclosure> {
  const box = yield* propagateIntervals(root, region);
  return { box: () => box, read: (row, weight) => Approx.einsum("id,df->if", box.rows([row]), weight) };
}

const zonotopes = (name: string, settings: Omit<Settings, "room">): Method => ({
  name,
  domain: settings.isJoint ? "joint" : "zonotope",
  cost: (root, symbols) => costOf(root, symbols, settings),
  bound: (root, region, options) => propagateZonotopes(root, region, { ...settings, ...options }),
});

export const METHODS = {
  interval: { name: "interval", domain: "interval", cost: () => NO_COST, bound: intervals },
  zonotope: zonotopes("zonotope", { isExact: true, isJoint: false, degree: 1 }),
  products: zonotopes("zonotope with products", { isExact: true, isJoint: false, degree: 2 }),
  light: zonotopes("zonotope without generators", { isExact: false, isJoint: false, degree: 1 }),
  joint: zonotopes("joint", { isExact: true, isJoint: true, degree: 3 }),
} satisfies Record<string, Method>;

/** Generators cost time and memory for each position. From this many, trying without them first pays. */
export const MANY_POSITIONS = 3;

export interface Rung {
  readonly method: Method;
  /** It runs only if this one does not fit. */
  readonly insteadOf?: Method;
  /** It runs only where there is time and memory to spare. */
  readonly isExtra?: boolean;
}

/** `positions` is how many tokens' worth of the input moves. */
export function ladderFor(domain: DomainName | "auto", positions: number): Rung[] {
  const { interval, zonotope, products, light, joint } = METHODS;
  const plain = [{ method: zonotope }, { method: light, insteadOf: zonotope }];
  if (domain !== "auto") return domain === "zonotope" ? plain : [{ method: METHODS[domain] }];
  const extras = [products, joint].map((method) => ({ method, isExtra: true }));
  return [{ method: interval }, ...(positions >= MANY_POSITIONS ? [{ method: light }, plain[0]] : plain), ...extras];
}
