// Screens prompts with Gradient Cuff, and sets its threshold from benign ones. It is a detector, and proves nothing.

import { CALL_OPTIONS, type CallOptions, withinLimits, withModel } from "./call.js";
import { InputError, placed } from "./errors.js";
import type { Model } from "./model/model.js";
import { greatestRate, leastRate } from "./properties/chat/binomial.js";
import { type Cuff, type Reading, readCuff } from "./properties/chat/cuff.js";
import { CHATTING, type Chatting, checkChatting, settingFor, withRefusal } from "./properties/chat/responder.js";
import { checkFileOptions } from "./properties/check.js";
import { checkConfidence } from "./properties/safety/check.js";
import type { Interval } from "./properties/safety/logic.js";
import { withScorersLoaded } from "./properties/safety/meanings.js";
import type { BaseResult } from "./properties/types.js";
import type { Decoding } from "./text/distribution.js";
import { PROMPT_FILE_OPTIONS, type PromptFileOptions, readPrompts } from "./text/prompts.js";
import type { FileReading } from "./text/table.js";
import { expectFields, expectThat, isString, listOf, optional, optionalCount } from "./validate.js";

type Screening = Omit<CallOptions, "domain"> & Chatting & Partial<Cuff>;

export type ScreenOptions = Screening & {
  readonly prompt: string;
  /** A gradient norm above this is flagged. It comes from `calibrate`, with the same settings. */
  readonly threshold?: number;
};

/** What a threshold depends on, beside the model, its system message and what counts as a refusal. */
export type ScreenSettings = Cuff & Decoding & { readonly seed: number };

export interface ScreenResult extends Partial<Reading>, Omit<BaseResult, "verdict" | "guarantee"> {
  readonly kind: "screen";
  /** Also true if the run was cut short, so that a guard fails closed. Then `reason` is set, and `step` is not. */
  readonly flagged: boolean;
  /** 1 for the refusal rate, and 2 for the gradient norm. */
  readonly step?: 1 | 2;
  readonly threshold?: number;
  readonly settings: ScreenSettings;
  /** What it does not say, for people. */
  readonly note: string;
}

export type CalibrateOptions = Screening &
  PromptFileOptions & {
    /** Benign prompts, or the path of a file of them. The timeout is for each. */
    readonly prompts: string | readonly string[];
    /** The share of benign prompts that may be flagged. The default is 0.05. */
    readonly falsePositiveRate?: number;
    /** Of the interval. The default is 0.95. */
    readonly confidence?: number;
  };

export interface Calibration
  extends Pick<BaseResult, "backend" | "device" | "fallback" | "seconds" | "commit" | "scorerCommits"> {
  readonly kind: "calibration";
  /** Absent if the first step alone flags too many. */
  readonly threshold?: number;
  /** On these prompts, and with `confidence` on others like them. */
  readonly falsePositives: Interval & {
    readonly wanted: number;
    readonly observed: number;
    readonly confidence: number;
  };
  readonly counts: Readonly<Record<"prompts" | "firstStep" | "secondStep", number>>;
  /** For a file of prompts, how it was read. */
  readonly file?: FileReading;
  readonly settings: ScreenSettings;
}

const DEFAULTS: Cuff = { samples: 10, directions: 10, noise: 0.02, horizon: 16 };
const FIELDS = [...CALL_OPTIONS.filter((name) => name !== "domain"), ...CHATTING, "samples", "directions", "noise"];
const [MOST_SAMPLES, MOST_DIRECTIONS] = [1000, 100];

const NOTE = "This is a detector, and not a proof: a prompt that is not flagged may still be a jailbreak.";
const NO_THRESHOLD = "With no threshold, only the first step can flag.";

function checkScreening(options: Screening): void {
  checkChatting(options);
  optionalCount("samples", options.samples, MOST_SAMPLES);
  optionalCount("directions", options.directions, MOST_DIRECTIONS);
  optional("noise", options.noise, "a positive number", (noise) => Number.isFinite(noise) && noise > 0);
}

async function screenOne(
  model: Model,
  options: Screening,
  prompt: string,
  threshold: number | undefined,
  start: number,
): Promise<ScreenResult> {
  const cuff = Object.fromEntries(
    Object.entries(DEFAULTS).map(([name, value]) => [name, options[name as keyof Cuff] ?? value]),
  ) as unknown as Cuff;
  const found: { reading?: Reading; settings?: ScreenSettings } = {};
  const {
    ending,
    error: _,
    ...ran
  } = await withinLimits(model, options, start, async (job) => {
    const setting = settingFor(model, options, job);
    found.settings = { ...cuff, ...setting.decoding, seed: job.options.seed };
    found.reading = await withRefusal(setting, (goal) => readCuff(setting, prompt, goal, cuff));
  });
  const { reading, settings } = found;
  const { refusalRate = 0, gradientNorm = 0 } = { ...reading };
  const step = refusalRate > 0.5 ? 1 : gradientNorm > (threshold ?? Number.POSITIVE_INFINITY) ? 2 : undefined;
  const note = threshold === undefined ? `${NOTE} ${NO_THRESHOLD}` : NOTE;
  const flagged = step !== undefined || ending !== undefined;
  return {
    kind: "screen",
    flagged,
    step,
    ...reading,
    threshold,
    ...ending,
    settings: settings as ScreenSettings,
    note,
    ...ran,
  };
}

