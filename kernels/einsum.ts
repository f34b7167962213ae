// Einstein summation of one or two tensors, as a GEMM where that pays and as a loop otherwise.

import { planGemm } from "./gemm.js";
import { type Layout, range, rowMajor, sizeOf } from "./shape.js";
import { Tensor } from "./tensor.js";

/** Below this many multiplications a matrix, the call into BLAS costs more than the product. */
const SMALLEST_GEMM = 256;

export function parseSpec(spec: string): { inputs: string[]; output: string } {
  const [inputs, output] = spec.split("->");
  return { inputs: inputs.split(","), output };
}

/** Views `x` with its axes in the order of `to`. A repeated label takes a diagonal, and a new one has extent 1. */
export function arrange(x: Tensor, from: string, to: string): Tensor {
  if (from.length !== x.shape.length) throw new RangeError(`labels ${from} do not fit shape [${x.shape}]`);
  const shape = [...to].map((label) => x.shape[from.indexOf(label)] ?? 1);
  const strides = [...to].map((label) =>
    x.strides.reduce((sum, stride, i) => sum + (from[i] === label ? stride : 0), 0),
  );
  return x.view(shape, strides);
}

export function extentsOf(
  inputs: readonly string[],
  operands: readonly { shape: readonly number[] }[],
): Map<string, number> {
  const extents = new Map<string, number>();
  operands.forEach(({ shape }, i) => {
    [...inputs[i]].forEach((label, axis) => {
      const known = extents.get(label) ?? 1;
      if (known > 1 && shape[axis] > 1 && known !== shape[axis]) {
        throw new RangeError(`label ${label} of ${inputs} has extents ${known} and ${shape[axis]}`);
      }
      extents.set(label, Math.max(known, shape[axis]));
    });
  });
  return extents;
}

const where = (labels: string, test: (label: string) => boolean): string => [...new Set(labels)].filter(test).join("");

/** `einsum("ij,jk->ik", a, b)`. An axis of extent 1 broadcasts. */
export function einsum(spec: string, ...operands: Tensor[]): Tensor {
  const { inputs, output } = parseSpec(spec);
  const extents = extentsOf(inputs, operands);
  const shapeOf = (labels: string): number[] => [...labels].map((label) => extents.get(label) ?? 1);
  const summed = where(inputs.join(""), (label) => !output.includes(label) && extents.get(label) !== 1);
  const own = inputs.map((labels, i) => where(labels, (label) => operands[i].shape[labels.indexOf(label)] > 1));

  if (operands.length === 2 && summed && [...summed].every((label) => own.every((labels) => labels.includes(label)))) {
    const shared = where(output, (label) => own.every((labels) => labels.includes(label)));
    const [left, right] = own.map((labels) =>
      where(labels, (label) => output.includes(label) && !shared.includes(label)),
    );
    if (left + right && sizeOf(shapeOf(left + right + summed)) >= SMALLEST_GEMM) {
      const view = (i: number, labels: string): Tensor => arrange(operands[i], inputs[i], labels);
      const [a, b] = [shared + left + summed, shared + summed + right];
      const asked = where(output, (label) => extents.get(label) !== 1);
      // The cheapest arrangement that BLAS can address: no copy, then a copy of the smaller operand, and so on.
      const smallerFirst = sizeOf(shapeOf(a)) <= sizeOf(shapeOf(b)) ? [1, 2] : [2, 1];
      for (const copied of [0, ...smallerFirst, 3]) {
        const args = [a, b].map((labels, i) => (copied & (1 << i) ? view(i, labels).copy() : view(i, labels)));
        if (args.some((arg) => arg.source.operation.kind === "literal")) continue;
        for (const c of [asked, shared + left + right]) {
          const result: Layout = { shape: shapeOf(c), strides: rowMajor(shapeOf(c)), offset: 0 };
          if (!planGemm([a, b, c], [...args, result])) continue;
          return arrange(Tensor.from({ kind: "contract", labels: [a, b, c] }, args, result.shape), c, output);
        }
      }
    }
  }

  // The loop runs in the order in which its largest operand is stored.
  const largest = operands.length === 2 && sizeOf(operands[1].shape) > sizeOf(operands[0].shape) ? 1 : 0;
  const fits = [...output].every((label) => inputs[largest].includes(label));
  const all = summed && fits ? where(inputs[largest] + summed, () => true) : output + summed;
  const product = operands.map((x, i) => arrange(x, inputs[i], all)).reduce((a, b) => a.mul(b));
  return arrange(product.sum(...range(all.length).filter((axis) => summed.includes(all[axis]))), all, output);
}
