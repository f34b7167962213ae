// An ONNX model as plain data, with nothing of protobuf left in it.

import type { NdArray } from "ndarray";
import type { Values } from "../../kernels/tensor.js";

/** Integers and booleans are held as floats too. Integers past 2^53 occur only as "to the end" markers. */
export type Host = NdArray<Values>;

/** `int` is int32 or int64, and `narrow int` any other integer type. `float` is float32 or narrower. */
export type ElementType = "float" | "double" | "int" | "narrow int" | "bool";

export interface StoredTensor {
  readonly type: ElementType;
  readonly values: Host;
}

/** `undefined` stands for a kind that no supported operator takes. */
export type Attribute = number | string | number[] | StoredTensor | Graph | undefined;

export interface OnnxNode {
  /** How messages refer to it. */
  readonly label: string;
  /** Prefixed with its domain, outside the standard one. */
  readonly op: string;
  /** An omitted optional input is "". */
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly attributes: ReadonlyMap<string, Attribute>;
}

export interface Port {
  readonly name: string;
  readonly type: ElementType | undefined;
  /** A string names a dynamic axis. */
  readonly shape: readonly (number | string)[] | undefined;
}

/** A subgraph reads the tensors of the graphs around it by name. */
export interface Graph {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly weights: ReadonlyMap<string, StoredTensor>;
  readonly nodes: readonly OnnxNode[];
}

export interface OnnxModel extends Graph {
  readonly opset: number;
}

export const isGraph = (attribute: Attribute): attribute is Graph =>
  typeof attribute === "object" && "nodes" in attribute;

/** With those of its subgraphs. */
export const allNodes = ({ nodes }: Graph): OnnxNode[] =>
  nodes.flatMap((node) => [node, ...[...node.attributes.values()].filter(isGraph).flatMap(allNodes)]);

export const isFloat = (type: ElementType | undefined): boolean => type === "float" || type === "double";

export const isInteger = (type: ElementType | undefined): boolean => type === "int" || type === "narrow int";
