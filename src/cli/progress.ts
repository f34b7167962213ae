// One line of progress on a terminal.

import type { Progress } from "../index.js";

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
};

export class ProgressLine {
  /** What a radius search had found when it last reported. */
  radius: Progress["radius"];
  private probability: Progress["probability"];
  private readonly start = performance.now();
  private drawn = this.start;

  constructor(private readonly stream: NodeJS.WriteStream) {}

  update({ stage, fraction, eps, radius, probability, rows }: Progress): void {
    this.radius = radius ?? this.radius;
    this.probability = probability ?? this.probability;
    const now = performance.now();
    if (!this.stream.isTTY || now - this.drawn < REDRAW_MILLISECONDS) return;
    this.drawn = now;
    const parts = [
      `[${"#".repeat(Math.round((rows ? rows.done / rows.total : fraction) * BAR_WIDTH)).padEnd(BAR_WIDTH, ".")}]`,
      `${((now - this.start) / 1000).toFixed(0)} s`,
      rows ? `row ${rows.done + 1} of ${rows.total}:` : "",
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
