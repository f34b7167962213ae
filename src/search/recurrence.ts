// Runs a plan again and again on values that stay on the device from one run to the next.
//
// Nothing orders a read and a write of one state within a plan. So the plan itself only reads its states, and copies that
// follow its last launch write them.

import type { Block, Constant } from "../../kernels/device.js";
import { type Buffer, compile, type Plan, type Step } from "../../kernels/plan.js";
import { finish } from "../../kernels/task.js";
import { Tensor, type Values } from "../../kernels/tensor.js";
import type { Job } from "./job.js";

type Outputs = Record<string, Float64Array>;

export interface Running {
  /** One run, with the inputs that change. Gives the outputs that do not stay. */
  step(inputs: Record<string, Values>): Promise<Outputs>;
  /** What the next run would read as this input. */
  read(name: string): Float64Array;
}

/** The launch that fills buffer `to` with `value`, whose one input, if it has any, is in buffer `from`. */
function filling(value: Tensor, to: number, from = to): Step {
  const [step] = finish(compile({ value })).steps;
  return { ...step, buffers: step.buffers.map((own) => (step.writes.includes(own) ? to : from)), writes: [to] };
}

/** Its states are its own, so it serves one caller at a time. */
export class Recurrence {
  private readonly plan: Plan;
  private readonly states = new Map<string, Constant>();
  private readonly clearing: Plan;

  /**
   * Every input but those that are `changing` stays on the device. An output with the name of an input is its next value.
   * Those that are `zeroed` start at 0.
   */
  constructor(
    private readonly job: Job,
    plan: Plan,
    changing: readonly string[],
    zeroed: readonly string[],
  ) {
    const buffers: Buffer[] = [...plan.buffers];
    const [inputs, outputs, steps] = [new Map(plan.inputs), new Map(plan.outputs), [...plan.steps]];
    for (const [name, buffer] of plan.inputs) {
      if (changing.includes(name)) continue;
      const state = { size: buffers[buffer].size, values: new Float64Array() };
      const next = outputs.get(name);
      buffers[buffer] = state;
      this.states.set(name, state);
      if (next) steps.push(filling(Tensor.input(name, [state.size]), buffer, next.buffer));
      inputs.delete(name);
      outputs.delete(name);
    }
    this.plan = { ...plan, buffers, inputs, outputs, steps };
    const cleared = zeroed.map((name) => this.states.get(name) as Constant);
    this.clearing = {
      ...plan,
      buffers: cleared,
      inputs: new Map(),
      outputs: new Map(),
      steps: cleared.map(({ size }, i) => filling(Tensor.of(0).expand([size]), i)),
    };
  }

  /** `start` gives the first value of each input that stays and is not zeroed. */
  async from<T>(start: Record<string, Values>, work: (running: Running) => Promise<T>): Promise<T> {
    const { job, plan, states, clearing } = this;
    const { device } = job.options;
    const blocks = new Map<string, Block>();
    try {
      // Another call may free the idle program between two runs, so the states are held here.
      job.makeRoom(plan);
      for (const [name, state] of states) blocks.set(name, device.constant(state));
      for (const [name, state] of states) {
        if (clearing.buffers.includes(state)) continue;
        if (start[name]?.length !== state.size) throw new RangeError(`input ${name} must have ${state.size} values`);
        device.upload(blocks.get(name) as Block, start[name]);
      }
      await job.run(clearing, {});
      return await work({
        step: (inputs) => job.run(plan, inputs),
        read: (name) => device.download(blocks.get(name) as Block, (states.get(name) as Constant).size),
      });
    } finally {
      for (const block of blocks.values()) device.disposeData(block);
    }
  }
}
