// Rules for moves and products, which mix rows or multiply two sets.

import { arrange, einsum } from "../../../kernels/einsum.js";
import { range } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { positionsTaken, take } from "../../graph/evaluate.js";
import { type Node, rowsTaken } from "../../graph/ir.js";
import { Approx } from "../approx.js";
import { INTERVALS } from "../interval.js";
import { Ellipsoid, mixFactors } from "./ellipsoid.js";
import { RowMap } from "./map.js";
import { Deviation, Zonotope } from "./zonotope.js";

/**
 * The elements of one output row fall into groups by the row that they come from. A group lies in the matching
 * submatrix of that row's ellipsoid, and the groups are summed as independent sets.
 */
function takeRemainder(node: Node<"take">, remainder: Ellipsoid): Ellipsoid {
  const { index, rows, width } = node;
  const from = node.args.x.width;
  const table = (entry: (at: number) => number): Tensor => Tensor.data(Float64Array.from(index, entry), [rows, width]);
  const { positions, present } = positionsTaken(node);
  const [origin, column] = [table((at) => Math.floor(at / from)), table((at) => Math.max(at, 0) % from)];
  const pair = (a: Tensor, b: Tensor): [Tensor, Tensor] => [arrange(a, "ia", "iaz"), arrange(b, "ib", "izb")];

  const [originA, originB] = pair(origin, origin);
  const together = originA.sub(originB).abs().step().neg().add(1);
  const [start, offset] = pair(positions.mul(from), column);
  const entries = remainder.matrix
    .gather(start.add(offset))
    .mul(present ? together.mul(pair(present, present)[0]) : together);
  // Equal shares keep the factor the same on both sides of the diagonal.
  const groups = range(rows).map(
    (row) =>
      new Set(
        index
          .subarray(row * width, (row + 1) * width)
          .filter((at) => at >= 0)
          .map((at) => Math.floor(at / from)),
      ).size,
  );
  return new Ellipsoid(entries.mul(Tensor.data(Float64Array.from(groups), [rows, 1, 1])));
}

export function takeRule(node: Node<"take">, { centre, deviation }: Zonotope): Zonotope {
  const moved = Approx.of(take(node, centre, { lift: Tensor.of }));
  const rows = rowsTaken(node);
  if (rows) return Zonotope.of(moved, deviation.rows(rows));
  const linear = deviation.mapGenerators(({ value }) => {
    const { positions, present } = positionsTaken(node);
    const count = value.shape[1];
    const index = arrange(positions.mul(count), "ia", "iza").add(
      Tensor.data(Float64Array.from(range(count)), [count, 1]),
    );
    const gathered = arrange(value, "iea", "iae").gather(index);
    return Approx.of(present ? gathered.mul(arrange(present, "ia", "iza")) : gathered);
  });
  return Zonotope.of(moved, Deviation.fresh(takeRemainder(node, deviation.remainder())).plus(linear));
}

/** (a + α)(b + β) = ab + αb + aβ + αβ. */
export function productRule(a: Zonotope, b: Zonotope): Zonotope {
  const [centreA, centreB] = [Approx.of(a.centre), Approx.of(b.centre)];
  const second = a.deviation.enclosure().times(b.deviation.enclosure());
  const first = a.deviation.through(RowMap.diagonal(centreB)).plus(b.deviation.through(RowMap.diagonal(centreA)));
  return Zonotope.of(centreA.mul(centreB), first.plus(Deviation.fresh(second)));
}

/** Contains Σⱼ tᵢⱼxⱼ, for |t| ≤ reach [batch, i, j] and xⱼ in `sets`, whose matrices are [batch, j, k, k]. */
export function mixSets(reach: Tensor, sets: Approx): Approx {
  const sizes = einsum("pjaa->pj", sets.value).abs().apply("sqrt");
  return Approx.einsum("pij,pjAB->piAB", mixFactors(reach, arrange(sizes, "pj", "pzj"), -1), sets);
}

/** (a + α)(b + β) = ab + αb + aβ + αβ, where αb acts on each row of α, and the other two add up rows of β. */
export function matmulRule(
  { args, batch, rows, width }: Node<"matmul">,
  a: Zonotope | Approx,
  b: Zonotope | Approx,
): Zonotope {
  const [count, depth] = [rows / batch, args.a.width];
  const centreOf = (x: Zonotope | Approx): Approx => (x instanceof Zonotope ? Approx.of(x.centre) : x);
  const [left, right] = [centreOf(a).reshape([batch, count, depth]), centreOf(b).reshape([batch, depth, width])];
  let deviation = new Deviation([rows, width]);
  if (a instanceof Zonotope) {
    const matrices = right.rows(range(rows).map((row) => Math.floor(row / count)));
    deviation = deviation.plus(a.deviation.through(RowMap.dense(matrices), width));
  }
  if (b instanceof Zonotope) {
    const mixed = (reach: Tensor, { matrix }: Ellipsoid): Deviation => {
      const sets = mixSets(reach.reshape(left.shape), matrix.splitRows(batch));
      return Deviation.fresh(new Ellipsoid(sets.mergeRows()));
    };
    const linear = b.deviation.mapGenerators((vectors) => {
      return Approx.einsum("pij,pjED->piED", left, vectors.splitRows(batch)).mergeRows();
    });
    deviation = deviation.plus(linear).plus(mixed(left.magnitude(), b.deviation.remainder()));
    if (a instanceof Zonotope) deviation = deviation.plus(mixed(a.deviation.extents(), b.deviation.enclosure()));
  }
  return Zonotope.of(INTERVALS.einsum("pij,pjf->pif", left, right).reshape([rows, width]), deviation);
}
