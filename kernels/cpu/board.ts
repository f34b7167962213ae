// The shared memory through which threads divide a launch.
//
// A thread reads the launch only while it holds a part of it, and the next one is not posted until all parts are done.

const [LEFT, BUSY, FAILED, SERIAL, OPERANDS, LENGTH, CELLS] = [0, 16, 32, 33, 34, 35, 48];
const [MOST_OPERANDS, MOST_BYTES] = [1024, 1 << 18];

/** Waking a thread takes longer than most waits last, so it looks this often first: for about 0.1 ms. */
const SPINS = 20_000;

export class Board {
  private readonly cells: Int32Array;
  /** Each operand's address, and its length. */
  private readonly table: BigUint64Array;
  private readonly text: Buffer;

  constructor(readonly memory = new SharedArrayBuffer(4 * CELLS + 16 * MOST_OPERANDS + MOST_BYTES)) {
    this.cells = new Int32Array(memory, 0, CELLS);
    this.table = new BigUint64Array(memory, 4 * CELLS, 2 * MOST_OPERANDS);
    this.text = Buffer.from(memory, 4 * CELLS + 16 * MOST_OPERANDS);
  }

  static fits(description: Buffer, operands: number): boolean {
    return description.length <= MOST_BYTES && operands <= MOST_OPERANDS;
  }

  post(description: Buffer, table: readonly bigint[], parts: number): void {
    const { cells } = this;
    this.text.set(description);
    this.table.set(table);
    [cells[OPERANDS], cells[LENGTH], cells[FAILED]] = [table.length, description.length, 0];
    cells[SERIAL]++;
    Atomics.store(cells, BUSY, parts);
    Atomics.store(cells, LEFT, parts);
    Atomics.notify(cells, LEFT, parts - 1);
  }

  /** It differs from one launch to the next. */
  get serial(): number {
    return this.cells[SERIAL];
  }

  read(): { description: string; table: BigUint64Array } {
    const { cells, text, table } = this;
    return { description: text.toString("latin1", 0, cells[LENGTH]), table: table.subarray(0, cells[OPERANDS]) };
  }

  /** Runs parts until none is left to take. A failure is noted for the thread that posted. */
  help(run: (part: number) => void): void {
    const { cells } = this;
    for (let left = Atomics.load(cells, LEFT); left > 0; left = Atomics.load(cells, LEFT)) {
      if (Atomics.compareExchange(cells, LEFT, left, left - 1) !== left) continue;
      try {
        run(left - 1);
      } catch {
        Atomics.store(cells, FAILED, 1);
      }
      if (Atomics.sub(cells, BUSY, 1) === 1) Atomics.notify(cells, BUSY);
    }
  }

  private until(cell: number, isZero: boolean): void {
    for (let spins = 0; ; spins++) {
      const value = Atomics.load(this.cells, cell);
      if ((value === 0) === isZero) return;
      if (spins > SPINS) Atomics.wait(this.cells, cell, value);
    }
  }

  awaitLaunch(): void {
    this.until(LEFT, false);
  }

  /** Returns whether every part ran to its end. */
  awaitEnd(): boolean {
    this.until(BUSY, true);
    return Atomics.load(this.cells, FAILED) === 0;
  }
}
