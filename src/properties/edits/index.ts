// Decides edits: every single edit, then a guided search for a flip, then a bound where that may pay, then all the rest.

import { range } from "../../../kernels/shape.js";
import { finishWithPauses } from "../../../kernels/task.js";
import type { DomainName } from "../../domains/index.js";
import { type Model, tokenizerOf } from "../../model/model.js";
import type { Job } from "../../search/job.js";
import { countVariants } from "../../text/count.js";
import { type Edit, editsOf, type Site, sitesOf } from "../../text/edits.js";
import { chooseQuestion, nominalFindings } from "../claims/choose.js";
import { subjectOf } from "../subject.js";
import type { Draft } from "../types.js";
import { boundHull } from "./hull.js";
import { editSetsOf } from "./sets.js";
import { distinctSites, Space, type Tried } from "./space.js";
import type { EditsProperty, EditsResult } from "./types.js";

/** The guided search extends this many of the best texts, each by this many of the best single edits. */
const [BEAM, BRANCHES] = [4, 24];

/** Once there is a witness, smaller ones are looked for among this many texts at most. */
const MOST_FOR_MINIMUM = 5000;

/** A bound over the hull seldom holds, so it gets this share of the time that enumeration would take, if that is long. */
const [HULL_SHARE, LONG_SECONDS] = [0.1, 60];

/** The host's rough seconds for each text. */
const TEXT_SECONDS = 2e-5;

/** Entry k is the number of ways to make k edits, roughly. */
function waysOf(sites: readonly Site[], most: number): number[] {
  const none = range(most + 1).map((k) => Number(k === 0));
  return sites.reduce((ways, { options }) => ways.map((count, k) => count + (ways[k - 1] ?? 0) * options.length), none);
}

const byMargin = (a: Tried, b: Tried): number => a.margin - b.margin;

/** One run. It writes each finding as soon as it holds. */
class Search {
  private readonly most: number;
  private readonly ways: number[];
  private lead = Number.POSITIVE_INFINITY;
  private hasTie = false;
  private flip?: Tried;

  /** `counts` has the distinct texts for each number of edits. */
  constructor(
    private readonly space: Space,
    private readonly counts: readonly bigint[],
    private readonly findings: Draft<EditsResult>,
  ) {
    this.most = Math.min(findings.maxEdits, space.sites.length);
    this.ways = waysOf(space.sites, this.most);
  }

  private falsify(flip: Tried): void {
    const { space, findings } = this;
    this.flip = flip;
    const edits = flip.edits.map(([site, option]) => {
      const { start, original, options } = space.sites[site];
      const spaces = Math.min(...[original, options[option]].map((own) => own.length - own.trimStart().length));
      return { start: start + spaces, from: original.slice(spaces), to: options[option].slice(spaces) };
    });
    Object.assign(findings, {
      verdict: "falsified",
      witness: { text: space.textOf(flip.edits), edits, ...space.question.claim.outcome(flip.values) },
    });
  }

  /** Takes in a batch. Returns whether it holds a flip. */
  see(batch: readonly Tried[]): boolean {
    const { space, findings } = this;
    const { instance } = space.question;
    const worst = batch.reduce((a, b) => (b.margin < a.margin ? b : a));
    this.lead = batch.reduce((least, { lead }) => Math.min(least, lead), this.lead);
    this.hasTie ||= worst.margin === 0;
    findings.evaluated = space.evaluated;
    instance.job.options.onProgress({
      stage: "enumerate",
      fraction: Math.min(1, space.evaluated / this.ways.reduce((a, b) => a + b)),
    });
    if (worst.margin < 0) this.falsify(worst);
    return worst.margin < 0;
  }

  /** The `kept` texts with the least margins, or nothing once one flips. */
  private async survey(all: Iterable<readonly Edit[]>, kept = 0): Promise<Tried[] | undefined> {
    let best: Tried[] = [];
    for await (const batch of this.space.evaluate(all)) {
      if (this.see(batch)) return undefined;
      if (kept > 0) best = [...best, ...batch].sort(byMargin).slice(0, kept);
    }
    return best;
  }

  /** Every text within this many edits has been covered. */
  private reach(edits: number): void {
    if (this.hasTie || this.space.refusal) return;
    const covered = edits >= this.most ? this.findings.maxEdits : edits;
    this.findings.proved = { edits: covered, variants: `${this.counts.slice(0, covered + 1).reduce((a, b) => a + b)}` };
  }

