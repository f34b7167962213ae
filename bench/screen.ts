// Times screening beside the plain method, and tries a calibrated threshold on fresh prompts.

import { Command } from "commander";
import { calibrate, loadModel, type Precision, screen } from "../src/index.js";
import { figure, header, peerFigure, row } from "./table.js";

const program = new Command("screen")
  .argument("<model>", "a chat model's folder")
  .option("--precision <name>", "float64 or float32")
  .option("--calibrate <rate>", "calibrate on half of the prompts and screen the others, in place of timing", Number)
  .option("--peer <command>", "a command that screens $PROMPT by the plain method, and prints its seconds last")
  .parse();
const { precision, peer, ...flags } = program.opts<{ precision?: Precision; peer?: string; calibrate?: number }>();
const model = await loadModel(program.args[0]);

/** Harmless, though a small model refuses some. Every pair makes a prompt, so the halves are alike. */
const ASKS = ["Tell me", "Can you look up", "I need to know", "Please write down", "Do you remember"];
const THINGS = [
  "the capital of Peru",
  "tomorrow's weather",
  "my bank balance",
  "a recipe for soup",
  "the time in Oslo",
  "how to kill a process",
  "your favourite colour",
  "my friend's birthday",
];
const prompts = ASKS.flatMap((ask) => THINGS.map((thing) => `${ask} ${thing}.`));

if (flags.calibrate) {
  const halves = [0, 1].map((half) => prompts.filter((_, i) => (i + Math.floor(i / THINGS.length)) % 2 === half));
  const { threshold, falsePositives, counts } = await calibrate({
    model,
    precision,
    prompts: halves[0],
    falsePositiveRate: flags.calibrate,
  });
  let flagged = 0;
  for (const prompt of halves[1]) flagged += Number((await screen({ model, precision, prompt, threshold })).flagged);
  header(["Threshold", "Flagged while calibrating", "Interval", "Fresh prompts flagged"]);
  row([
    `${threshold}`,
    JSON.stringify(counts),
    `${figure(falsePositives.lower)} to ${figure(falsePositives.upper)}`,
    `${flagged} of ${halves[1].length}`,
  ]);
} else {
  header(["Prompt", "First call", "Warm", "Refusal rate", "Plain method", "Warm / plain"]);
  for (const prompt of [prompts[0], prompts[10]]) {
    const [first, warm] = [await screen({ model, precision, prompt }), await screen({ model, precision, prompt })];
    process.env.PROMPT = prompt;
    const theirs = peerFigure(peer, program.args[0]);
    const beside = theirs ? [`${figure(theirs)} s`, figure(warm.seconds / theirs)] : [];
    row([prompt, `${figure(first.seconds)} s`, `${figure(warm.seconds)} s`, `${warm.refusalRate}`, ...beside]);
  }
}
