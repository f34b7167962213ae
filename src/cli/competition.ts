// The commands for VNN-LIB and its competition: verify, supports, compare and export.

import { writeFile } from "node:fs/promises";
import type { Command } from "commander";
import { InputError, messageOf } from "../errors.js";
import type { Comparison, ExportOptions, RunOptions, VnnlibResult } from "../index.js";
import { parseNorm, parseNumber, parsePositions, parseWords } from "./arguments.js";
import { short } from "./claims.js";
import { more, passedOver, type Row, table } from "./layout.js";
import {
  complain,
  EXIT,
  engine,
  type Flags,
  JSON_FLAG,
  modelCommand,
  print,
  watched,
  withRunOptions,
} from "./shared.js";

const MOST_LISTED = 20;

function describeAnswer({ answer, witness }: VnnlibResult): string {
  const variables = witness ? [witness.input, witness.output] : [];
  return [
    answer,
    ...variables.flatMap(({ name, type, shape, values }) => [`${name} ${type} [${shape}]`, values.join("\n")]),
  ].join("\n");
}

async function verify(
  query: string,
  flags: Flags<RunOptions & { network: string[]; resultFile?: string }>,
): Promise<void> {
  const {
    network: [given, ...others],
    resultFile,
    json,
    timeout = 600,
    ...options
  } = flags;
  const save = async (text: string): Promise<void> => {
    if (resultFile === undefined) return;
    await writeFile(resultFile, text).catch((cause) => {
      throw new InputError(`cannot write ${resultFile}: ${messageOf(cause)}`, { cause });
    });
  };
  // Whatever stops the run from here on, an answer from an earlier one does not stand.
  await save("error\n");
  if (others.length > 0) throw new InputError("only one network is supported");
  const [, network, model = given] = /^([a-z]\w*)=(.+)$/i.exec(given) ?? [];
  const { certify, competitionAnswer } = await engine();
  // The limit is on the whole process.
  const left = timeout > 0 ? Math.max(timeout - process.uptime(), 1e-3) : timeout;
  return watched(
    async (hooks) => {
      const result = await certify({
        ...options,
        ...hooks,
        model,
        timeout: left,
        property: { kind: "vnnlib", query, network },
      });
      await save(competitionAnswer(result));
      return result;
    },
    (result) => {
      print(result, json, describeAnswer);
      if (result.fallback) complain(passedOver(result.fallback));
      if (result.isEmpty) complain("the query's input region is empty, so unsat says nothing of the network");
      else if (result.answer === "unknown" && !json)
        complain(result.detail ?? "no bound decided it, and no counterexample was found");
    },
  );
}

function describeComparison(comparison: Comparison): string {
  const { contradictions, matched, unmatched, solved, onlyOurs, onlyTheirs, times, isSameMachine, bounds } = comparison;
  const listed = (
    name: string,
    pairs: Comparison["bounds"],
    detail: (pair: Comparison["bounds"][number]) => string,
    most = MOST_LISTED,
  ): Row[] => [
    [name, pairs.length > 0 && `${pairs.length}`],
    ...pairs
      .slice(0, most)
      .map((pair): Row => ["", `${[pair.ours.onnx, pair.ours.vnnlib].filter(Boolean).join(", ")}: ${detail(pair)}`]),
    ["", more(pairs.length, most)],
  ];
  const answers = ({ ours, theirs }: Comparison["bounds"][number]): string =>
    `ours ${ours.answer}, theirs ${theirs.answer}`;
  return [
    contradictions.length > 0 ? "CONTRADICTION: one of the two is wrong on some instances." : "No contradiction.",
    "",
    ...table([
      ...listed("contradict", contradictions, answers, contradictions.length),
      ["instances", `${matched} in both; ${unmatched.ours} more in ours, and ${unmatched.theirs} more in theirs`],
      ["solved", `ours ${solved.ours}, theirs ${solved.theirs}`],
      [
        "median time",
        times &&
          `ours ${short(times.ours)} s, theirs ${short(times.theirs)} s; theirs over ours ${short(times.ratio)}, on the ${times.count} that both solved`,
      ],
      ["", times && !isSameMachine && "these times come from different machines, or from ones that are not recorded"],
      ...listed("only ours", onlyOurs, answers),
      ...listed("only theirs", onlyTheirs, answers),
      ...listed(
        "bounds",
        bounds,
        ({ ours, theirs }) => `ours ${short(Number(ours.bound))}, theirs ${short(Number(theirs.bound))}`,
      ),
    ]),
  ].join("\n");
}

export function addCompetition(program: Command): void {
  const verifying = program
    .command("verify")
    .description("answer a VNN-LIB query: sat, unsat, unknown or timed-out")
    .argument("<query>", "a .vnnlib file of version 1.0 or 2.0")
    .requiredOption("--network <[name=]model>", "its ONNX model", (text: string, earlier: string[] = []) => [
      ...earlier,
      text,
    ])
    .option("--result-file <file>", "also write the answer there, in the competition's format")
    .option(...JSON_FLAG);
  withRunOptions(verifying).action(verify);

  program
    .command("supports")
    .description("report a capability, as VNN-LIB defines them")
    .argument("[capability]", "such as --onnx-operators")
    .allowUnknownOption()
    .action(async (capability = "") => {
      const answers = new Map(Object.entries((await engine()).supports()));
      const lines = answers.get(capability.replace(/^--/, ""));
      if (!lines) throw new InputError(`name one of ${[...answers.keys()].map((name) => `--${name}`).join(", ")}`);
      print(lines, false, (own) => own.join("\n"));
    });

  program
    .command("compare")
    .description("set results beside α,β-CROWN's")
    .argument("<ours>", "a suite's folder, or a results.csv")
    .argument("<theirs>", "a results.csv, a log, a result file, or a folder of them")
    .option(...JSON_FLAG)
    .action(async (ours: string, theirs: string, { json }: Flags<object>) => {
      const comparison = await (await engine()).compare(ours, theirs);
      print(comparison, json, describeComparison);
      if (comparison.contradictions.length > 0) process.exitCode = EXIT.falsified;
    });

  modelCommand(program, "export", "write an ℓ∞ query on a text classifier as ONNX, VNN-LIB and instances.csv")
    .requiredOption("--text <text>", "the input text")
    .requiredOption("--eps <radius>", "how far each number of an embedding may move", parseNumber)
    .requiredOption("--out <folder>", "where to write the three files")
    .option("--pair <text>", "the second text, for a model that takes two")
    .option("--positions <list>", "token indices from 0 (default: every ordinary token)", parsePositions)
    .option("--words <list>", "words of the text, in place of --positions", parseWords)
    .option("--label <class>", "the class to keep (default: the predicted one)")
    .option("--norm <norm>", "inf, as VNN-LIB has only boxes", parseNorm)
    .option("--timeout <seconds>", "for instances.csv (default: 600)", parseNumber)
    .action((model: string, { json, norm = "inf", ...options }: Flags<ExportOptions & { norm?: unknown }>) => {
      if (norm !== "inf") throw new InputError("VNN-LIB has only boxes, so the norm must be inf");
      return watched(
        async (hooks) => (await engine()).exportQuery({ ...options, ...hooks, model }),
        (result) => print(result, json, ({ files }) => `Wrote ${files.join(", ")}.`),
      );
    });
}
