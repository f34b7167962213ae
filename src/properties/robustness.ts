// Decides robustness: bounds prove it, and an attack with a replayed witness refutes it.

import { OutOfMemoryError } from "../../kernels/device.js";
import { workOf } from "../../kernels/plan.js";
import { range } from "../../kernels/shape.js";
import { type DomainName, METHODS } from "../domains/index.js";
import { valuesOf } from "../graph/host.js";
import { labelIndex, leadOf, scoresOf } from "../model/classifier.js";
import { labelsOf, type Model } from "../model/model.js";
import { attack, type Effort, type Probe } from "../search/attack.js";
import { distanceTo, lengthOf, pointAt, rowOf } from "../search/balls.js";
import type { Job, Progress } from "../search/job.js";
import { bracket } from "../search/radius.js";
import { Instance } from "./instance.js";
import { subjectOf } from "./subject.js";
import type { Reason, RobustnessProperty, RobustnessResult, Witness } from "./types.js";

const QUICK: Effort = { steps: 4, restarts: 1 };
const SEARCHING: Effort = { steps: 20, restarts: 1 };
const THOROUGH: Effort = { steps: 30, restarts: 3 };

/** A bound that takes more segments than this is worth a quick attack first. */
const SLOW_BOUND_SEGMENTS = 50;

/** A witness must win by this share of the logits' size, so that a float32 runtime agrees with it. */
const CLEAR_LOSS = 1e-4;

/** A nominal lead below this share of the logits' size is within rounding of a tie. */
const TIE = 1e-9;

/** A radius search starts at this share of an embedding's length, and gives up this many times above or below. */
const [FIRST_RADIUS, SEARCH_RANGE] = [0.02, 1e12];

type Mutable<T> = { -readonly [K in keyof T]: T[K] };
export type Findings = Mutable<Omit<RobustnessResult, "backend" | "device" | "seconds">>;

const leadIn = (scores: ArrayLike<number>, label: number): number =>
  scores[label] - Math.max(...Array.from(scores).filter((_, other) => other !== label));

const ranked = (scores: ArrayLike<number>): number[] => range(scores.length).sort((a, b) => scores[b] - scores[a]);

/** One run. It writes each finding as soon as it holds, so `findings` is a true result whenever the run is stopped. */
class Decision {
  /** The offset in unit balls of the best witness, from which a smaller attack starts. */
  private lastOffset?: Float64Array;
  /** Set when a tighter method was passed over for want of memory. */
  private shortage?: OutOfMemoryError;

  constructor(
    private readonly instance: Instance,
    private readonly job: Job,
    private readonly ladder: readonly DomainName[],
    private readonly findings: Findings,
    private readonly names: Readonly<Record<number, string>>,
    private readonly nominal: Float64Array,
    private readonly label: number,
  ) {}

  private reporter(stage: Progress["stage"], eps: number): (fraction: number) => void {
    return (fraction) =>
      this.job.options.onProgress({ stage, fraction: Math.min(fraction, 1), eps, radius: this.findings.radius });
  }

  /** By the first of the domain's methods that fits in memory. */
  private async margins(domain: DomainName, radius: number): Promise<Float64Array | undefined> {
    for (const method of METHODS[domain]) {
      try {
        return await this.instance.margins(method, this.label, radius, this.reporter("bound", radius));
      } catch (error) {
        if (!(error instanceof OutOfMemoryError)) throw error;
        this.shortage ??= error;
      }
    }
    return undefined;
  }

  /** Climbs the ladder. The best bound is kept unless it fails where a radius search has a proof to keep. */
  private async proves(radius: number): Promise<boolean> {
    const { findings } = this;
    for (const domain of this.ladder) {
      const margins = await this.margins(domain, radius);
      // Infinity > 0 too, so a proof needs every bound to be finite.
      const lower = margins?.every(Number.isFinite) ? leadOf(this.instance.classifier.head, margins) : undefined;
      const isProof = lower !== undefined && lower > 0;
      if (isProof || (!findings.radius && lower !== undefined && !(lower < (findings.margin.lower ?? lower)))) {
        Object.assign(findings, { domain, margin: { ...findings.margin, lower } });
      }
      if (isProof) return true;
    }
    return false;
  }

  private isBeaten(logits: Float64Array): boolean {
    const size = Math.max(lengthOf(logits, "inf"), lengthOf(this.nominal, "inf"));
    return logits.every(Number.isFinite) && leadIn(logits, this.label) < -CLEAR_LOSS * size;
  }

  /** Evaluates the point afresh, and checks that it lies in the region. */
  private async replay(point: Float64Array, radius: number): Promise<Witness | undefined> {
    const { around, classifier } = this.instance;
    const [logits, distance] = [await this.instance.logits(point), distanceTo(around, point)];
    if (!(this.isBeaten(logits) && distance <= radius)) return undefined;
    const rows = (matrix: Float64Array): number[][] =>
      around.positions.map((position) => [...rowOf(matrix, position, around.width)]);
    const [label] = ranked(logits);
    const delta = rows(point.map((value, i) => value - around.centre[i]));
    return {
      positions: around.positions,
      values: rows(point),
      delta,
      distance,
      label,
      labelName: this.names[label],
      scores: scoresOf(classifier.head, logits),
    };
  }

