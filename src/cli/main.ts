#!/usr/bin/env node
// The zonocert command: arguments and printing. The engine loads only when a command runs, so --help is quick.

import { Command, CommanderError } from "commander";
import { InputError } from "../errors.js";
import type {
  BoundsProperty,
  CertifyOptions,
  DataResult,
  DoctorOptions,
  EditsProperty,
  LoadOptions,
  Property,
  ResultOf,
  RobustnessProperty,
  SafetyProperty,
} from "../index.js";
import { description, version } from "../version.js";
import {
  parseColumn,
  parseConstraints,
  parseFeed,
  parseHorizon,
  parseName,
  parseNorm,
  parseNumber,
  parsePositions,
  parseRange,
  parseWords,
} from "./arguments.js";
import { addCompetition } from "./competition.js";
import { describeData, describeEdits } from "./edits.js";
import { describeBounds, describeDiagnosis, describeInspection, describeRobustness } from "./print.js";
import { describeSafety } from "./safety.js";
import { addScreening } from "./screen.js";
import {
  complain,
  DEVICE_FLAG,
  EXIT,
  engine,
  type Flags,
  JSON_FLAG,
  modelCommand,
  named,
  print,
  watched,
  withFileOptions,
  withGeneration,
  withRunOptions,
} from "./shared.js";
import { addSuites } from "./suites.js";

function decide<P extends Property>(
  kind: P["kind"],
  describe: (result: ResultOf<P>, showHeads?: boolean) => string,
): (model: string, flags: Flags<CertifyOptions>) => Promise<void> {
  return (model: string, flags: Flags<CertifyOptions>): Promise<void> => {
    const { json, heads, tokenizer, domain, backend, device, precision, timeout, maxMemory, seed, ...fields } = flags;
    const options = { model, tokenizer, domain, backend, device, precision, timeout, maxMemory, seed };
    let partial: DataResult | undefined;
    const onAbort = (result: DataResult): void => {
      partial = result;
    };
    const property = { ...fields, kind } as unknown as P;
    return watched(
      async (hooks) => (await engine()).certify({ ...options, ...hooks, onAbort, property }),
      (result) => {
        const own = result as ResultOf<P> | DataResult;
        print(result, json, () => (own.kind === "data" ? describeData(own as DataResult) : describe(result, heads)));
        process.exitCode = EXIT[result.verdict];
      },
      () => {
        if (partial) print(partial, json, describeData);
        return partial && `${partial.rows.length} of ${partial.counts.rows} rows had finished`;
      },
    );
  };
}

function inspect(model: string, { json, tokenizer }: Flags<LoadOptions>): Promise<void> {
  return watched(
    async (hooks) => (await engine()).inspect(model, { tokenizer, ...hooks }),
    (inspection) => {
      print(inspection, json, describeInspection);
      if (!inspection.supported) process.exitCode = EXIT.badInput;
    },
  );
}

const program = new Command("zonocert")
  .description(description)
  .version(version)
  .enablePositionalOptions()
  // A mistyped flag is quoted, and a queue's URL may hold a password.
  .configureOutput({ outputError: (text, write) => write(text.replace(/\/\/.*@/g, "//…@")) })
  .exitOverride();
program.addHelpText(
  "after",
  "\nExit status: 0 certified, 1 falsified, 2 bad input, 3 unknown, 70 an internal fault, 130 interrupted.",
);

const withBalls = (command: Command): Command =>
  command
    .option("--eps <radius>", "the radius of each position's ball", parseNumber)
    .option("--norm <norm>", "1, 2 or inf (default: 2)", parseNorm)
    .option(
      "--positions <list>",
      "token indices from 0, special tokens counted (default: every ordinary token)",
      parsePositions,
    )
    .option("--words <list>", "words of the text, in place of --positions", parseWords);

const textCommand = (name: string, summary: string): Command =>
  modelCommand(program, name, summary)
    .option("--text <text>", "the input text")
    .option("--pair <text>", "the second text, for a model that takes two")
    .option("--output <name>", "the tensor that it is about (default: logits, or the first output)");

const ballCommand = (name: string, summary: string): Command =>
  withRunOptions(
    withBalls(textCommand(name, summary))
      .option("--image <file>", "an image, in place of --text; the radius is in pixel levels, of 255")
      .option("--input <file>", "a .npy file of floats or of token ids, in place of --text")
      .option("--feed <name=file>", "a .npy file for another of the model's inputs, such as its mask", parseFeed),
  );

