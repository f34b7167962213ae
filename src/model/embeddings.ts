// How a plan gets its word embeddings. A GPU keeps the table and is sent the ids. On the CPU that would only copy the table.

import { BYTES_PER_VALUE } from "../../kernels/device.js";
import { type Shape, sizeOf } from "../../kernels/shape.js";
import { Tensor } from "../../kernels/tensor.js";
import { constantTensor } from "../graph/evaluate.js";
import type { Job } from "../search/job.js";
import { embed, expectInVocabulary, type Network } from "./network.js";

/** The share of the memory limit that a table may take. */
const TABLE_SHARE = 1 / 8;

export interface Embeddings {
  /** For the key of a plan that uses them. */
  readonly key: string;
  /** Of ids of this shape, with one axis more. */
  tensor(shape: Shape): Tensor;
  /** The plan's input `x`. */
  input(ids: ArrayLike<number>): Float64Array;
}

export const hostEmbeddings = (network: Network): Embeddings => ({
  key: "embeddings",
  tensor: (shape) => Tensor.input("x", [...shape, network.input.width]),
  input: (ids) => embed(network, ids),
});

export function embeddingsFor(network: Network, { options: { device, maxMemory } }: Job): Embeddings {
  const { table } = network;
  if (!table || device.processor === "cpu" || sizeOf(table.shape) * BYTES_PER_VALUE > TABLE_SHARE * maxMemory)
    return hostEmbeddings(network);
  return {
    key: "ids",
    tensor: (shape) => constantTensor({ values: table }).rowsAt(Tensor.input("x", shape)),
    input: (ids) => Float64Array.from(ids, (id) => expectInVocabulary(network, id)),
  };
}