  /** Adds one edit at a time to the texts that are nearest to flipping. */
  private async guide(singles: readonly Tried[]): Promise<void> {
    let beam: readonly Tried[] | undefined = singles.slice(0, BEAM);
    for (let count = 2; beam?.length && count <= this.most; count++) {
      const extended = beam.flatMap(({ edits }) => {
        const open = singles.filter(({ edits: [[site]] }) => edits.every(([own]) => own !== site)).slice(0, BRANCHES);
        return open.map((single) => [...edits, ...single.edits].sort(([a], [b]) => a - b));
      });
      beam = await this.survey(new Map(extended.map((edits) => [`${edits}`, edits])).values(), BEAM);
    }
  }

  /** Drops the edits that the witness does not need. */
  private async trim(): Promise<void> {
    for (let edits: readonly Edit[] = []; this.flip && this.flip.edits !== edits && this.flip.edits.length > 2; ) {
      ({ edits } = this.flip);
      await this.survey(range(edits.length).map((i) => edits.toSpliced(i, 1)));
    }
  }

  private async provesByHull(domain: DomainName | "auto", secondsEach: number): Promise<boolean> {
    const seconds = secondsEach * this.ways.reduce((a, b) => a + b);
    const proof = seconds > LONG_SECONDS && (await boundHull(this.space, domain, HULL_SHARE * seconds));
    if (!proof) return false;
    this.hasTie = false;
    this.reach(this.most);
    Object.assign(this.findings, {
      verdict: "certified",
      domain: proof.domain,
      margin: { ...this.findings.margin, lower: proof.lower },
    });
    return true;
  }

  async decide(domain: DomainName | "auto"): Promise<void> {
    const { space, findings, most, ways } = this;
    const { job } = space.question.instance;
    this.reach(0);
    const before = job.effort;
    const singles = await this.survey(most > 0 ? editsOf(space.sites, 1) : [], BRANCHES * most);
    if (!singles) return;
    const secondsEach = (job.effort - before) / space.evaluated + TEXT_SECONDS;
    this.reach(1);
    if (ways[most] + ways[2] > 4 * BEAM * BRANCHES) await this.guide(singles);
    await this.trim();
    if (!this.flip && most > 1 && (await this.provesByHull(domain, secondsEach))) return;
    for (let count = 2; count <= most; count++) {
      if (this.flip && (count >= this.flip.edits.length || ways[count] > MOST_FOR_MINIMUM)) break;
      if (await this.survey(editsOf(space.sites, count))) this.reach(count);
    }
    if (this.flip) return;
    if (space.refusal) throw space.refusal;
    if (this.hasTie) Object.assign(findings, { reason: "numeric", detail: "some text is within rounding of a tie" });
    else Object.assign(findings, { verdict: "certified", margin: { ...findings.margin, lower: this.lead } });
  }
}

/** With no variants, a certificate would be about the text alone. */
export const hasNoVariants = ({ variants, words }: EditsResult): boolean =>
  variants !== undefined && words.length === 0;

export const NO_VARIANTS = "no word has a variant under these edits, so there is nothing to certify";

export async function decideEdits(
  model: Model,
  property: EditsProperty,
  domain: DomainName | "auto",
  job: Job,
  begin: (findings: () => Draft<EditsResult>) => void,
): Promise<void> {
  const { text = "", pair, maxEdits } = property;
  const subject = await subjectOf(model, { text, pair });
  const findings: Draft<EditsResult> = {
    kind: "edits",
    verdict: "unknown",
    guarantee: { kind: "deterministic" },
    text,
    maxEdits,
    words: [],
    evaluated: 0,
    margin: {},
  };
  begin(() => findings);

  const question = await chooseQuestion(model, subject, property, job);
  const { claim, nominal, instance } = question;
  const sites = sitesOf(text, await editSetsOf(model, property, instance.network, job));
  const counts = await finishWithPauses(
    countVariants(text, sites, Math.min(maxEdits, sites.length)),
    job.options.signal,
  );
  Object.assign(findings, {
    variants: `${counts.reduce((a, b) => a + b)}`,
    words: sites.map(({ word, options }) => ({ word, edits: options.length })),
  });
  Object.assign(findings, nominalFindings(question));
  if (!claim) return;
  const distinct = await distinctSites(tokenizerOf(model), text, sites, job.options.signal);
  const space = new Space(model, { text, pair }, distinct, subject, { ...question, claim });
  const search = new Search(space, counts, findings);
  if (!search.see([space.judged([], nominal)])) await search.decide(domain);
}