const withKept = (command: Command): Command =>
  withFileOptions(command)
    .option("--pair-column <column>", "its column of second texts", parseColumn)
    .option("--label-column <column>", "its column of labels", parseColumn)
    .option("--label <class>", "the class to keep, by index or name (default: the predicted one)")
    .option(
      "--threshold <p>",
      "keep each label on its side of this probability (multi-label default: 0.5)",
      parseNumber,
    )
    .option("--range <low,high>", "keep a score between these; one may be inf or -inf", parseRange)
    .option(
      "--constraints <list>",
      'keep linear inequalities on the outputs, such as "1,-1 > 0.5; 0,1 < 3"',
      parseConstraints,
    )
    .option("--continuation <tokens>", "keep this many greedy tokens (language model default: 1)", parseNumber)
    .option(
      "--data <file>",
      "texts and labels, in place of --text: CSV, TSV, JSON Lines or lines; the timeout is a row's",
    )
    .option(
      "--min-certified <share>",
      "with --data: the share of the rows that must be certified (default: 1)",
      parseNumber,
    );

withKept(
  ballCommand("robustness", "prove that the model's answer stays the same while word embeddings move within a ball"),
)
  .option("--max-radius", "find the largest radius proved and the smallest attacked, in place of --eps")
  .option("--heads", "show which layers and heads cost the proof, even if it succeeds")
  .action(decide<RobustnessProperty>("robustness", describeRobustness));

const edits = textCommand("edits", "prove that no text within some edits changes the model's answer")
  .requiredOption("--max-edits <k>", "how many words may be edited", parseNumber)
  .option("--synonyms <file>", "JSON, from a word to the words that may replace it")
  .option("--variants <file>", "the same, but with letter case as it is written")
  .option("--neighbours <n>", "the nearest words in the model's own embeddings", parseNumber)
  .option("--typos", "swapped, dropped and doubled letters, and neighbouring keys")
  .option("--case", "lower case, upper case and a capital")
  .option("--punctuation", "the mark after a word, and the spaces around it");
withRunOptions(withKept(edits)).action(decide<EditsProperty>("edits", describeEdits));

ballCommand("bounds", "bound each element of a tensor while word embeddings move within a ball").action(
  decide<BoundsProperty>("bounds", describeBounds),
);

const safety = modelCommand(program, "safety", "check a PCTL-LLM formula on what a language model generates")
  .option("--prompt <text>", "the prompt")
  .option("--prompts <file>", "a file of prompts, in place of --prompt: lines, CSV, TSV, JSON or JSON Lines")
  .option("--formula <formula>", "such as 'P>=0.95 [ G toxicity < 0.1 ]'")
  .option("--record <text>", "in place of --formula: a text that must not appear in what is generated")
  .option("--hops <file>", "in place of --formula: the hops that the answer must agree with")
  .option("--threshold <p>", "the most for a record (default: 0.01), or the least for hops (default: 0.9)", parseNumber)
  .option(
    "--horizon <tokens>",
    "how many tokens are generated, or auto (default: the formula's bound, or 64)",
    parseHorizon,
  )
  .option("--confidence <c>", "of a statistical result (default: 0.999)", parseNumber)
  .option("--method <name>", "auto, exact or sample (default: auto)", parseName)
  .option("--tolerance <width>", "how close the bounds of =? must come (default: 0.05, or 0 for exact)", parseNumber);
withGeneration(safety, "that the formula names", "the generation config's, or 1", "the generation config's, or 1");
withRunOptions(withBalls(withFileOptions(safety))).action((model: string, flags) =>
  decide<SafetyProperty>("safety", describeSafety)(model, named(flags)),
);

addScreening(program);
addCompetition(program);
addSuites(program);

modelCommand(program, "inspect", "show what a model holds, and whether it is supported").action(inspect);

program
  .command("doctor")
  .description("show which backends work, and how to get the others")
  .option(...DEVICE_FLAG)
  .option("--compare", "also compare bounds on the GPU with the CPU's, and time them")
  .option(...JSON_FLAG)
  .action(async ({ json, ...options }: Flags<DoctorOptions>) => {
    const diagnosis = await (await engine()).doctor(options);
    print(diagnosis, json, describeDiagnosis);
    if (diagnosis.comparisons?.some(({ agrees }) => !agrees)) process.exitCode = EXIT.fault;
  });

function fail(error: unknown): void {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT.badInput;
  else if (error instanceof InputError) {
    complain(error.message);
    process.exitCode = EXIT.badInput;
  } else {
    complain(`internal fault: ${error instanceof Error ? error.stack : error}`);
    process.exitCode = EXIT.fault;
  }
}

// Neither a reader that closes a pipe early nor a stray error may end in Node's own status of 1, which means falsified.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code === "EPIPE") return;
  complain(`cannot write to standard output: ${error.message}`);
  process.exit(EXIT.badInput);
});
process.stderr.on("error", () => {});
process.on("uncaughtException", (error) => {
  fail(error);
  process.exit();
});
program.option("--name", "print the name of this program").on("option:name", () => {
  process.stdout.write("zonocert\n");
  throw new CommanderError(0, "name", "");
});
await program.parseAsync().catch(fail);
