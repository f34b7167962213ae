// Runs a small plan once for several calls that ask for it at the same time. On a GPU its time is that of its launches.

import type { Device } from "../../kernels/device.js";
import { OutOfMemoryError } from "../../kernels/errors.js";
import { workOf } from "../../kernels/launch.js";
import type { Plan } from "../../kernels/plan.js";
import { SEGMENT_SECONDS } from "../../kernels/program.js";
import { range } from "../../kernels/shape.js";
import { isStackable, stack } from "../../kernels/stack.js";
import type { Values } from "../../kernels/tensor.js";
import { Batcher, settledOrAborted } from "./batcher.js";

/** By then the launches are a small share of the time. */
export const MOST_COPIES = 16;

type Outputs = Record<string, Float64Array>;

export interface Request {
  readonly inputs: Record<string, Values>;
  readonly signal: AbortSignal;
  /** Runs a plan as its own call would, but until this signal. */
  readonly run: (plan: Plan, inputs: Record<string, Values>, signal: AbortSignal) => Promise<Outputs>;
}

/** The calls that want one plan on one device. */
export class Company {
  /** The cost of one run, in GEMM operations. */
  readonly work: number;
  private most: number;
  private readonly stacks = new Map<number, Plan>();
  private readonly enqueue = new Batcher().queue((requests: Request[]) => this.serve(requests));

  constructor(
    private readonly plan: Plan,
    private readonly device: Device,
  ) {
    this.work = plan.steps.reduce((sum, step) => sum + workOf(step), 0);
    this.most = isStackable(plan) ? Math.min(MOST_COPIES, (device.flops * SEGMENT_SECONDS) / this.work) : 1;
  }

  /** Gives nothing if the call is to run it alone. */
  async join(request: Request): Promise<Outputs | undefined> {
    if (this.most < 2) return undefined;
    const answer = this.enqueue(request);
    await settledOrAborted(answer, request.signal);
    return answer;
  }

  /** A power of two, so that a plan has few stacks. On a GPU, spare copies cost less than another program. */
  private copiesFor(count: number): number {
    const most = 2 ** Math.floor(Math.log2(this.most));
    if (this.device.processor === "cpu") return Math.min(most, 2 ** Math.floor(Math.log2(count)));
    const known = [...this.stacks.keys()].filter((copies) => copies >= count && copies <= most);
    return known.length > 0 ? Math.min(...known) : Math.min(most, 2 ** Math.ceil(Math.log2(count)));
  }

  private async serve(requests: Request[]): Promise<(Outputs | undefined)[]> {
    const answers: (Outputs | undefined)[] = [];
    while (Math.min(requests.length, this.most) >= 2) {
      const copies = this.copiesFor(requests.length);
      const some = requests.splice(0, copies);
      // One call's abort or memory limit is not the others'. Alone, each meets only its own failure.
      const alone = (error: unknown): undefined[] => {
        if (error instanceof OutOfMemoryError) this.most = copies / 2;
        return some.map(() => undefined);
      };
      answers.push(...(await this.runStacked(some, copies).catch(alone)));
    }
    return [...answers, ...requests.map(() => undefined)];
  }

  private async runStacked(requests: readonly Request[], copies: number): Promise<Outputs[]> {
    const { plan, stacks } = this;
    if (!stacks.has(copies)) stacks.set(copies, stack(plan, copies));
    const inputs = [...plan.inputs].map(([name, buffer]) => {
      const { size } = plan.buffers[buffer];
      const all = new Float64Array(copies * size);
      for (let i = 0; i < copies; i++) {
        const request = requests[i % requests.length];
        if (request.inputs[name].length !== size) throw new RangeError(`input ${name} must have ${size} values`);
        all.set(request.inputs[name], i * size);
      }
      return [name, all];
    });
    const signal = AbortSignal.any(requests.map((request) => request.signal));
    const outputs = await requests[0].run(stacks.get(copies) as Plan, Object.fromEntries(inputs), signal);
    return range(requests.length).map((i) =>
      Object.fromEntries(
        [...plan.outputs].map(([name, { size }]) => [name, outputs[name].slice(i * size, (i + 1) * size)]),
      ),
    );
  }
}
