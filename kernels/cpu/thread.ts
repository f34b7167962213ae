// A thread of the crew. It lives as long as the process.

import { workerData } from "node:worker_threads";
import koffi from "koffi";
import { remembering } from "../cache.js";
import { sameMultiplier } from "./blas.js";
import { Board } from "./board.js";
import { type Briefing, IN_ARENA } from "./crew.js";
import { Kernels, type Runner } from "./work.js";

const { memory, blas, workspace } = workerData as Briefing;
const board = new Board(memory);
const kernels = new Kernels(workspace);
const multiplier = sameMultiplier(blas, workspace);
const runners = remembering<Runner>();
const views = remembering<Float64Array>();

function viewOf(address: bigint, length: number): Float64Array {
  if (address < IN_ARENA) return new Float64Array(koffi.view(address, length * Float64Array.BYTES_PER_ELEMENT));
  const start = Number(address - IN_ARENA);
  // Growing by nothing shows this thread what the main one has added.
  if (start + length * Float64Array.BYTES_PER_ELEMENT > workspace.memory.buffer.byteLength) workspace.memory.grow(0);
  return new Float64Array(workspace.memory.buffer, start, length);
}

let launch: { serial: number; run: Runner; operands: Float64Array[] } | undefined;
function runPart(part: number): void {
  if (launch?.serial !== board.serial) {
    const { description, table } = board.read();
    const operands = Array.from({ length: table.length / 2 }, (_, i) => {
      const [address, length] = table.subarray(2 * i);
      return views(`${address} ${length}`, () => viewOf(address, Number(length)));
    });
    const run = runners(description, () => kernels.runnerOf(JSON.parse(description), multiplier));
    launch = { serial: board.serial, run, operands };
  }
  launch.run(part, launch.operands);
}

for (;;) {
  board.awaitLaunch();
  board.help(runPart);
}
