// The commands for many instances: suite, worker and report.

import type { Command } from "commander";
import type { ReportOptions, SuiteOptions, SuiteResult, WorkerOptions } from "../index.js";
import { describeCounts } from "../suite/counts.js";
import { parseNumber } from "./arguments.js";
import { short } from "./claims.js";
import {
  BACKEND_FLAG,
  complain,
  DEVICE_FLAG,
  engine,
  type Flags,
  JSON_FLAG,
  print,
  watched,
  withRunOptions,
} from "./shared.js";

const WORKERS_FLAG = [
  "--workers <n>",
  "how many processes (default: one a GPU, or one on the CPU)",
  parseNumber,
] as const;

const describeSuite = ({ counts, resumed, files, seconds }: SuiteResult): string =>
  `${describeCounts(counts)}${resumed > 0 ? ` (${resumed} from before)` : ""}, in ${short(seconds)} s. Wrote ${files.join(" and ")}.`;

export function addSuites(program: Command): void {
  const suite = program
    .command("suite")
    .description("run many instances, or resume them; --timeout caps each one's own")
    .argument("<file>", "a suite in JSON or JSON Lines, or an instances.csv")
    .requiredOption("--out <folder>", "where to write results.csv and results.jsonl")
    .option(...WORKERS_FLAG)
    .option("--queue <url>", "a redis:// URL, at which workers on any machines take the instances")
    .option(...JSON_FLAG);
  withRunOptions(suite).action((file: string, { json, ...options }: Flags<SuiteOptions>) =>
    watched(
      async (hooks) => (await engine()).runSuite({ ...options, ...hooks, file }),
      (result) => {
        for (const error of result.errors) complain(error);
        print(result, json, describeSuite);
      },
      "the same command resumes",
    ),
  );

  program
    .command("worker")
    .description("answer the instances that suites put on a queue, until it is stopped")
    .requiredOption("--queue <url>", "a redis:// or rediss:// URL")
    .option("--folder <path>", "what a suite's relative paths start from here (default: the suite file's folder)")
    .option(...WORKERS_FLAG)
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
