// The one traversal. Plain evaluation and each domain are a table of rules for it.

import type { Task } from "../../kernels/task.js";
import { type Node, nodesOf, type Op, operandsOf } from "./ir.js";

export interface Scope<V> {
  /** The value of an operand. */
  get(node: Node): V;
  /** Replaces an operand's value, for this use and all later ones, by another that stands for the same thing. */
  set(node: Node, value: V): void;
  /** The values that this step or a later one will read. */
  live(): Iterable<V>;
}

/** A missing operation does not compile. */
export type Rules<V> = { readonly [O in Op]: (node: Node<O>, scope: Scope<V>) => V };

/** Deeper operands come first, so a shallow one, such as a skip connection, is not made until it is needed. */
function schedule(root: Node, follows: (node: Node) => boolean): Node[] {
  const depths = new Map<Node, number>();
  const depthOf = (node: Node): number => depths.get(node) as number;
  for (const node of nodesOf(root)) depths.set(node, 1 + Math.max(0, ...operandsOf(node).map(depthOf)));
  const order = new Set<Node>();
  for (const stack = [root]; stack.length > 0; ) {
    const node = stack[stack.length - 1];
    const [deepest] = operandsOf(node)
      .filter((operand) => follows(operand) && !order.has(operand))
      .sort((a, b) => depthOf(b) - depthOf(a));
    if (deepest) stack.push(deepest);
    else order.add(stack.pop() as Node);
  }
  return [...order];
}

export interface WalkOptions<V> {
  /** Which operands these rules evaluate. They get the others by their own means. */
  follows?: (node: Node) => boolean;
  /** Sees each result, and returns the value to go on with. */
  after?: (node: Node, value: V) => V;
}

export function* walk<V>(root: Node, rules: Rules<V>, { follows = () => true, after }: WalkOptions<V> = {}): Task<V> {
  const order = schedule(root, follows);
  const lastUse = new Map<Node, Node>();
  for (const node of order) for (const operand of operandsOf(node)) lastUse.set(operand, node);
  const values = new Map<Node, V>();
  const scope: Scope<V> = {
    get: (node) => values.get(node) as V,
    set: (node, value) => values.set(node, value),
    live: () => values.values(),
  };
  for (const node of order) {
    const value = (rules[node.op] as (node: Node, scope: Scope<V>) => V)(node, scope);
    values.set(node, after ? after(node, value) : value);
    for (const operand of operandsOf(node)) if (lastUse.get(operand) === node) values.delete(operand);
    yield;
  }
  return scope.get(root);
}
