// Common-subexpression elimination.

import { sameShape } from "./shape.js";
import { isPausePoint, type Task } from "./task.js";
import { type Operation, type Source, sourcesOf, Tensor, type Values } from "./tensor.js";

/** Data up to this length is compared by content. */
const SHORT_DATA = 4096;

function readAlike(a: Tensor, b: Tensor): boolean {
  if (a.source !== b.source || a.offset !== b.offset || !sameShape(a.shape, b.shape)) return false;
  return a.shape.every((extent, axis) => extent === 1 || a.strides[axis] === b.strides[axis]);
}

/** A source, with what tells its operation from others, and the last one before it that has the same hash. */
interface Entry {
  readonly source: Source;
  readonly operation: number;
  readonly next?: Entry;
}

/** The same outputs with no source computed twice, and their sources in order. */
export function* deduplicate(outputs: readonly Tensor[]): Task<{ results: Tensor[]; sources: Source[] }> {
  const arrays = new Map<Values, number>();
  const describe = (operation: Operation): string | number => {
    switch (operation.kind) {
      case "data": {
        const { values } = operation;
        if (!arrays.has(values)) arrays.set(values, arrays.size);
        const isPattern =
          values.length > 0 && values.length <= SHORT_DATA && values.every((value: number) => Number.isInteger(value));
        return isPattern ? `[${values}]` : `#${arrays.get(values)}`;
      }
      case "input":
        return `$${operation.name}`;
      case "literal":
        return operation.value;
      case "map":
        return operation.op;
      case "gather":
      case "scatter":
      case "join":
        return operation.kind;
      case "reduce":
        return `${operation.op}:${operation.axes}`;
      case "contract":
        return `@${operation.labels}:${operation.mirrors}`;
    }
  };

  const [operations, known] = [new Map<string | number, number>(), new Map<number, Entry>()];
  const [canonical, sources] = [new Map<Source, Source>(), [] as Source[]];
  const redirect = (x: Tensor): Tensor => {
    const source = canonical.get(x.source);
    return source ? new Tensor(source, x.shape, x.strides, x.offset) : x;
  };
  for (const source of sourcesOf(outputs)) {
    if (isPausePoint(source.id)) yield;
    const [args, description] = [source.args.map(redirect), describe(source.operation)];
    if (!operations.has(description)) operations.set(description, operations.size);
    const operation = 2 * (operations.get(description) as number) + Number(source.isNarrow === true);
    // Keys that are text would take most of a compilation's time. 30 bits keep the number off the heap.
    let hash = operation;
    for (const arg of args) hash = (Math.imul(hash, 0x9e3779b1) + arg.source.id + 31 * arg.offset) | 0;
    hash &= 2 ** 30 - 1;
    const isTwin = ({ source: other, operation: own }: Entry): boolean =>
      own === operation && other.args.length === args.length && args.every((arg, i) => readAlike(arg, other.args[i]));
    let entry = known.get(hash);
    while (entry && !isTwin(entry)) entry = entry.next;
    if (!entry) {
      const first = args.every((arg, i) => arg === source.args[i]) ? source : { ...source, args };
      entry = { source: first, operation, next: known.get(hash) };
      known.set(hash, entry);
      sources.push(first);
    }
    if (entry.source !== source) canonical.set(source, entry.source);
  }
  return { results: outputs.map(redirect), sources };
}
