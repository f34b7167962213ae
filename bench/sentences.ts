// Mean radii over the first short sentences of a file, with the middle word moving, or the middle few.

import { readFileSync } from "node:fs";
import { Command } from "commander";
import { range } from "../kernels/shape.js";
import { certify, type DomainName, loadModel, type Norm } from "../src/index.js";
import { readRows } from "../src/text/table.js";
import { figure, header, row } from "./table.js";

const program = new Command("sentences")
  .argument("<model>", "a classifier's folder")
  .argument("<file>", "sentences, such as SST-2's dev set")
  .option("--count <n>", "how many sentences", Number, 20)
  .option("--longest <words>", "the most words in one", Number, 7)
  .option("--words <n>", "how many move at once", Number, 1)
  .option("--norm <norm>", "1, 2 or inf", (norm): Norm => (norm === "inf" ? norm : (Number(norm) as Norm)), 2)
  .option("--domain <name>", "as for the command")
  .parse();
const { count, longest, words, norm, domain } = program.opts<
  Record<"count" | "longest" | "words", number> & { norm: Norm; domain?: DomainName }
>();
const [model, file] = [await loadModel(program.args[0]), program.args[1]];
const lengthOf = (text: string): number => text.split(" ").length;
const texts = readRows(readFileSync(file, "utf8"), file)
  .flatMap((own) => ("text" in own && lengthOf(own.text) >= 4 && lengthOf(own.text) <= longest ? own.text : []))
  .slice(0, count)
  .sort((a, b) => lengthOf(a) - lengthOf(b));

header(["Sentence", "Positions", "Proved", "Attacked", "Seconds"]);
const totals = [0, 0, 0];
for (const text of texts) {
  const positions = range(words).map((i) => 1 + Math.floor((lengthOf(text) - words) / 2) + i);
  const { radius, seconds } = await certify({
    model,
    domain,
    property: { kind: "robustness", text, positions, norm, maxRadius: true },
  });
  const figures = [Number(radius?.certified), Number(radius?.falsified), seconds];
  for (const [i, value] of figures.entries()) totals[i] += value;
  row([text, `${positions}`, ...figures.map(figure)]);
}
row([`Mean of ${texts.length}`, "", ...totals.map((total) => figure(total / texts.length))]);
