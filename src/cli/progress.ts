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

  update({ stage, fraction, eps, radius, probability }: Progress): void {
    this.radius = radius ?? this.radius;
    this.probability = probability ?? this.probability;
    const now = performance.now();
    if (!this.stream.isTTY || now - this.drawn < REDRAW_MILLISECONDS) return;
    this.drawn = now;
    const parts = [
      `[${"#".repeat(Math.round(fraction * BAR_WIDTH)).padEnd(BAR_WIDTH, ".")}]`,
      `${((now - this.start) / 1000).toFixed(0)} s`,
      eps === undefined ? STAGES[stage] : `${STAGES[stage]} at ${eps}`,
      this.radius?.certified ? `(proved ${this.radius.certified})` : "",
      this.probability ? `(${this.probability.lower.toPrecision(3)} to ${this.probability.upper.toPrecision(3)})` : "",
    ];
    this.stream.write(CLEAR_LINE + parts.join(" ").slice(0, (this.stream.columns || 80) - 1));
  }

  clear(): void {
    if (this.drawn !== this.start) this.stream.write(CLEAR_LINE);
  }
}
