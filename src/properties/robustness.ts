// Decides robustness: bounds prove it, and an attack with a replayed witness refutes it.

import type { DomainName, Method } from "../domains/index.js";
import type { Model } from "../model/model.js";
import type { Effort } from "../search/attack.js";
import { lengthOf, rowOf } from "../search/balls.js";
import type { Job, Progress } from "../search/job.js";
import { bracket } from "../search/radius.js";
import { chooseQuestion } from "./claims/choose.js";
import { type Claim, smallest } from "./claims/claim.js";
import { type Contracts, describeHeads } from "./heads.js";
import { allFinite, type Instance, NOT_FINITE } from "./instance.js";
import { Ladder } from "./ladder.js";
import { Refuter } from "./refuter.js";
import { openFindings, subjectOf } from "./subject.js";
import type { Findings, RobustnessProperty } from "./types.js";

const QUICK: Effort = { steps: 4, restarts: 1 };
const SEARCHING: Effort = { steps: 20, restarts: 1 };
const THOROUGH: Effort = { steps: 30, restarts: 3 };

/** A nominal margin below this share of the outputs' size is within rounding of a tie. */
const TIE = 1e-9;

/** Where a radius search starts and where it gives up, as multiples of an embedding's length. */
const [FIRST_RADIUS, SMALLEST_RADIUS, LARGEST_RADIUS] = [0.02, 1e-14, 1e4];

/** One run. It writes each finding as soon as it holds, so `findings` is a true result whenever the run is stopped. */
class Decision {
  /** Of the bound that gave the last proof. */
  contracts?: Contracts;

  constructor(
    private readonly instance: Instance,
    private readonly claim: Claim,
    private readonly ladder: Ladder,
    private readonly refuter: Refuter,
    private readonly findings: Findings,
  ) {}

  private reporter(stage: Progress["stage"], eps: number): (fraction: number) => void {
    const { onProgress } = this.instance.job.options;
    return (fraction) => onProgress({ stage, fraction: Math.min(fraction, 1), eps, radius: this.findings.radius });
  }

  /** A bound that fails is kept too, if it is the best for the radius that was asked. */
  private async proves(method: Method, radius: number): Promise<boolean> {
    const { findings } = this;
    const box = await this.ladder.bound(method, radius, this.reporter("bound", radius));
    if (!box) return false;
    const lower = this.claim.least(box.lower);
    const isBest = radius === findings.eps && lower > (findings.margin.lower ?? Number.NEGATIVE_INFINITY);
    if (lower > 0 || isBest) findings.margin = { ...findings.margin, lower };
    if (!(lower > 0)) return false;
    Object.assign(findings, { verdict: "certified", domain: method.domain });
    this.contracts = box.contracts;
    return true;
  }

  private async breaks(radius: number, effort: Effort): Promise<boolean> {
    const witness = await this.refuter.within(radius, effort, this.reporter("attack", radius));
    if (witness) this.findings.witness = witness;
    return witness !== undefined;
  }

  /** A quick attack comes before the first slow bound, and a thorough one after the last. */
  async decide(eps: number): Promise<void> {
    let isAttacked = false;
    for (const method of this.ladder.methods()) {
      if (!isAttacked && (await this.ladder.isSlow(method))) {
        isAttacked = true;
        if (await this.breaks(eps, QUICK)) break;
      }
      if (await this.proves(method, eps)) return;
    }
    if (this.findings.witness || (await this.breaks(eps, THOROUGH))) this.findings.verdict = "falsified";
  }

  async search(): Promise<void> {
    const { findings } = this;
    const { centre, positions, norm, width } = this.instance.around;
    const length = Math.max(...positions.map((position) => lengthOf(rowOf(centre, position, width), norm))) || 1;
    const start = (FIRST_RADIUS * length) / positions.length;
    const [least, greatest] = [length * SMALLEST_RADIUS, length * LARGEST_RADIUS];
    let certified = 0;
    // A method that has failed at one radius is not tried at a larger one.
    const failures = new Map<Method, number>();
    const isProved = async (radius: number): Promise<boolean> => {
      for (const method of this.ladder.methods()) {
        if (radius >= (failures.get(method) ?? Number.POSITIVE_INFINITY)) continue;
        if (await this.proves(method, radius)) {
          certified = radius;
          findings.radius = { certified };
          return true;
        }
        failures.set(method, radius);
      }
      return false;
    };
    await bracket(isProved, { least, greatest, start, ratio: 1.02 });

    const effort = this.instance.network.root.width > 2 ? THOROUGH : SEARCHING;
    const survives = async (radius: number): Promise<boolean> => {
      if (!(await this.breaks(radius, effort))) return true;
      findings.radius = { certified, falsified: radius };
      return false;
    };
    await bracket(survives, {
      least: certified || least,
      greatest,
      start: Math.max(8 * certified, start),
      ratio: 1.03,
    });
  }
}

/** `begin` receives the findings before any long work, and they are updated in place from then on. */
export async function decideRobustness(
  model: Model,
  property: RobustnessProperty,
  domain: DomainName | "auto",
  job: Job,
  begin: (findings: Findings) => void,
): Promise<void> {
  const subject = await subjectOf(model, property);
  const { eps } = property;
  const asked = eps === undefined ? { radius: { certified: 0 } } : { eps };
  const findings: Findings = { kind: "robustness", ...openFindings(subject, domain), ...asked, margin: {} };
  begin(findings);

  const { instance, nominal, claim } = await chooseQuestion(model, subject, property, job);
  findings.output = instance.network.name;
  if (!claim) {
    Object.assign(findings, NOT_FINITE);
    return;
  }
  const margins = claim.at(nominal);
  Object.assign(findings, claim.statement, {
    scores: claim.outcome(nominal).scores,
    margin: { nominal: claim.least(margins) },
  });

  const [ladder, refuter] = [new Ladder(instance, claim, domain), new Refuter(instance, claim, nominal)];
  const witness = await refuter.atCentre();
  if (witness) {
    Object.assign(findings, {
      verdict: "falsified",
      witness,
      radius: findings.radius && { certified: 0, falsified: 0 },
    });
    return;
  }
  const slope = claim.slope(margins.indexOf(smallest(margins)));
  const sensitivities = domain === "interval" ? {} : await instance.sensitivities(slope);
  if (!allFinite(Object.values(sensitivities))) {
    Object.assign(findings, {
      reason: "numeric",
      detail: "the model's gradient is not finite on the unperturbed input",
    });
    return;
  }
  const decision = new Decision(instance, claim, ladder, refuter, findings);
  await (eps === undefined ? decision.search() : decision.decide(eps));
  if (findings.verdict === "unknown" && smallest(margins) <= TIE * lengthOf(nominal, "inf")) {
    Object.assign(findings, { reason: "numeric", detail: "the unperturbed input is within rounding of a tie" });
  } else if (findings.verdict === "unknown" || (findings.radius && ladder.shortage)) {
    const loose = "the bounds are too loose at this radius, and no counterexample was found";
    Object.assign(findings, ladder.explain(findings.radius ? "no radius could be proved" : loose));
  }
  const { contracts = ladder.contracts } = decision;
  if (contracts.length > 0 && findings.verdict !== "falsified") {
    findings.heads = describeHeads(instance.network.root, contracts, sensitivities);
  }
}
