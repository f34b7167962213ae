// The input's own symbols. A value's generators G stand for { Σₑ εₑGₑ }, where ε ranges over one unit ball a
// perturbed position. The balls are independent, which makes the set larger than one ball over all of ε.

import { arrange } from "../../../kernels/einsum.js";
import { range } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import type { Norm, Region } from "../region.js";
import { normAlong, roundUp } from "../rounding.js";
import { batchLabels, Ellipsoid, mergeFactors } from "./ellipsoid.js";
import { Pairs } from "./pairs.js";

/** Symbols in `groups` equal runs, each within an ℓ2 unit ball. Under ℓ∞, each symbol is a group. */
interface Run {
  readonly count: number;
  readonly groups: number;
  readonly norm: Norm;
}

export class Symbols {
  readonly count: number;
  private readonly groups: number;

  /** The input's come first. Any later ones are each in [−1, 1]. */
  private constructor(private readonly runs: readonly Run[]) {
    this.count = runs.reduce((sum, { count }) => sum + count, 0);
    this.groups = runs.reduce((sum, { groups }) => sum + groups, 0);
  }

  /** What lies in a slab is an image of one ball. */
  static of({ positions, norm, centre, slab }: Region): Symbols {
    const count = positions.length * centre.shape[1];
    if (slab) return new Symbols([{ count, norm: 2, groups: 1 }]);
    return new Symbols([{ count, norm, groups: norm === "inf" ? count : positions.length }]);
  }

  static boxes(count: number): Symbols {
    return new Symbols([{ count, groups: count, norm: "inf" }]);
  }

  withBoxes(count: number): Symbols {
    const balls = this.runs.filter(({ norm }) => norm !== "inf");
    return new Symbols([...balls, ...Symbols.boxes(this.count - (balls[0]?.count ?? 0) + count).runs]);
  }

  /** Each run's part of x, whose axis `axis` from the end is the symbols, with that axis cut into the run's groups. */
  private parts(x: Tensor, axis: number): { run: Run; grouped: Tensor }[] {
    const at = x.shape.length + axis;
    let end = 0;
    return this.runs.map((run) => {
      const [each, stride] = [run.count / run.groups, x.strides[at]];
      end += run.count;
      const shape = x.shape.toSpliced(at, 1, run.groups, each);
      return {
        run,
        grouped: x.view(
          shape,
          x.strides.toSpliced(at, 1, stride * each, stride),
          x.offset + (end - run.count) * stride,
        ),
      };
    });
  }

  /** An upper bound on ‖Σ εₑΔₑ‖₂, given one on the 2-norm of all of Δ. */
  reachOf(error: Tensor): Tensor {
    return roundUp(error.mul(Tensor.of(this.groups).apply("sqrt")));
  }

  /** The largest value of Σ εₑgₑ, for g [..., symbols]: the dual norms, added group by group. */
  support(g: Approx): Tensor {
    const lead = g.shape.slice(0, -1);
    const sum = this.parts(g.value, -1)
      .map(({ run, grouped }) =>
        (run.norm === 2 ? normAlong(grouped, [-1]) : grouped.abs().reduce("max", [-1])).sum(-2),
      )
      .reduce((a, b) => a.add(b))
      .reshape([...lead, 1]);
    const error = g.errorAlong([-1]);
    return roundUp(error ? sum.add(this.reachOf(error)) : sum, this.groups + 4).reshape(lead);
  }

  /** An ellipsoid around the set, for generators [..., symbols, width]. A joint one has one batch axis. */
  enclose(generators: Approx, isJoint = false): Ellipsoid {
    const b = batchLabels(generators);
    const lead = generators.shape.slice(0, -2);
    let weighted = generators;
    if (this.groups > 1) {
      const squares = this.parts(generators.value, -2).map(({ grouped }) => grouped.apply("square").sum(-1, -2));
      const sizes = squares.map((own) => arrange((isJoint ? own.sum(0) : own).apply("sqrt"), `${b}gyz`, `g${b}`));
      const factors = mergeFactors(Tensor.join(sizes), 0);
      let end = 0;
      const bySymbol = this.runs.map(({ count, groups }) => {
        const own = arrange(factors.rows(range(groups).map(() => end++)), `g${b}`, `gz${b}`);
        return own.expand([groups, count / groups, ...lead]).reshape([count, ...lead]);
      });
      weighted = generators.pool(-1, -2).mul(arrange(Tensor.join(bySymbol), `e${b}`, `${b}ez`));
    }
    if (!isJoint) return new Ellipsoid(Approx.einsum(`${b}EA,${b}EB->${b}AB`, weighted, generators, true));
    const pairs = Pairs.all(lead[0]);
    return new Ellipsoid(Approx.einsum("pEA,pEB->pAB", weighted.rows(pairs.left), generators.rows(pairs.right)), pairs);
  }
}
