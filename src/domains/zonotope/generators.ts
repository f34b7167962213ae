// The input's own symbols. A value's generators G stand for { Σₑ εₑGₑ }, where ε ranges over one unit ball a
// perturbed position. The balls are independent, which makes the set larger than one ball over all of ε.

import { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import type { Norm, Region } from "../region.js";
import { normAlong, roundUp } from "../rounding.js";
import { batchLabels, Ellipsoid, mergeFactors } from "./ellipsoid.js";
import { Pairs } from "./pairs.js";

export class Symbols {
  readonly count: number;
  private readonly norm: Norm;
  /** The symbols fall into this many groups, each within an ℓ2 unit ball. Under ℓ∞, each symbol is a group. */
  private readonly groups: number;

  constructor({ positions, norm, centre }: Region) {
    this.norm = norm;
    this.count = positions.length * centre.shape[1];
    this.groups = norm === "inf" ? this.count : positions.length;
  }

  /** An upper bound on ‖Σ εₑΔₑ‖₂, given one on the 2-norm of all of Δ. */
  reachOf(error: Tensor): Tensor {
    return roundUp(error.mul(Tensor.of(this.groups).apply("sqrt")));
  }

  /** The largest value of Σ εₑgₑ, for g [..., symbols]: the dual norms, added position by position. */
  support(g: Approx): Tensor {
    const lead = g.shape.slice(0, -1);
    const grouped = g.value.reshape([...lead, this.groups, this.count / this.groups]);
    const duals = this.norm === 2 ? normAlong(grouped, [-1]) : grouped.abs().reduce("max", [-1]);
    const error = g.errorAlong([-1]);
    const sum = duals.sum(-2).reshape([...lead, 1]);
    return roundUp(error ? sum.add(this.reachOf(error)) : sum, this.groups + 4).reshape(lead);
  }

  /** An ellipsoid around the set, for generators [..., symbols, width]. A joint one has one batch axis. */
  enclose(generators: Approx, isJoint = false): Ellipsoid {
    const b = batchLabels(generators);
    const [lead, [width]] = [generators.shape.slice(0, -2), generators.shape.slice(-1)];
    let weighted = generators;
    if (this.groups > 1) {
      const each = this.count / this.groups;
      const squares = generators.value
        .reshape([...lead, this.groups, each, width])
        .apply("square")
        .sum(-1, -2);
      const factors = mergeFactors((isJoint ? squares.sum(0) : squares).apply("sqrt"), -3);
      const bySymbol = factors.expand([...lead, this.groups, each, 1]).reshape([...lead, this.count, 1]);
      weighted = generators.pool(-1, -2).mul(bySymbol);
    }
    if (!isJoint) return new Ellipsoid(Approx.einsum(`${b}EA,${b}EB->${b}AB`, weighted, generators));
    const pairs = Pairs.all(lead[0]);
    return new Ellipsoid(Approx.einsum("pEA,pEB->pAB", weighted.rows(pairs.left), generators.rows(pairs.right)), pairs);
  }
}
