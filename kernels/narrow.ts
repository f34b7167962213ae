// Moves some products of an expression to float32. All else stays float64, which a product's speed does not depend on.

import { isPausePoint, type Task } from "./task.js";
import { type Source, sourcesOf, Tensor } from "./tensor.js";

/**
 * `charged` takes the products whose author has allowed for it. `weights` takes
 * every product with a constant, for work that proves nothing.
 */
export type Narrowing = "charged" | "weights";

const isWeight = ({ operation }: Source): boolean => operation.kind === "data" && operation.values.length > 0;

export function* narrow(outputs: readonly Tensor[], which: Narrowing): Task<Tensor[]> {
  const [made, narrowed] = [new Map<Source, Source>(), new Map<Source, Source>()];
  const within = (source: Source, { shape, strides, offset }: Tensor): Tensor =>
    new Tensor(source, shape, strides, offset);
  const redirect = (x: Tensor): Tensor => within(made.get(x.source) ?? x.source, x);
  const stored = ({ source }: Tensor): Source => ({ ...source, isNarrow: true });
  const operand = (x: Tensor): Tensor => {
    const { source } = x;
    const known =
      narrowed.get(source) ??
      stored(isWeight(source) ? Tensor.from(source.operation, [], source.shape) : new Tensor(source).copy());
    narrowed.set(source, known);
    return within(known, x);
  };
  const argsOf = ({ args, ifNarrowed }: Source): readonly Tensor[] =>
    ifNarrowed && which === "charged" ? [ifNarrowed] : args;
  for (const source of sourcesOf(outputs, argsOf)) {
    if (isPausePoint(source.id)) yield;
    const [{ operation, shape }, args] = [source, argsOf(source).map(redirect)];
    if (
      operation.kind === "contract" &&
      (which === "charged" ? operation.isCharged : args.some((arg) => isWeight(arg.source)))
    ) {
      const product = stored(Tensor.from(operation, args.map(operand), shape));
      const widened = new Tensor(product).copy().source;
      made.set(source, widened);
      narrowed.set(widened, product);
    } else if (args.length > 0) made.set(source, Tensor.from(operation, args, shape).source);
  }
  return outputs.map(redirect);
}
