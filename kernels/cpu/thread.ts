// A thread of the crew. It lives as long as the process.

import { workerData } from "node:worker_threads";
import koffi from "koffi";
import { chooseMultiplier } from "./blas.js";
import { Board } from "./board.js";
import type { Briefing } from "./crew.js";
import { type Runner, runnerOf } from "./work.js";

const MOST_REMEMBERED = 8192;

function remembering<T>(make: (key: string) => T): (key: string) => T {
  const known = new Map<string, T>();
  return (key) => {
    if (known.size >= MOST_REMEMBERED) known.clear();
    if (!known.has(key)) known.set(key, make(key));
    return known.get(key) as T;
  };
}

const { memory, blas } = workerData as Briefing;
const [board, multiplier] = [new Board(memory), chooseMultiplier(blas)];
const runnerFor = remembering((description) => runnerOf(JSON.parse(description), multiplier));
const viewOf = remembering((place) => {
  const [address, bytes] = place.split(",");
  return new Float64Array(koffi.view(BigInt(address), Number(bytes)));
});

let launch: { serial: number; run: Runner; operands: Float64Array[] } | undefined;
function runPart(part: number): void {
  if (launch?.serial !== board.serial) {
    const { description, table } = board.read();
    const operands = Array.from({ length: table.length / 2 }, (_, i) => viewOf(`${table[2 * i]},${table[2 * i + 1]}`));
    launch = { serial: board.serial, run: runnerFor(description), operands };
  }
  launch.run(part, launch.operands);
}

for (;;) {
  board.awaitLaunch();
  board.help(runPart);
}
