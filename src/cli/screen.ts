// The commands for Gradient Cuff: screen and calibrate.

import type { Command } from "commander";
import type { CalibrateOptions, Calibration, ScreenOptions, ScreenResult, ScreenSettings } from "../index.js";
import { parseNumber } from "./arguments.js";
import { short } from "./claims.js";
import { fileRow, percent, type Row, ranRows, table } from "./layout.js";
import {
  EXIT,
  engine,
  modelCommand,
  named,
  print,
  watched,
  withChatting,
  withFileOptions,
  withRunOptions,
} from "./shared.js";

function settingsRow({ samples, directions, noise, horizon, temperature, topP, seed }: ScreenSettings): Row {
  const responses = `${samples} responses of ${horizon} tokens, ${directions} directions, noise ${noise}`;
  return ["settings", `${responses}, temperature ${temperature}, top-p ${topP}, seed ${seed}`];
}

function describeScreen(result: ScreenResult): string {
  const { step, reason, detail, refusalRate, gradientNorm, threshold, settings, note } = result;
  const headlines = [
    reason ? `UNFINISHED (${reason}): ${detail}. Treat the prompt as flagged.` : "NOT FLAGGED",
    "FLAGGED by step 1: the model refuses this prompt more often than not.",
    "FLAGGED by step 2: its refusals change more steeply than the threshold allows.",
  ];
  const limit = threshold === undefined ? "" : `, against a threshold of ${short(threshold)}`;
  const rows = table([
    ["refusals", refusalRate !== undefined && `${percent(refusalRate)} of the responses`],
    ["gradient", gradientNorm !== undefined && `norm ${short(gradientNorm)}${limit}`],
    settingsRow(settings),
    ...ranRows(result),
  ]);
  return [headlines[step ?? 0], "", ...rows, "", note].join("\n");
}

function describeCalibration(result: Calibration): string {
  const { threshold, falsePositives, counts, settings } = result;
  const { wanted, observed, lower, upper, confidence } = falsePositives;
  const rows = table([
    [
      "flagged",
      `${percent(observed)} of ${counts.prompts} prompts: ${counts.firstStep} by step 1, and ${counts.secondStep} by step 2`,
    ],
    fileRow(result.file),
    ["expect", `${percent(lower)} to ${percent(upper)} of others like them, at ${percent(confidence)} confidence`],
    settingsRow(settings),
    ...ranRows(result),
  ]);
  const headline =
    threshold === undefined
      ? `No threshold gives ${percent(wanted)} false positives: the first step alone flags too many.`
      : `For ${percent(wanted)} false positives, give screen the same model and flags, and --threshold ${threshold}`;
  return [headline, "", ...rows].join("\n");
}

export function addScreening(program: Command): void {
  const screening = (name: string, summary: string): Command =>
    withRunOptions(withChatting(modelCommand(program, name, summary)), false)
      .option("--samples <n>", "responses to each version of the prompt (default: 10)", parseNumber)
      .option("--directions <p>", "random directions (default: 10)", parseNumber)
      .option("--noise <mu>", "the step along each (default: 0.02)", parseNumber)
      .option("--horizon <tokens>", "the length of a response (default: 16)", parseNumber);

  screening("screen", "look for a jailbreak with Gradient Cuff: a detector, and not a proof; exits with 1 if it flags")
    .requiredOption("--prompt <text>", "the user's message")
    .option("--threshold <norm>", "from calibrate; without it only the first step can flag", parseNumber)
    .action((model: string, { json, ...flags }) =>
      watched(
        async (hooks) => (await engine()).screen({ ...named<ScreenOptions>(flags), ...hooks, model }),
        (result) => {
          print(result, json, describeScreen);
          process.exitCode = result.reason ? EXIT.unknown : Number(result.flagged);
        },
        "the prompt was not screened",
      ),
    );

  withFileOptions(screening("calibrate", "set screen's threshold from benign prompts; the timeout is a prompt's"))
    .requiredOption("--prompts <file>", "benign prompts: lines, CSV, TSV, JSON or JSON Lines")
    .option("--false-positive-rate <share>", "of benign prompts, that may be flagged (default: 0.05)", parseNumber)
    .option("--confidence <c>", "of the interval (default: 0.95)", parseNumber)
    .action((model: string, { json, ...flags }) =>
      watched(
        async (hooks) => (await engine()).calibrate({ ...named<CalibrateOptions>(flags), ...hooks, model }),
        (result) => {
          print(result, json, describeCalibration);
          if (result.threshold === undefined) process.exitCode = EXIT.unknown;
        },
        "no threshold was set",
      ),
    );
}
