// One line of progress on a terminal.

import type { Progress } from "../index.js";
import { describeCounts } from "../suite/counts.js";

const BAR_WIDTH = 20;
const REDRAW_MILLISECONDS = 100;
const CLEAR_LINE = "\r\u001b[K";

const STAGES = {
  download: "downloading",
  prepare: "compiling",
  bound: "bounding",
  attack: "attacking",
  branch: "branching",
  enumerate: "enumerating",
  expand: "expanding",
  sample: "sampling",
  suite: "",
};

export class ProgressLine {
  /** What a radius search had found when it last reported. */
  radius: Progress["radius"];
  private probability: Progress["probability"];
  private readonly start = performance.now();
  private drawn = this.start;
  /** A suite's first report, after which the rest are its own work. */
  private first?: { readonly time: number; readonly fraction: number };

  constructor(private readonly stream: NodeJS.WriteStream) {}

  update({ stage, fraction, eps, radius, probability, rows, counts }: Progress): void {
    this.radius = radius ?? this.radius;
    this.probability = probability ?? this.probability;
    const now = performance.now();
    if (counts) this.first ??= { time: now, fraction };
    if (!this.stream.isTTY || now - this.drawn < REDRAW_MILLISECONDS) return;
    this.drawn = now;
    const { first } = this;
    const left = first ? ((now - first.time) / 1000) * ((1 - fraction) / (fraction - first.fraction)) : Number.NaN;
    const parts = [
      `[${"#".repeat(Math.round((rows ? rows.done / rows.total : fraction) * BAR_WIDTH)).padEnd(BAR_WIDTH, ".")}]`,
      `${((now - this.start) / 1000).toFixed(0)} s`,
      rows ? `${counts ? rows.done : `row ${rows.done + 1}`} of ${rows.total}:` : "",
      counts ? describeCounts(counts) : "",
      Number.isFinite(left)
        ? `(about ${left < 120 ? `${left.toFixed(0)} s` : `${(left / 60).toFixed(0)} min`} left)`
        : "",
      eps === undefined ? STAGES[stage] : `${STAGES[stage]} at ${eps}`,
      this.radius?.certified ? `(proved ${this.radius.certified})` : "",
      this.probability ? `(${this.probability.lower.toPrecision(3)} to ${this.probability.upper.toPrecision(3)})` : "",
    ];
    this.stream.write(
      CLEAR_LINE +
        parts
          .filter(Boolean)
          .join(" ")
          .slice(0, (this.stream.columns || 80) - 1),
    );
  }

  clear(): void {
    if (this.drawn !== this.start) this.stream.write(CLEAR_LINE);
  }
}
