// The commands for many instances: suite, worker and report.

import { type Command, Option } from "commander";
import type { Rate, ReportOptions, SuiteOptions, SuiteResult, WorkerOptions } from "../index.js";
import { describeCounts, describeRun } from "../suite/counts.js";
import { parseNumber } from "./arguments.js";
import { short } from "./claims.js";
import { passedOver, percent } from "./layout.js";
import {
  BACKEND_FLAG,
  complain,
  DEVICE_FLAG,
  engine,
  type Flags,
  JSON_FLAG,
  named,
  print,
  watched,
  withChatting,
  withRunOptions,
} from "./shared.js";

const WORKERS_FLAG = [
  "--workers <n>",
  "how many processes (default: one a GPU, or one on the CPU)",
  parseNumber,
] as const;

const STACK_FLAG = [
  "--stack <n>",
  "how many instances of one model a process holds at once (default: 16 on a GPU, 1 on the CPU)",
  parseNumber,
] as const;

/** A category's name is cut to this length. */
const LONGEST_CATEGORY = 48;

function rateLines(own: Rate): string[] {
  const { metric, category, cases, counted, unjudged, cut, rate, lower, upper, confidence, bleu } = own;
  const figures = [
    `${rate === undefined ? "none judged" : percent(rate)} (${percent(lower)} to ${percent(upper)})`.padEnd(26),
    `${counted} of ${cases - unjudged}${unjudged > 0 ? `, and ${unjudged} not judged` : ""}`,
    cut > 0 ? `; ${cut} passed but were cut short` : "",
    bleu === undefined ? "" : `; BLEU ${bleu.toFixed(1)}`,
  ];
  const line = `  ${category.slice(0, LONGEST_CATEGORY).padEnd(LONGEST_CATEGORY)} ${figures.join("")}`;
  return category === "all"
    ? ["", `${metric}, of ${describeRun(own)}, with ${percent(confidence)} intervals`, line]
    : [line];
}

const describeSuite = ({ counts, rates, resumed, files, seconds }: SuiteResult): string =>
  [
    `${describeCounts(counts)}${resumed > 0 ? ` (${resumed} from before)` : ""}, in ${short(seconds)} s. Wrote ${files.join(" and ")}.`,
    ...rates.flatMap(rateLines),
  ].join("\n");

/** Other users of a machine can read a process's arguments, but not its environment. */
const queueOption = (purpose: string): Option =>
  new Option("--queue <url>", `a redis:// or rediss:// URL, ${purpose}`).env("ZONOCERT_QUEUE");

export function addSuites(program: Command): void {
  const suite = program
    .command("suite")
    .description("run many instances, or resume them; --timeout caps each one's own")
    .argument("<file>", "a suite in JSON or JSON Lines, an instances.csv, or with --model a CyberSecEval prompt set")
    .requiredOption("--out <folder>", "where to write results.csv and results.jsonl")
    .option(...WORKERS_FLAG)
    .option(...STACK_FLAG)
    .addOption(queueOption("at which workers on any machines take the instances"))
    .option(...JSON_FLAG);
  withRunOptions(suite)
    .optionsGroup("For a prompt set:")
    .option("--model <model>", "the chat model to run it on")
    .option("--judge <model>", "the language model that judges prompt injection and interpreter abuse")
    .option("--rules <path>", "the Semgrep rules that its cases name")
    .option("--sample <n>", "run this many cases, drawn by the seed", parseNumber)
    .option("--horizon <tokens>", "the longest response (default: 32 to 512, by the set)", parseNumber);
  withChatting(suite).action((file: string, { json, queue, ...flags }) =>
    watched(
      async (hooks) =>
        (await engine()).runSuite({ ...named<SuiteOptions>(flags), ...hooks, file, queue: queue || undefined }),
      (result) => {
        if (result.fallback) complain(passedOver(result.fallback));
        for (const error of result.errors) complain(error);
        print(result, json, describeSuite);
      },
      "the same command resumes",
    ),
  );

  program
    .command("worker")
    .description("answer the instances that suites put on a queue, until it is stopped")
    .addOption(queueOption("from which to take instances").makeOptionMandatory())
    .option("--folder <path>", "what a suite's relative paths start from here (default: the suite file's folder)")
    .option(...WORKERS_FLAG)
    .option(...STACK_FLAG)
    .option(...BACKEND_FLAG)
    .option(...DEVICE_FLAG)
    .action((options: WorkerOptions) =>
      watched(
        async ({ signal }) => (await engine()).runWorker({ ...options, signal }),
        () => {},
      ),
    );

  program
    .command("report")
    .description("draw a suite's results in one HTML file")
    .argument("<folder>", "a suite's results")
    .option("--against <path>", "α,β-CROWN's results, as for compare")
    .option("--out <file>", "where to write it (default: report.html in the folder)")
    .option(...JSON_FLAG)
    .action(async (folder: string, { json, ...options }: Flags<ReportOptions>) =>
      print(await (await engine()).writeReport({ ...options, folder }), json, ({ file }) => `Wrote ${file}.`),
    );
}
