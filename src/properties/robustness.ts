// Decides robustness: bounds prove it, and an attack with a replayed witness refutes it.

import { range } from "../../kernels/shape.js";
import type { DomainName, Method } from "../domains/index.js";
import type { Model } from "../model/model.js";
import type { Effort } from "../search/attack.js";
import { lengthOf, rowOf } from "../search/balls.js";
import type { Job, Progress } from "../search/job.js";
import { bracket, extrapolate, type Loss, rounded, type Search } from "../search/radius.js";
import { chooseQuestion, nominalFindings } from "./claims/choose.js";
import { type Claim, doubtOf, smallest } from "./claims/claim.js";
import { type Contracts, describeHeads } from "./heads.js";
import { allFinite, type Box, type Instance } from "./instance.js";
import { Ladder } from "./ladder.js";
import { refine, skeletonFrom } from "./refine.js";
import { Refuter } from "./refuter.js";
import { openFindings, subjectOf } from "./subject.js";
import type { Findings, RobustnessProperty } from "./types.js";

const QUICK: Effort = { steps: 4, restarts: 1 };
const SEARCHING: Effort = { steps: 20, restarts: 1 };
const THOROUGH: Effort = { steps: 30, restarts: 3 };

/** Where a radius search starts and where it gives up, as multiples of an embedding's length. */
const [FIRST_RADIUS, SMALLEST_RADIUS, LARGEST_RADIUS] = [0.02, 1e-14, 1e4];

/** A tighter method starts this far past the last one's radius, and takes about this many bounds. */
const [NEXT_METHOD, BOUNDS_A_SEARCH] = [1.1, 3];

/** The first method's second radius is this multiple of its first, as an estimate needs two that hold. */
const FIRST_STRIDE = 2;

/** The proved radius is bracketed to this ratio, and the attacked one to that. */
const [PROOF_RATIO, ATTACK_RATIO] = [1.02, 1.03];
const MOST_RETRIES = 8;

/** What a search has learnt of one method: the shares of the lead that its bounds used, and the least radius that failed. */
interface Trial {
  readonly method: Method;
  readonly losses: Loss[];
  failed: number;
}

/** Branching is held to this many rounds, unless it was asked for at one radius. */
const FEW_ROUNDS = 30;

/** One run. It writes each finding as soon as it holds, so `findings` is a true result whenever the run is stopped. */
class Decision {
  /** The bound that gave the last proof. */
  proof?: { readonly method: Method; readonly contracts: Contracts };
  /** In a search, the method that proved the largest radius. */
  private best?: Trial;

  constructor(
    private readonly instance: Instance,
    private readonly claim: Claim,
    private readonly ladder: Ladder,
    private readonly refuter: Refuter,
    private readonly findings: Findings,
    private readonly mostRounds: number,
  ) {}

  private reporter(stage: Progress["stage"], eps: number): (fraction: number) => void {
    const { onProgress } = this.instance.job.options;
    return (fraction) => onProgress({ stage, fraction: Math.min(fraction, 1), eps, radius: this.findings.radius });
  }

  /** The margins' lower bounds, after branching where the bound allows it. */
  private async refined(box: Box): Promise<Float64Array> {
    const { instance, claim, mostRounds } = this;
    // A margin that is not part of the claim is +∞ in any case.
    const parts = claim.at(new Float64Array(instance.network.root.rows * instance.network.root.width));
    const open = range(parts.length).filter((margin) => Number.isFinite(parts[margin]) && !(box.lower[margin] > 0));
    const skeleton = open.length > 0 && skeletonFrom(instance, box);
    if (!skeleton) return box.lower;
    const clauses = open.map((margin) => [margin]);
    const { isProved, least } = await refine({
      skeleton,
      balls: instance.around,
      clauses,
      job: instance.job,
      mostRounds,
      needsLeast: true,
    });
    return isProved ? box.lower.map((lower, margin) => (open.includes(margin) ? least : lower)) : box.lower;
  }

  /** The least margin that it proves, or NaN. One that fails is kept too, if it is the best for the radius that was asked. */
  private async leadAt(method: Method, radius: number): Promise<number> {
    const { findings } = this;
    // For one radius, the contracts of a failed bound show where it overflowed. A search has no use for them.
    const options = { onProgress: this.reporter("bound", radius), stopsAtNaN: findings.eps === undefined };
    const box = await this.ladder.bound(method, radius, options);
    if (!box) return Number.NaN;
    const lower = this.claim.least(await this.refined(box));
    const isBest = radius === findings.eps && lower > (findings.margin.lower ?? Number.NEGATIVE_INFINITY);
    if (lower > 0 || isBest) findings.margin = { ...findings.margin, lower };
    if (!(lower > 0)) return lower;
    Object.assign(findings, { verdict: "certified", domain: method.domain });
    this.proof = { method, contracts: box.contracts };
    return lower;
  }

  private async breaks(radius: number, effort: Effort): Promise<boolean> {
    const witness = await this.refuter.within(radius, effort, this.reporter("attack", radius));
    if (witness) this.findings.witness = witness;
    return witness !== undefined;
  }

  /** A quick attack comes before the first slow bound, and a thorough one before slabs, or else after the last bound. */
  async decide(eps: number): Promise<void> {
    const spent = new Set<Effort>();
    const attack = async (effort: Effort): Promise<boolean> => {
      if (!(spent.has(effort) || this.findings.witness)) await this.breaks(eps, effort);
      spent.add(effort);
      return this.findings.witness !== undefined;
    };
    for (const { method } of this.ladder.climb()) {
      const isDear = method.isCut || this.ladder.isSlow(method) || method.domain === "backward";
      if (isDear && (await attack(method.isCut ? THOROUGH : QUICK))) break;
      if ((await this.leadAt(method, eps)) > 0) return;
    }
    if (await attack(THOROUGH)) this.findings.verdict = "falsified";
  }