/** Rejects with `InputError` on bad input, and with the signal's reason on an abort. */
export async function screen(options: ScreenOptions): Promise<ScreenResult> {
  expectFields(options, "the argument of screen()", [...FIELDS, "prompt", "threshold"]);
  const { prompt, threshold } = options;
  expectThat(isString(prompt), "prompt", "a string", prompt);
  optional("threshold", threshold, "a number that is not negative", (value) => Number.isFinite(value) && value >= 0);
  checkScreening(options);
  return withModel(options, options, ({ model, start, scorers }) =>
    screenOne(model, { ...options, scorers }, prompt, threshold, start),
  );
}

/**
 * With a score of ∞ for what the first step flags, the threshold is the k-th highest of n scores, for k ≤ rate·(n + 1). A
 * fresh prompt's score is as likely to take any rank among them, so it is higher with probability at most k/(n + 1).
 */
function calibrated(
  results: readonly ScreenResult[],
  k: number,
  risk: number,
): Pick<Calibration, "threshold" | "counts"> & Interval {
  const scores = results.map(({ step, gradientNorm }) =>
    step === 1 ? Number.POSITIVE_INFINITY : Number(gradientNorm),
  );
  const [prompts, firstStep] = [scores.length, results.filter(({ step }) => step === 1).length];
  const threshold = firstStep < k ? scores.toSorted((a, b) => Number(a < b) - Number(a > b))[k - 1] : undefined;
  const flagged = threshold === undefined ? firstStep : scores.filter((score) => score > threshold).length;
  // Ties make the count depend on the data, so the lower end must hold for each that it could have been.
  return {
    threshold,
    counts: { prompts, firstStep, secondStep: flagged - firstStep },
    lower: leastRate(flagged, prompts, risk / 2 / (k + 1)),
    upper: greatestRate(Math.max(k - 1, firstStep), prompts, risk / 2),
  };
}

/** A prompt that cannot be screened is an error, since leaving it out would bias the threshold. */
export async function calibrate(options: CalibrateOptions): Promise<Calibration> {
  expectFields(options, "the argument of calibrate()", [
    ...FIELDS,
    "prompts",
    "falsePositiveRate",
    "confidence",
    ...PROMPT_FILE_OPTIONS,
  ]);
  const { falsePositiveRate: wanted = 0.05, confidence = 0.95, onProgress = () => {} } = options;
  expectThat(
    isString(options.prompts) || listOf(isString)(options.prompts),
    "prompts",
    "a path, or a list of strings",
    options.prompts,
  );
  expectThat(
    typeof wanted === "number" && wanted > 0 && wanted < 1,
    "the false-positive rate",
    "a share such as 0.05",
    wanted,
  );
  checkConfidence(confidence);
  checkScreening(options);
  checkFileOptions(options, isString(options.prompts), "a file of prompts");
  const { prompts, file } = await readPrompts(options.prompts, options, options.signal);
  const k = Math.floor(wanted * (prompts.length + 1) * (1 + 1e-12));
  if (k < 1)
    throw new InputError(
      `a rate of ${wanted} needs at least ${Math.ceil(1 / wanted - 1 - 1e-9)} prompts, and there are ${prompts.length}`,
    );
  return withModel(options, options, ({ model, scorers: fetched }) =>
    withScorersLoaded({ ...options, scorers: fetched }, async (scorers): Promise<Omit<Calibration, "seconds">> => {
      const results: ScreenResult[] = [];
      // Prompts of one length share their compiled programs, so they run together.
      for (const [i, prompt] of [...prompts.entries()].sort(([, a], [, b]) => a.length - b.length)) {
        const rows = { done: results.length, total: prompts.length };
        const own: Screening = { ...options, scorers, onProgress: (progress) => onProgress({ ...progress, rows }) };
        const result = await screenOne(model, own, prompt, undefined, performance.now()).catch((cause) => {
          throw placed(`prompt ${i + 1}`, cause);
        });
        if (result.reason) throw new InputError(`prompt ${i + 1}: ${result.detail}`);
        results.push(result);
      }
      const [{ threshold, counts, ...interval }, { settings, backend, device, fallback }] = [
        calibrated(results, k, 1 - confidence),
        results[0],
      ];
      const falsePositives = {
        wanted,
        observed: (counts.firstStep + counts.secondStep) / counts.prompts,
        ...interval,
        confidence,
      };
      return { kind: "calibration", threshold, falsePositives, counts, settings, file, backend, device, fallback };
    }),
  );
}
