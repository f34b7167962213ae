// Groups elementwise operations and reductions into loops, and orders the groups.

import { type Shape, sameShape } from "./shape.js";
import { isPausePoint, type Task } from "./task.js";
import type { Source, Tensor } from "./tensor.js";

/** Keeps a generated function small enough for V8's optimiser, and its arguments within a CUDA launch's 4 KiB. */
const LARGEST_LOOP = 300;

/** The sources that one kernel computes: one contraction or join, or any number of maps and reductions over one shape. */
export interface Group {
  /** The iteration space, without axes of extent 1. */
  readonly shape: Shape;
  /** Which axes of `shape` its reductions sum over, as a bit mask; 0 if it has none. */
  reduced: number;
  members: Source[];
  /** The members that something outside the group reads. */
  readonly stored: Set<Source>;
  /** Its distance from the outputs. A group reads only from deeper ones, so joining at one depth makes no cycle. */
  readonly depth: number;
}

export const squeeze = (shape: Shape): Shape => (shape.includes(1) ? shape.filter((extent) => extent !== 1) : shape);

export const isLeaf = (source: Source): boolean => source.args.length === 0;

function iterationOf({ operation, args, shape }: Source): { shape: Shape; reduced: number } {
  if (operation.kind !== "reduce")
    return { shape: squeeze(operation.kind === "scatter" ? args[1].shape : shape), reduced: 0 };
  const full = args[0].shape;
  const reduced = operation.axes.reduce((mask, axis) => mask | (1 << squeeze(full.slice(0, axis)).length), 0);
  return { shape: squeeze(full), reduced };
}

/** Whether `user` needs only the element of its argument that the same iteration of one loop would compute. */
function readsInStep(user: Source, position: number): boolean {
  const { kind } = user.operation;
  const arg = user.args[position];
  if (kind === "contract" || kind === "join" || ((kind === "gather" || kind === "scatter") && position === 0))
    return false;
  const producer = arg.source.operation.kind;
  return (
    (producer === "map" || producer === "gather") &&
    arg.isWhole &&
    (arg.shape === arg.source.shape || sameShape(squeeze(arg.shape), squeeze(arg.source.shape)))
  );
}

/** The groups that compute `outputs` from their `sources`, in an order in which they can run. */
export function* fuse(outputs: readonly Tensor[], sources: readonly Source[]): Task<Group[]> {
  const groupOf = new Map<Source, Group>();
  const group = (source: Source): Group => groupOf.get(source) as Group;
  const uses = new Map<Source, { user: Source; inStep: boolean }[]>();
  const results = new Set(outputs.map((output) => output.source));

  const absorb = (host: Group, other: Group): void => {
    for (const member of other.members) groupOf.set(member, host);
    for (const member of other.stored) host.stored.add(member);
    host.members.push(...other.members);
    host.reduced |= other.reduced;
  };

  // Each source joins the first group that reads it if it can, so nothing is computed earlier than it must be.
  for (const source of sources.toReversed()) {
    if (isPausePoint(source.id)) yield;
    if (isLeaf(source)) continue;
    const readers = uses.get(source) ?? [];
    let [depth, isInStep] = [0, false];
    let hosts: Group[] = [];
    for (const { user, inStep } of readers) {
      const host = group(user);
      if (host.depth > depth) {
        depth = host.depth;
        hosts = [host];
        isInStep = inStep;
      } else if (host.depth === depth) {
        if (!hosts.includes(host)) hosts.push(host);
        isInStep &&= inStep;
      }
    }
    const joins =
      isInStep &&
      (hosts.length === 1 || new Set(hosts.map(({ reduced }) => reduced).filter(Boolean)).size <= 1) &&
      hosts.reduce((size, host) => size + host.members.length, 0) < LARGEST_LOOP;
    const home: Group = joins ? hosts[0] : { ...iterationOf(source), members: [], stored: new Set(), depth: depth + 1 };
    for (let i = 1; joins && i < hosts.length; i++) absorb(home, hosts[i]);
    home.members.push(source);
    groupOf.set(source, home);
    if (results.has(source) || readers.some(({ user }) => group(user) !== home)) home.stored.add(source);

    source.args.forEach((arg, position) => {
      if (isLeaf(arg.source)) return;
      const use = { user: source, inStep: readsInStep(source, position) };
      const known = uses.get(arg.source);
      if (known) known.push(use);
      else uses.set(arg.source, [use]);
    });
  }
  return inRunningOrder(groupOf);
}

/** Follows the order in which the expression was written, which keeps few buffers alive at once. */
function inRunningOrder(groupOf: ReadonlyMap<Source, Group>): Group[] {
  const groups = [...new Set(groupOf.values())];
  for (const { members } of groups) members.sort((a, b) => a.id - b.id);
  const lastId = ({ members }: Group): number => members[members.length - 1].id;
  const order = new Set<Group>();
  const visit = (group: Group): void => {
    if (order.has(group)) return;
    for (const { args } of group.members) {
      for (const { source } of args) {
        const producer = groupOf.get(source);
        if (producer && producer !== group) visit(producer);
      }
    }
    order.add(group);
  };
  for (const group of groups.sort((a, b) => lastId(a) - lastId(b))) visit(group);
  return [...order];
}
