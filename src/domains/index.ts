// The ways to bound a graph over a region, from the cheapest to the tightest.

import type { Task } from "../../kernels/task.js";
import { type Node, nodesOf } from "../graph/ir.js";
import { Approx } from "./approx.js";
import { propagateIntervals } from "./interval.js";
import { type Region, SLAB_EDGES } from "./region.js";
import type { Settings } from "./zonotope/context.js";
import { type Cost, costOf, freshSymbols, NO_COST } from "./zonotope/cost.js";
import { Symbols } from "./zonotope/generators.js";
import { type Options, propagateZonotopes } from "./zonotope/index.js";
import { type Affine, affineOf, Ledger } from "./zonotope/ledger.js";

export type { Contract } from "./zonotope/attention/contract.js";

export type { Cost };

export type DomainName = "interval" | "zonotope" | "joint" | "backward";

/** A set that holds every value of a node on the region. */
export interface Enclosure {
  box(): Approx;
  /** A box around one row times `weight`, which may be far wider than the row. */
  read(row: number, weight: Approx): Approx;
  /** For the backward domain: each layer of ReLUs, and last the node itself, in terms of the symbols. */
  readonly tape?: readonly Affine[];
}

export interface Method {
  readonly name: string;
  readonly domain: DomainName;
  /** Whether it is run once for each slab of the region. Its cost is that of them all. */
  readonly isCut?: boolean;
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

const PLAIN = { isExact: true, isJoint: false, degree: 1 } as const;

/** The forward half: a zonotope in which ReLUs and attention weights get symbols of their own. */
const BACKWARD: Method = {
  name: "backward",
  domain: "backward",
  cost(root, symbols) {
    const [fresh, cost] = [freshSymbols(root), costOf(root, symbols + freshSymbols(root) / 2, PLAIN)];
    return { ...cost, values: cost.values + fresh * (symbols + fresh / 2) };
  },
  *bound(root, region, options) {
    const ledger = new Ledger(Symbols.of(region));
    const set = yield* propagateZonotopes(root, region, { ...PLAIN, ...options, ledger });
    const last = affineOf(Approx.of(set.centre), ledger.complete(set.deviation));
    return { box: () => set.box(), read: (row, weight) => set.read(row, weight), tape: [...ledger.kinks, last] };
  },
};

/** Whether its activations are all ReLUs or maxima, so that branching on them can decide it. */
export function isPiecewise(root: Node): boolean {
  const bends = nodesOf(root).filter(({ varies, op }) => varies && (op === "activation" || op === "max"));
  return (
    bends.length > 0 && bends.every((node) => node.op !== "activation" || (node.curve === "relu" && !node.args.gate))
  );
}

export const METHODS = {
  interval: { name: "interval", domain: "interval", cost: () => NO_COST, bound: intervals },
  zonotope: zonotopes("zonotope", PLAIN),
  products: zonotopes("zonotope with products", { isExact: true, isJoint: false, degree: 3 }),
  light: zonotopes("zonotope without generators", { isExact: false, isJoint: false, degree: 1 }),
  joint: zonotopes("joint", { isExact: true, isJoint: true, degree: 3 }),
  backward: BACKWARD,
} satisfies Record<string, Method>;

const IN_SLABS: Method = {
  ...METHODS.joint,
  name: "joint in slabs",
  isCut: true,
  cost(root, symbols) {
    const cost = METHODS.joint.cost(root, symbols);
    return { ...cost, work: cost.work * SLAB_EDGES.length };
  },
};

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
export function ladderFor(domain: DomainName | "auto", root: Node, positions: number, mayCut = false): Rung[] {
  const { interval, zonotope, products, light, joint, backward } = METHODS;
  const plain = [{ method: zonotope }, { method: light, insteadOf: zonotope }];
  if (domain === "backward")
    return [
      { method: backward },
      { method: zonotope, insteadOf: backward },
      plain[1],
      { method: interval, insteadOf: light },
    ];
  if (domain !== "auto") return domain === "zonotope" ? plain : [{ method: METHODS[domain] }];
  const extras = [isPiecewise(root) ? backward : products, joint, ...(mayCut ? [IN_SLABS] : [])].map((method) => ({
    method,
    isExtra: true,
  }));
  return [{ method: interval }, ...(positions >= MANY_POSITIONS ? [{ method: light }, plain[0]] : plain), ...extras];
}
