// The threads that share large launches with the calling one.

import { Worker } from "node:worker_threads";
import koffi from "koffi";
import { type Arena, isInArena, type Workspace } from "./arena.js";
import { Board } from "./board.js";
import { type Runner, SCRATCH_BYTES } from "./work.js";

export interface Briefing {
  readonly memory: SharedArrayBuffer;
  readonly blas: string | undefined;
  readonly workspace: Workspace;
}

/** Added to an address in the arena, to tell it from one in the process. */
export const IN_ARENA = 1n << 63n;

/** A new thread compiles every loop again, on a core that V8 is using for the first one's. A shorter job only loses by that. */
const ALONE_MILLISECONDS = 200;

export class Crew {
  private board?: Board;
  private spent = 0;
  private readonly workspaces: Workspace[];

  /** `size` counts the calling thread. */
  constructor(
    readonly size: number,
    private readonly blas: string | undefined,
    arena: Arena,
  ) {
    this.workspaces = Array.from({ length: size - 1 }, () => arena.workspace(SCRATCH_BYTES));
  }

  /** A thread that is still starting, or that cannot start, takes no part, so the others do its share. */
  private start(): Board {
    const board = new Board();
    for (const workspace of this.workspaces) {
      const workerData: Briefing = { memory: board.memory, blas: this.blas, workspace };
      new Worker(new URL("./thread.js", import.meta.url), { workerData, execArgv: [] }).on("error", () => {}).unref();
    }
    return board;
  }

  /** The operands stay this thread's own, so that it alone frees them. Others see them by address. */
  share(description: Buffer, parts: number, operands: readonly Float64Array[], run: Runner): void {
    if (this.spent > ALONE_MILLISECONDS) this.board ??= this.start();
    const { board } = this;
    if (board) {
      const table = operands.flatMap((values) => [
        isInArena(values) ? IN_ARENA + BigInt(values.byteOffset) : koffi.address(values),
        BigInt(values.length),
      ]);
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