  private async breaks(radius: number, effort: Effort): Promise<boolean> {
    const { instance, label, nominal } = this;
    const rivals = ranked(nominal).filter((other) => other !== label);
    const probe: Probe = async (point, restart) => {
      const weights = nominal.map((_, i) => Number(i === rivals[restart % rivals.length]) - Number(i === label));
      const { logits, gradient } = await instance.slope(point, weights);
      return this.isBeaten(logits) ? undefined : gradient;
    };
    const options = {
      ...effort,
      seed: this.job.options.seed,
      start: this.lastOffset,
      onProgress: this.reporter("attack", radius),
    };
    const offset = await attack(instance.around, radius, probe, options);
    const witness = offset && (await this.replay(pointAt(instance.around, offset, radius), radius));
    if (!witness) return false;
    this.lastOffset = offset;
    this.findings.witness = witness;
    return true;
  }

  private async isBoundSlow(): Promise<boolean> {
    const { steps } = await this.instance.boundPlan(METHODS[this.ladder[this.ladder.length - 1]][0], this.label);
    return (
      steps.reduce((work, step) => work + workOf(step), 0) > SLOW_BOUND_SEGMENTS * this.job.options.device.segmentWork
    );
  }

  private giveUp(): void {
    const { findings, shortage, nominal, label } = this;
    const [reason, detail]: [Reason, string] = shortage
      ? ["memory", `the tightest bound does not fit in memory: ${shortage.message}`]
      : leadIn(nominal, label) <= TIE * lengthOf(nominal, "inf")
        ? ["numeric", "the class is within rounding of a tie on the unperturbed input"]
        : [
            "loose",
            findings.radius
              ? "no radius could be proved"
              : "the bounds are too loose at this radius, and no counterexample was found",
          ];
    Object.assign(findings, { reason, detail });
  }

  /** With a given label, the model may be wrong before anything moves. */
  async isWrongAtCentre(): Promise<boolean> {
    this.findings.witness = this.isBeaten(this.nominal) ? await this.replay(this.instance.around.centre, 0) : undefined;
    return this.findings.witness !== undefined;
  }

  async decide(eps: number): Promise<void> {
    if ((await this.isBoundSlow()) && (await this.breaks(eps, QUICK))) this.findings.verdict = "falsified";
    else if (await this.proves(eps)) this.findings.verdict = "certified";
    else if (await this.breaks(eps, THOROUGH)) this.findings.verdict = "falsified";
    else this.giveUp();
  }

  async search(): Promise<void> {
    const { findings } = this;
    const { centre, positions, norm, width } = this.instance.around;
    const length = Math.max(...positions.map((position) => lengthOf(rowOf(centre, position, width), norm))) || 1;
    const start = (FIRST_RADIUS * length) / positions.length;
    const limits = { least: start / SEARCH_RANGE, greatest: start * SEARCH_RANGE };
    let certified = 0;
    const isProved = async (radius: number): Promise<boolean> => {
      if (!(await this.proves(radius))) return false;
      certified = radius;
      Object.assign(findings, { verdict: "certified", radius: { certified } });
      return true;
    };
    await bracket(isProved, { ...limits, start, ratio: 1.02 });

    const survives = async (radius: number): Promise<boolean> => {
      if (!(await this.breaks(radius, this.nominal.length > 2 ? THOROUGH : SEARCHING))) return true;
      findings.radius = { certified, falsified: radius };
      return false;
    };
    await bracket(survives, {
      least: certified || limits.least,
      greatest: 1e4 * length,
      start: Math.max(8 * certified, start),
      ratio: 1.03,
    });
    if (certified === 0 || this.shortage) this.giveUp();
  }
}

/** `begin` receives the findings before any long work, and they are updated in place from then on. */
export async function decideRobustness(
  model: Model,
  property: RobustnessProperty,
  ladder: readonly DomainName[],
  job: Job,
  begin: (findings: Findings) => void,
): Promise<void> {
  const subject = await subjectOf(model, property);
  const { tokens, positions, norm } = subject;
  const others = [...subject.feed.values].filter(([name]) => name !== subject.feed.main);
  const { eps } = property;
  const claim = eps === undefined ? { radius: { certified: 0 } } : { eps };
  const domain = ladder[ladder.length - 1];
  const findings: Findings = {
    kind: "robustness",
    verdict: "unknown",
    guarantee: { kind: "deterministic" },
    margin: {},
    tokens,
    feed: Object.fromEntries(others.map(([name, values]) => [name, [...valuesOf(values)]])),
    positions,
    norm,
    ...claim,
    domain,
  };
  begin(findings);

  const instance = await Instance.of(model, subject, job);
  const nominal = await instance.logits(instance.around.centre);
  if (!nominal.every(Number.isFinite)) {
    Object.assign(findings, { reason: "numeric", detail: "the model's output is not finite on the unperturbed input" });
    return;
  }
  const names = labelsOf(model.files);
  const label = property.label === undefined ? ranked(nominal)[0] : labelIndex(property.label, names, nominal.length);
  const scores = scoresOf(instance.classifier.head, nominal);
  Object.assign(findings, { label, labelName: names[label], scores, margin: { nominal: leadIn(scores, label) } });

  const decision = new Decision(instance, job, ladder, findings, names, nominal, label);
  if (await decision.isWrongAtCentre()) {
    Object.assign(findings, { verdict: "falsified" }, eps === undefined && { radius: { certified: 0, falsified: 0 } });
  } else await (eps === undefined ? decision.search() : decision.decide(eps));
}
