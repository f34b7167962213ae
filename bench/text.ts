// Times plain evaluation: enumerating edits on a classifier, or sampling from a language model.

import { Command } from "commander";
import { openBackend } from "../kernels/backends.js";
import { certify, loadModel } from "../src/index.js";
import { measureKernels } from "./kernels.js";
import { figure, gibibytes, header, peerFigure, row } from "./table.js";

const program = new Command("text")
  .argument("<job>", "edits or sampling")
  .argument("<model>", "a model's folder")
  .option("--peer <command>", "a command that does the same with the model in $MODEL, and prints its rate last")
  .parse();
const [job, path] = program.args;
const model = await loadModel(path);

const TEXT = "the film is long and slow but the cast is good and the music is very fine too";
const WORDS = "time year way day man thing woman life child world school state family group country problem".split(" ");

/** Texts a second. Every pair of edits among the first words is run, as no score leaves so wide a range. */
async function enumeration(): Promise<number> {
  const variants = (_: string, index: number): string[] => (index < 4 ? WORDS : []);
  const run = (maxEdits: number) =>
    certify({ model, property: { kind: "edits", text: TEXT, variants, maxEdits, label: 0, range: [-1e3, 1e3] } });
  await run(1);
  const { evaluated, seconds } = await run(2);
  return evaluated / seconds;
}

/** New tokens a second, for texts of 12. */
async function sampling(): Promise<number> {
  const property = {
    kind: "safety",
    prompt: "The weather today is",
    chat: false,
    formula: "E=? [ length ]",
    horizon: 12,
    method: "sample",
    tolerance: 0.03,
  } as const;
  const { operators, seconds } = await certify({ model, property });
  return (operators[0].samples * property.horizon) / seconds;
}

const rate = await (job === "edits" ? enumeration() : sampling());
const peak = process.resourceUsage().maxRSS * 1024;
const theirs = peerFigure(program.opts().peer, path);
const { largeGemm } = await measureKernels(openBackend("auto"));
header([
  "Model",
  job === "edits" ? "Texts a second" : "Tokens a second",
  "Peak memory",
  "Large GEMM",
  "Peer",
  "Ours / peer",
]);
row([
  path,
  figure(rate),
  gibibytes(peak),
  `${figure(largeGemm / 1e9)} GFLOP/s`,
  ...(theirs ? [figure(theirs), figure(rate / theirs)] : []),
]);
