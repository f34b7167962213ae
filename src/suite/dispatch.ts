// Gives instances to workers in order, and several at once to one worker where their launches can be stacked.
//
// Instances that share a process share its time, its memory and its fate. So an outcome that any of those held back is
// dropped, and the instance runs again alone. Only then can it be blamed for a crash.

import type { Outcome, Task } from "./pool.js";
import type { Worker } from "./worker.js";

/**
 * A query has plans of its own, and a data set, edits and generation fill their own batches. They would gain nothing, and
 * their seconds would grow.
 */
export const canShare = ({ entry: { property } }: Task): boolean =>
  (property.kind === "robustness" || property.kind === "bounds") && !("data" in property);

interface Turn {
  readonly task: Task;
  readonly isAlone: boolean;
  readonly resolve: (outcome: Outcome) => void;
  readonly reject: (error: unknown) => void;
  /** The most instances that its worker has held during it. */
  stacked: number;
}

type Runner = Pick<Worker, "run">;

export class Dispatcher {
  private readonly waiting: Turn[] = [];
  private readonly held: Map<Runner, Set<Turn>>;

  /** A worker holds up to `stack` instances. `sharedMemory` limits each of those that may have company. */
  constructor(
    workers: readonly Runner[],
    private readonly stack: number,
    private readonly sharedMemory?: number,
  ) {
    this.held = new Map(workers.map((worker) => [worker, new Set()]));
  }

  run(task: Task): Promise<Outcome> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ task, isAlone: this.stack === 1 || !canShare(task), resolve, reject, stacked: 1 });
      this.admit();
    });
  }

  /** No instance passes another, so one that needs a whole worker gets it. */
  private admit(): void {
    for (let turn = this.waiting[0]; turn; turn = this.waiting[0]) {
      const { isAlone, task } = turn;
      const suits = (other: Turn): boolean =>
        !isAlone && !other.isAlone && other.task.hashes.model === task.hashes.model;
      const [emptiest] = [...this.held]
        .filter(([, turns]) => turns.size < this.stack && [...turns].every(suits))
        .sort(([, a], [, b]) => a.size - b.size);
      if (!emptiest) return;
      this.waiting.shift();
      this.take(turn, ...emptiest).catch(turn.reject);
    }
  }

  private async take(turn: Turn, worker: Runner, turns: Set<Turn>): Promise<void> {
    turns.add(turn);
    for (const own of turns) own.stacked = Math.max(own.stacked, turns.size);
    const limit = turn.isAlone ? undefined : this.sharedMemory;
    try {
      const { outcome, isHeldBack } = await worker.run(turn.task, limit);
      const { stacked } = turn;
      if (isHeldBack && (stacked > 1 || limit !== undefined))
        this.waiting.unshift({ ...turn, isAlone: true, stacked: 1 });
      else turn.resolve(stacked > 1 ? { ...outcome, stacked } : outcome);
    } finally {
      turns.delete(turn);
      this.admit();
    }
  }
}