  /** Goes on from the largest radius proved so far. With `isRough`, it stops where a tighter method could start. */
  private async widen(trial: Trial, scale: Omit<Search, "ratio">, isRough: boolean): Promise<void> {
    const [{ findings, ladder }, { method, losses }] = [this, trial];
    const certified = (): number => findings.radius?.certified ?? 0;
    const isProved = async (radius: number): Promise<boolean | undefined> => {
      const isClose =
        Math.min(trial.failed, extrapolate(losses) ?? trial.failed) <= certified() * NEXT_METHOD * PROOF_RATIO;
      if ((isRough && isClose) || !ladder.affords(method)) return undefined;
      const lead = await this.leadAt(method, radius);
      const share = 1 - lead / Number(findings.margin.nominal);
      // Branching stops as soon as it has a proof, so its lead says nothing of how much further it could go.
      if (share > 0 && method.domain !== "backward") losses.push([radius, share]);
      if (lead > 0) [findings.radius, this.best] = [{ ...findings.radius, certified: radius }, trial];
      else trial.failed = radius;
      return lead > 0;
    };
    const [known, { failed }] = [certified(), trial];
    // What intervals prove on a deep network says nothing of where the next method ends.
    const isNear = known >= scale.start || (this.best && this.best.method.domain !== "interval") || !isRough;
    const start = isRough
      ? known * NEXT_METHOD
      : this.best === trial
        ? Math.min(Math.sqrt(known * failed), known * NEXT_METHOD)
        : known * (PROOF_RATIO - 0.005);
    await bracket(isProved, {
      ...scale,
      ...(isNear ? { start, stride: NEXT_METHOD } : { stride: FIRST_STRIDE }),
      known,
      failed,
      ratio: PROOF_RATIO,
      losses,
    });
  }

  private async narrow({ least, greatest, start }: Omit<Search, "ratio">): Promise<void> {
    const { findings } = this;
    const certified = findings.radius?.certified ?? 0;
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
      ratio: ATTACK_RATIO,
    });
    // An attack starts from the last witness, so it may now succeed where it failed before.
    for (let retries = 0; retries < MOST_RETRIES && findings.radius?.falsified; retries++)
      if (await survives(rounded(findings.radius.falsified / ATTACK_RATIO))) break;
  }

  /** The attack comes before the extra bounds, which may take all the time that is left. */
  async search(): Promise<void> {
    const { centre, positions, norm, width } = this.instance.around;
    const length = Math.max(...positions.map((position) => lengthOf(rowOf(centre, position, width), norm))) || 1;
    const start = (FIRST_RADIUS * length) / positions.length;
    const scale = { start, least: length * SMALLEST_RADIUS, greatest: length * LARGEST_RADIUS };
    const trials: Trial[] = [];
    let isAttacked = false;
    for (const { method, isExtra } of this.ladder.climb(BOUNDS_A_SEARCH)) {
      if (isExtra && !isAttacked) {
        isAttacked = true;
        await this.narrow(scale);
      }
      trials.push({ method, losses: [], failed: Number.POSITIVE_INFINITY });
      await this.widen(trials[trials.length - 1], scale, true);
    }
    // A tighter method that failed further out may still pass the best one.
    for (const trial of this.best ? trials.slice(trials.indexOf(this.best)) : []) await this.widen(trial, scale, false);
    if (!isAttacked) await this.narrow(scale);
  }
}

/** `begin` receives the findings before any long work, and they are updated in place from then on. */
export async function decideRobustness(
  model: Model,
  property: RobustnessProperty,
  domain: DomainName | "auto",
  job: Job,
  begin: (findings: () => Findings) => void,
): Promise<void> {
  const subject = await subjectOf(model, property);
  const { eps } = property;
  const asked = eps === undefined ? { radius: { certified: 0 } } : { eps };
  const findings: Findings = { kind: "robustness", ...openFindings(subject, domain), ...asked, margin: {} };
  begin(() => findings);

  const question = await chooseQuestion(model, subject, property, job);
  const { instance, nominal, claim } = question;
  Object.assign(findings, { output: instance.network.name }, nominalFindings(question));
  if (!claim) return;

  const margins = claim.at(nominal);
  const ladder = new Ladder(instance, claim, domain, ({ lower }) => claim.least(lower) > 0);
  const refuter = new Refuter(instance, claim, nominal);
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
  const decision = new Decision(
    instance,
    claim,
    ladder,
    refuter,
    findings,
    domain === "backward" && eps !== undefined ? Number.POSITIVE_INFINITY : FEW_ROUNDS,
  );
  await (eps === undefined ? decision.search() : decision.decide(eps));
  const doubt = doubtOf(claim, nominal);
  if (findings.verdict === "unknown" && margins.some((margin, i) => margin <= doubt(i))) {
    Object.assign(findings, { reason: "numeric", detail: "the unperturbed input is within rounding of a tie" });
  } else if (findings.verdict === "unknown" || (findings.radius && ladder.shortage)) {
    const loose = "the bounds are too loose at this radius, and no counterexample was found";
    Object.assign(findings, ladder.explain(findings.radius ? "no radius could be proved" : loose));
  }
  const { contracts = ladder.contracts, method } = decision.proof ?? {};
  if (contracts.length > 0 && findings.verdict !== "falsified") {
    const heads = describeHeads(instance.network.root, contracts, sensitivities);
    // One slab's shares estimate the ball's, but its contracts do not hold there.
    findings.heads = method?.isCut ? heads.map(({ contract, ...rest }) => rest) : heads;
  }
}
