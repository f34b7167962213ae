// The threads that share large launches with the calling one.

import { Worker } from "node:worker_threads";
import koffi from "koffi";
import { Board } from "./board.js";
import type { Runner } from "./work.js";

export interface Briefing {
  readonly memory: SharedArrayBuffer;
  readonly blas: string | undefined;
}

/** A new thread compiles every loop again, on a core that V8 is using for the first one's. A shorter job only loses by that. */
const ALONE_MILLISECONDS = 800;

export class Crew {
  private board?: Board;
  private spent = 0;

  /** `size` counts the calling thread. */
  constructor(
    readonly size: number,
    private readonly blas: string | undefined,
  ) {}

  /** A thread that is still starting, or that cannot start, takes no part, so the others do its share. */
  private start(): Board {
    const board = new Board();
    const workerData: Briefing = { memory: board.memory, blas: this.blas };
    for (let i = 1; i < this.size; i++)
      new Worker(new URL("./thread.js", import.meta.url), { workerData, execArgv: [] }).on("error", () => {}).unref();
    return board;
  }

  /** The operands stay this thread's own, so that its garbage collector alone frees them. Others see them by address. */
  share(description: Buffer, parts: number, operands: readonly Float64Array[], run: Runner): void {
    if (this.spent > ALONE_MILLISECONDS) this.board ??= this.start();
    const { board } = this;
    if (board) {
      const table = operands.flatMap((values) => [koffi.address(values), BigInt(values.byteLength)]);
      board.post(description, table, parts);
      board.help((part) => run(part, operands));
      if (board.awaitEnd()) return;
    }
    // A part only writes its results, so it can be run again, here, where a failure is thrown.
    const start = performance.now();
    for (let part = 0; part < parts; part++) run(part, operands);
    this.spent += performance.now() - start;
  }
}
