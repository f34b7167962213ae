// Einstein summation of one or two tensors, as a GEMM where that pays and as a loop otherwise.

import { planGemm } from "./gemm.js";
import { type Layout, range, rowMajor, sizeOf } from "./shape.js";
import { type Licence, Tensor } from "./tensor.js";

/** Rough costs, in the time that a loop takes for one element: a call into BLAS, and a product inside one. */
const [CALL_COST, PRODUCT_COST] = [1500, 0.05];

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

/** The operands and the result's order for the cheapest GEMM, counting copies, if it beats a loop. */
function cheapestGemm(
  operands: readonly Tensor[],
  labels: readonly string[],
  orders: readonly string[],
  shapeOf: (labels: string) => number[],
  licence?: Licence,
): Tensor | undefined {
  const products = sizeOf(shapeOf(where(labels.join(""), () => true)));
  const packed = (own: string): Layout => ({ shape: shapeOf(own), strides: rowMajor(shapeOf(own)), offset: 0 });
  let [best, least]: [(() => Tensor) | undefined, number] = [undefined, products];
  for (const copies of [
    [false, false],
    [true, false],
    [false, true],
    [true, true],
  ]) {
    for (const order of orders) {
      const copied = operands.reduce((sum, { shape }, i) => sum + (copies[i] ? sizeOf(shape) : 0), 0);
      // A result in another order than the one asked for is read with strides later.
      const fixed = copied + (order === orders[0] ? 0 : sizeOf(shapeOf(order))) + products * PRODUCT_COST;
      if (fixed + CALL_COST >= least) continue;
      const all = [labels[0], labels[1], order] as const;
      const gemm = planGemm(all, [...operands.map((x, i) => (copies[i] ? packed(labels[i]) : x)), packed(order)]);
      const cost = gemm ? fixed + CALL_COST * sizeOf(gemm.batch.map(({ extent }) => extent)) : least;
      if (cost >= least) continue;
      least = cost;
      best = () => {
        const args = operands.map((x, i) => (copies[i] ? x.copy() : x));
        return arrange(
          Tensor.from({ kind: "contract", labels: all, ...licence }, args, shapeOf(order)),
          order,
          orders[0],
        );
      };
    }
  }
  return best?.();
}

/** `einsum("ij,jk->ik", a, b)`. An axis of extent 1 broadcasts. */
export function einsum(spec: string, first: Tensor, second?: Tensor, licence?: Licence): Tensor {
  const operands = second ? [first, second] : [first];
  const { inputs, output } = parseSpec(spec);
  const extents = extentsOf(inputs, operands);
  const shapeOf = (labels: string): number[] => [...labels].map((label) => extents.get(label) ?? 1);
  const summed = where(inputs.join(""), (label) => !output.includes(label) && extents.get(label) !== 1);
  const own = inputs.map((labels, i) => where(labels, (label) => operands[i].shape[labels.indexOf(label)] > 1));
  const isInBoth = (label: string): boolean => own.every((labels) => labels.includes(label));

  if (operands.length === 2 && summed && [...summed].every(isInBoth)) {
    const shared = where(output, isInBoth);
    const [left, right] = own.map((labels) => where(labels, (label) => output.includes(label) && !isInBoth(label)));
    const labels = [shared + left + summed, shared + summed + right];
    const asked = where(output, (label) => extents.get(label) !== 1);
    const views = operands.map((x, i) => arrange(x, inputs[i], labels[i]));
    const product = left + right && cheapestGemm(views, labels, [asked, shared + left + right], shapeOf, licence);
    if (product) return arrange(product, asked, output);
  }

  // The loop runs in the order in which its largest operand is stored.
  const largest = operands.length === 2 && sizeOf(operands[1].shape) > sizeOf(operands[0].shape) ? 1 : 0;
  const fits = [...output].every((label) => inputs[largest].includes(label));
  const all = summed && fits ? where(inputs[largest] + summed, () => true) : output + summed;
  const product = operands.map((x, i) => arrange(x, inputs[i], all)).reduce((a, b) => a.mul(b));
  return arrange(product.sum(...range(all.length).filter((axis) => summed.includes(all[axis]))), all, output);
}
