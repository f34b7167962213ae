// What an ONNX operator is given, and what it declares.

import { InputError } from "../../errors.js";
import { type Attribute, type Graph, isGraph, type OnnxNode, type StoredTensor } from "../../onnx/model.js";
import type { Builder } from "../builder.js";
import { numbersOf, type Value } from "../value.js";

export interface Operator {
  /** Every attribute that it implements. Any other is an error. */
  readonly attributes?: readonly string[];
  /** An omitted optional input is `undefined`. */
  readonly lower: (call: Call, ...inputs: Value[]) => Value | Value[];
}

export type Operators = Readonly<Record<string, Operator>>;

export const IN_TRAINING = "it is in training mode; export the model after model.eval()";

export class Call {
  constructor(
    readonly builder: Builder,
    readonly node: OnnxNode,
    readonly opset: number,
    /** Lowers a subgraph, and returns its outputs. */
    readonly enter: (graph: Graph) => Value[],
  ) {}

  private read<T extends Attribute>(name: string, fits: (value: Attribute) => boolean, fallback?: T): T {
    const isGiven = this.node.attributes.has(name);
    const value = isGiven ? this.node.attributes.get(name) : fallback;
    if (!fits(value)) throw new InputError(`attribute "${name}" is ${isGiven ? "of the wrong kind" : "missing"}`);
    return value as T;
  }

  has(name: string): boolean {
    return this.node.attributes.has(name);
  }

  number(name: string, fallback?: number): number {
    return this.read(name, (value) => typeof value === "number" && !Number.isNaN(value), fallback);
  }

  text(name: string, fallback?: string): string {
    return this.read(name, (value) => typeof value === "string", fallback);
  }

  list(name: string, fallback?: number[]): number[] {
    return this.read(name, Array.isArray, fallback);
  }

  tensor(name: string, fallback?: StoredTensor): StoredTensor {
    return this.read(name, (value) => typeof value === "object" && "type" in value, fallback);
  }

  graph(name: string): Graph {
    return this.read(name, isGraph);
  }

  /** A list that older opsets give as an attribute, and newer ones as an input. */
  listOrInput(name: string, input: Value | undefined): number[] | undefined {
    return this.has(name) ? this.list(name) : input && numbersOf(input);
  }

  /** Refuses any value of the attribute but its default. */
  requireDefault(name: string, value: number): void {
    if (this.number(name, value) !== value) throw new InputError(`${name} = ${this.number(name)} is not supported`);
  }
}

export function axisOf(axis: number, rank: number): number {
  if (!(Number.isInteger(axis) && axis >= -rank && axis < rank))
    throw new InputError(`axis ${axis} is outside rank ${rank}`);
  return axis < 0 ? axis + rank : axis;
}
