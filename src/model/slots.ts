// Which prefix's last token each slot of a pool holds.

import type { Prefix } from "../text/prefix.js";

/** Only a leaf is ever evicted, so a prefix that has a slot has one for each token before it too. */
export class Slots {
  private readonly slots = new Map<Prefix, number>();
  /** From the least recently used. */
  private readonly leaves = new Set<Prefix>();
  /** By slot: its parent's slot or −1, and how many slots follow it. */
  private readonly parents: Int32Array;
  private readonly children: Int32Array;
  /** What the last eviction made a leaf. It is no younger than its child was, so it goes next. */
  private bared?: Prefix;

  constructor(readonly capacity: number) {
    this.parents = new Int32Array(capacity);
    this.children = new Int32Array(capacity);
  }

  of(prefix: Prefix): number {
    return this.slots.get(prefix) ?? -1;
  }

  parentOf(slot: number): number {
    return this.parents[slot];
  }

  /** Frees a slot that none of `needed` has. */
  private evict(needed: ReadonlySet<Prefix>): number {
    let leaf = this.bared;
    if (!leaf || !this.leaves.has(leaf) || needed.has(leaf)) {
      for (leaf of this.leaves) if (!needed.has(leaf)) break;
    }
    const [prefix, slot] = [leaf as Prefix, this.of(leaf as Prefix)];
    this.slots.delete(prefix);
    this.leaves.delete(prefix);
    this.bared = this.parents[slot] >= 0 && --this.children[this.parents[slot]] === 0 ? prefix.parent : undefined;
    if (this.bared) this.leaves.add(this.bared);
    return slot;
  }

  /** Gives a slot to every token of these prefixes, which must all fit at once. Returns those that had none, parents first. */
  admit(prefixes: readonly Prefix[]): Prefix[] {
    const needed = new Set<Prefix>();
    for (let prefix of prefixes) {
      for (; prefix.parent && !needed.has(prefix); prefix = prefix.parent) {
        needed.add(prefix);
        if (this.leaves.delete(prefix)) this.leaves.add(prefix);
        if (this.slots.has(prefix)) break;
      }
    }
    const missing = [...needed].filter((prefix) => !this.slots.has(prefix)).sort((a, b) => a.depth - b.depth);
    for (const prefix of missing) {
      const slot = this.slots.size < this.capacity ? this.slots.size : this.evict(needed);
      const parent = this.of(prefix.parent as Prefix);
      this.slots.set(prefix, slot);
      this.parents[slot] = parent;
      if (parent >= 0) this.children[parent]++;
      this.leaves.delete(prefix.parent as Prefix);
      this.leaves.add(prefix);
    }
    return missing;
  }
}
