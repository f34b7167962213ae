// A map that forgets the entry least recently used.

import { settledOrAborted } from "./batcher.js";

export class Recent<K, V> {
  private readonly entries = new Map<K, V>();
  private readonly making = new Map<K, Promise<V>>();

  constructor(private readonly limit: number) {}

  /** It waits for a caller that is making the same entry, until `signal`. If that one fails, it makes its own. */
  async obtain(key: K, make: () => Promise<V>, signal?: AbortSignal): Promise<V> {
    const { entries, making } = this;
    while (making.has(key)) await settledOrAborted(making.get(key) as Promise<V>, signal);
    const known = entries.get(key);
    if (known !== undefined) return this.get(key, () => known);
    const made = make()
      .then((value) => this.get(key, () => value))
      .finally(() => making.delete(key));
    making.set(key, made);
    return made;
  }

  get(key: K, make: () => V): V {
    const value = this.entries.get(key) ?? make();
    this.entries.delete(key);
    this.entries.set(key, value);
    if (this.entries.size > this.limit) this.entries.delete(this.entries.keys().next().value as K);
    return value;
  }
}
