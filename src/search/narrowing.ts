// Narrows the neurons' ranges to where a counterexample can still be.
//
// A part's pass says that its objective is at least k + c·x, so a counterexample has k + c·x ≤ 0. There, a neuron that
// is at least a + w·x is also at least a + w·x + λ·(k + c·x), for any λ ≥ 0. When the bound is nearly a proof, that leaves
// a small corner of the region, on which most neurons have one sign.

import { range, sizeOf } from "../../kernels/shape.js";
import type { Task } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { type Form, overRegion, tighten } from "../domains/backward/pass.js";
import { gamma, TINY } from "../domains/rounding.js";
import { freshKey, type Problem } from "./branching.js";

/** Each neuron's lower bound, and then each one's negated upper bound. */
export type Ranges = Float64Array;

/** k + c·x. */
export interface Cut {
  readonly constant: number;
  readonly coefficients: Float64Array;
}

/** With more neurons times symbols than this, narrowing a part costs more than it saves. */
const MOST_VALUES = 2 ** 15;

/** The values of λ that are tried, as shares of ‖w‖ over the bound's shortfall. None above 2 can help. */
const MULTIPLIERS = [0.7, 0.35, 0.17];

export class Narrower {
  private readonly key = freshKey();

  /** `forms` has a row for each entry of the ranges, if narrowing pays. */
  private constructor(
    private readonly problem: Problem,
    readonly whole: Ranges,
    private readonly forms?: Record<keyof Form, Float64Array>,
  ) {}

  /** The ranges on the whole region are those of a backward pass, where they are tighter than the zonotope's. */
  static async of(problem: Problem): Promise<Narrower> {
    const { skeleton, balls, job, needsLeast } = problem;
    const neurons = skeleton.layers.reduce((sum, { size }) => sum + size, 0);
    if (neurons === 0) return new Narrower(problem, new Float64Array());
    const pays = !needsLeast && neurons * skeleton.symbols.length <= MOST_VALUES;
    const plan = await job.plan(freshKey(), function* (): Task<Record<string, Tensor>> {
      const { choices, passes } = tighten(skeleton, (pass) => overRegion(pass, skeleton, balls));
      yield;
      const joined = (parts: Tensor[]): Tensor => Tensor.join(parts.map((part) => part.reshape([sizeOf(part.shape)])));
      const sides = [0, 1].flatMap((side) => passes.map((own) => own[side]));
      return {
        whole: joined([...choices.map(({ lower }) => lower), ...choices.map(({ upper }) => upper.neg())]),
        ...(pays && {
          constant: joined(sides.map(({ constant }) => constant)),
          coefficients: joined(sides.map(({ coefficients }) => coefficients)),
        }),
      };
    });
    const { whole, constant, coefficients } = await job.run(plan, {}, { isLast: true });
    return new Narrower(problem, whole, pays ? { constant, coefficients } : undefined);
  }

  private trace(forms: Record<keyof Form, Float64Array>, size: number): Record<string, Tensor> {
    const { skeleton, balls } = this.problem;
    const [rows, symbols] = [this.whole.length, skeleton.symbols.length];
    const own = {
      constant: Tensor.data(forms.constant, [1, rows, 1]),
      coefficients: Tensor.data(forms.coefficients, [1, rows, symbols]),
    };
    const cut = {
      constant: Tensor.input("constant", [size, 1, 1]),
      coefficients: Tensor.input("coefficients", [size, 1, symbols]),
    };
    const magnitude = ({ constant, coefficients }: Form): Tensor => coefficients.abs().sum(-1).add(constant.abs());
    const unit = own.coefficients
      .abs()
      .sum(-1)
      .div(overRegion(cut, skeleton, balls).abs().add(Math.sqrt(TINY)));
    const bounds = MULTIPLIERS.map((share) => {
      const multiplier = unit.mul(share);
      const rounding = magnitude(own)
        .add(multiplier.mul(magnitude(cut)))
        .mul(4 * gamma(symbols + 8));
      const constant = own.constant.add(multiplier.mul(cut.constant)).sub(rounding).sub(Math.sqrt(TINY));
      const coefficients = own.coefficients.add(multiplier.mul(cut.coefficients));
      return overRegion({ constant, coefficients }, skeleton, balls);
    });
    return { ranges: bounds.reduce((a, b) => a.max(b)) };
  }

  /** Each part's ranges, narrowed by its cut. `size` is the batch. */
  async narrow(ranges: readonly Ranges[], cuts: readonly Cut[], size: number): Promise<readonly Ranges[]> {
    const { forms, problem, whole } = this;
    if (!forms || cuts.length === 0) return ranges;
    const [symbols, trace] = [problem.skeleton.symbols.length, this.trace.bind(this)];
    const plan = await problem.job.plan(`${this.key} ${size}`, function* () {
      yield;
      return trace(forms, size);
    });
    const coefficients = new Float64Array(size * symbols);
    for (const [i, cut] of cuts.entries()) coefficients.set(cut.coefficients, i * symbols);
    const constant = Float64Array.from(range(size), (i) => cuts[i]?.constant ?? 0);
    const results = await problem.job.run(plan, { constant, coefficients });
    return ranges.map((own, i) =>
      own.map((end, j) => {
        const other = results.ranges[i * whole.length + j];
        return other > end && Number.isFinite(other) ? other : end;
      }),
    );
  }
}
