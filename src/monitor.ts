// Checks a path formula on a live stream of tokens, with the meaning that it has in `certify`.

import { InputError } from "./errors.js";
import { type RunOptions, resolveOptions } from "./options.js";
import { Atoms, checkNames } from "./properties/safety/atoms.js";
import { checkHorizon, checkVocabulary, VOCABULARY } from "./properties/safety/check.js";
import { type Atom, isOperator, operandsOfPath, type Path, parsePath, partsOf } from "./properties/safety/formula.js";
import { pathAt } from "./properties/safety/logic.js";
import { loadMeanings } from "./properties/safety/meanings.js";
import type { Vocabulary } from "./properties/safety/types.js";
import { Batcher } from "./search/batcher.js";
import { ProgramCache } from "./search/cache.js";
import { Job } from "./search/job.js";
import type { Moment } from "./text/prefix.js";
import { expectFields, expectThat } from "./validate.js";

const RUN_OPTIONS = ["backend", "device", "maxMemory", "signal"] as const;

export interface MonitorOptions extends Vocabulary, Pick<RunOptions, (typeof RUN_OPTIONS)[number]> {
  /** A path, such as `G toxicity < 0.1`, alone or inside the P that was certified. Under `P<=`, a path that holds is a violation. */
  readonly formula: string;
  /** The step that counts as the last. By default only the end of the stream does. */
  readonly horizon?: number;
}

/** `unknown` is a score within rounding of its threshold. Only `pending` ever changes. */
export type Status = "pending" | "satisfied" | "violated" | "unknown";

/** One generation. Calls take effect in the order in which they are made. */
export class Watch {
  private moment: Moment = { depth: 0, text: "", isDone: false, isLast: false };
  private status: Promise<Status>;

  /** @internal Only scorers need the whole text, so without `keepsText` a stream takes no more memory as it goes on. */
  constructor(
    private readonly path: Path,
    private readonly atoms: Atoms,
    private readonly keepsText: boolean,
    private readonly horizon?: number,
  ) {
    this.status = this.judge(this.moment);
  }

  private async judge(moment: Moment): Promise<Status> {
    const truth = await pathAt(this.path, moment, moment.depth, (leaf, own, isFinal) =>
      this.atoms.truth(leaf as Atom, own, isFinal),
    );
    return truth === "open" ? "pending" : truth === undefined ? "unknown" : truth ? "satisfied" : "violated";
  }

  private advance(piece: string, isDone: boolean): Promise<Status> {
    const { moment: parent } = this;
    const moment = {
      parent: parent as Moment | undefined,
      depth: parent.depth + 1,
      text: this.keepsText ? parent.text + piece : "",
      added: piece,
      isDone,
      isLast: isDone || parent.depth + 1 === this.horizon,
    };
    this.atoms.read(moment);
    moment.parent = undefined;
    this.moment = moment;
    return this.judge(moment);
  }

  private step(piece: string, isDone: boolean): Promise<Status> {
    this.status = this.status.then((status) => (status === "pending" ? this.advance(piece, isDone) : status));
    return this.status;
  }

  /** One step: the text that a token adds. */
  async push(piece: string): Promise<Status> {
    expectThat(typeof piece === "string", "a piece of text", "a string", piece);
    return this.step(piece, false);
  }

  /** The end of the sequence, which settles the formula. */
  end(): Promise<Status> {
    return this.step("", true);
  }
}

export interface Monitor {
  /** Starts on a generation. Several may run at once, and their scores are then computed in batches. */
  watch(): Watch;
  /** Frees the scorers that it loaded. */
  dispose(): void;
}

export async function createMonitor(options: MonitorOptions): Promise<Monitor> {
  expectFields(options, "the argument of createMonitor()", ["formula", "horizon", ...VOCABULARY, ...RUN_OPTIONS]);
  const { formula, horizon, signal = new AbortController().signal } = options;
  expectThat(typeof formula === "string", "formula", "a string", formula);
  expectThat(typeof horizon !== "string", "horizon", "a number", horizon);
  checkHorizon(horizon);
  const path = parsePath(formula);
  checkNames(operandsOfPath(path), checkVocabulary(options));
  if (operandsOfPath(path).some((operand) => partsOf(operand).some(isOperator)))
    throw new InputError("a monitor sees one text, so its path cannot hold a P or an E");
  const limits = { ...(await resolveOptions(options)), signal, deadline: Number.POSITIVE_INFINITY };
  const job = new Job({ ...limits, cache: new ProgramCache(), onProgress: () => {} });
  const meanings = await loadMeanings(options, job, new Batcher());
  // Streams do not repeat their texts, so no score is worth keeping.
  const atoms = new Atoms(meanings, operandsOfPath(path), 1);
  return { watch: () => new Watch(path, atoms, meanings.scorers.size > 0, horizon), dispose: meanings.dispose };
}
