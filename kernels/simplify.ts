// Common-subexpression elimination.

import { isPausePoint, type Task } from "./task.js";
import { type Operation, type Source, sourcesOf, Tensor, type Values } from "./tensor.js";

/** Data up to this length is compared by content. */
const SHORT_DATA = 4096;

/** The same outputs with no source computed twice, and their sources in order. */
export function* deduplicate(outputs: readonly Tensor[]): Task<{ results: Tensor[]; sources: Source[] }> {
  const arrays = new Map<Values, number>();
  const describe = (operation: Operation): string => {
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
        return `=${operation.value}`;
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

  const known = new Map<string, Source>();
  const canonical = new Map<Source, Source>();
  const redirect = (x: Tensor): Tensor => {
    const source = canonical.get(x.source) ?? x.source;
    return source === x.source ? x : new Tensor(source, x.shape, x.strides, x.offset);
  };
  for (const source of sourcesOf(outputs)) {
    if (isPausePoint(source.id)) yield;
    const args = source.args.map(redirect);
    let key = describe(source.operation) + (source.isNarrow ? "~" : "");
    for (const arg of args) {
      key += `|${arg.source.id}+${arg.offset}`;
      for (let axis = 0; axis < arg.shape.length; axis++) {
        key += arg.shape[axis] === 1 ? "," : `,${arg.shape[axis]}*${arg.strides[axis]}`;
      }
    }
    let first = known.get(key);
    if (!first) {
      first = args.every((arg, i) => arg === source.args[i]) ? source : { ...source, args };
      known.set(key, first);
    }
    if (first !== source) canonical.set(source, first);
  }
  return { results: outputs.map(redirect), sources: [...known.values()] };
}
