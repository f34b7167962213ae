// What lowering computed on the host for one length of text, so that it can be computed again for others.

import type { OnnxNode } from "../onnx/model.js";
import { type Value, varies } from "./value.js";

export interface Step {
  readonly node: OnnxNode;
  readonly inputs: readonly (Value | undefined)[];
  readonly outputs: readonly Value[];
  /** Whether the host has its results. Otherwise they are only shapes. */
  readonly isHosted: boolean;
  /** Whether they depend on the embeddings. */
  readonly isActivation: boolean;
}

/** These read nothing but the shape or the type of their last input. */
const LOOKING = ["Shape", "Size", "CastLike"];

export class Trace {
  readonly steps: Step[] = [];
  readonly fed = new Map<string, Value>();
  /** Each value without its nodes, which would keep the whole unfused graph alive. */
  private readonly bare = new WeakMap<Value, Value>();

  private keep(value: Value, isHosted = true): Value {
    const { type, shape, host, hasUndefined } = value;
    if (!this.bare.has(value)) this.bare.set(value, { type, shape, hasUndefined, host: isHosted ? host : undefined });
    return this.bare.get(value) as Value;
  }

  feed(name: string, value: Value): void {
    this.fed.set(name, this.keep(value));
  }

  record(node: OnnxNode, given: readonly (Value | undefined)[], results: readonly Value[]): void {
    const inputs = given.map((value) => value && this.keep(value));
    const read = LOOKING.includes(node.op) ? inputs.slice(0, -1) : inputs;
    // An If's results are those of its branch, whose nodes are recorded too.
    const own = node.op === "If" ? [] : results;
    const isHosted = own.length > 0 && [...read, ...own].every((value) => !value || value.host);
    this.steps.push({
      node,
      inputs,
      outputs: own.map((value) => this.keep(value, isHosted)),
      isHosted,
      isActivation: own.some(varies),
    });
  }
}
