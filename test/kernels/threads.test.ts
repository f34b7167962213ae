// Launches that several threads share. A thread's code must be JavaScript, so this runs the built tree.

import { setTimeout } from "node:timers/promises";
import { expect, it, vi } from "vitest";
import { CpuDevice } from "../../dist/kernels/cpu/device.js";
import { einsum } from "../../dist/kernels/einsum.js";
import { compile } from "../../dist/kernels/plan.js";
import { Program } from "../../dist/kernels/program.js";
import { finish } from "../../dist/kernels/task.js";
import { Tensor } from "../../dist/kernels/tensor.js";
import { expectClose, noise } from "../support/run.js";

it.each([
  ["none", undefined],
  [undefined, undefined],
  [undefined, "charged"],
])("gives the results of one thread, whichever threads take the parts: BLAS %s, %s", async (blas, narrowing) => {
  const x = Tensor.input("x", [5, 130, 200]);
  const outputs = {
    gram: einsum("pij,pkj->pik", x.apply("tanh"), x.apply("tanh"), { mirrors: "ik", isCharged: true }),
    one: einsum("pij,pik->jk", x, x),
    rows: x.apply("erf").sum(2),
    columns: x.apply("square").add(1).apply("log").reduce("max", [0]),
  };
  const plan = finish(compile(outputs, narrowing));
  const [alone, shared] = [1, 3].map((threads) => new Program(plan, new CpuDevice(blas, threads)));
  const inputs = [1, 2].map((seed) => ({ x: noise(130_000, seed) }));
  const first = [await shared.run(inputs[0]), await shared.run(inputs[1])];
  for (const [name, values] of Object.entries(await alone.run(inputs[1])))
    expectClose(first[1][name], values, narrowing ? 1e-4 : 1e-11);

  while (!shared.device.crew.board) await shared.run(inputs[0]);
  const { board } = shared.device.crew;
  const help = board.help.bind(board);
  let leftToOthers = 0;
  vi.spyOn(board, "help").mockImplementation((run) => {
    const [parts, own] = [vi.mocked(board.post).mock.lastCall[2], vi.fn(run)];
    help(own);
    leftToOthers += parts - own.mock.calls.length;
  });
  vi.spyOn(board, "post");
  for (let turn = 0; leftToOthers < 50; turn++) {
    for (const [name, values] of Object.entries(await shared.run(inputs[turn % 2])))
      expect(Buffer.from(values.buffer).equals(Buffer.from(first[turn % 2][name].buffer)), name).toBe(true);
    await setTimeout(10);
  }
});

it("refuses a number of threads that is not one", () => {
  vi.stubEnv("ZONOCERT_THREADS", "many");
  expect(() => new CpuDevice()).toThrow(/ZONOCERT_THREADS is many/);
  vi.unstubAllEnvs();
});
