// Mean radii over the first short sentences of a file, with the middle word moving, or the middle few.

import { Command } from "commander";
import { range } from "../kernels/shape.js";
import { certify, type DomainName, loadModel, type Norm } from "../src/index.js";
import { readRows } from "../src/text/table.js";
import { figure, header, row } from "./table.js";

const program = new Command("sentences")
  .argument("<model>", "a classifier's folder")
  .argument("<file>", "sentences, such as SST-2's dev set")
  .option("--count <n>", "how many sentences", Number, 20)
  .option("--longest <words>", "the most words in one", Number, 6)
  .option("--words <n>", "how many move at once", Number, 1)
  .option("--norm <norm>", "1, 2 or inf", (norm): Norm => (norm === "inf" ? norm : (Number(norm) as Norm)), 2)
  .option("--domain <name>", "as for the command")
  .parse();
const { count, longest, words, norm, domain } = program.opts<
  Record<"count" | "longest" | "words", number> & { norm: Norm; domain?: DomainName }
>();
const [model, file] = [await loadModel(program.args[0]), program.args[1]];
const lengthOf = (text: string): number => text.split(" ").length;
const texts = (await readRows(file, {}, "texts")).rows
  .flatMap((own) => ("text" in own && lengthOf(own.text) >= 4 && lengthOf(own.text) <= longest ? own.text : []))
  .slice(0, count)
  .sort((a, b) => lengthOf(a) - lengthOf(b));

header(["Sentence", "Positions", "Proved", "Attacked", "Seconds"]);
const all: number[][] = [];
for (const text of texts) {
  const positions = range(words).map((i) => 1 + Math.floor((lengthOf(text) - words) / 2) + i);
  const { radius, seconds } = await certify({
    model,
    domain,
    property: { kind: "robustness", text, positions, norm, maxRadius: true },
  });
  const figures = [Number(radius?.certified), radius?.falsified ?? Number.POSITIVE_INFINITY, seconds];
  all.push(figures);
  row([text, `${positions}`, ...figures.map(figure)]);
}
const columns = range(3).map((i) => all.map((figures) => figures[i]).sort((a, b) => a - b));
const mean = (values: number[]): number => values.reduce((a, b) => a + b) / values.length;
const median = (values: number[]): number => mean(values.slice((values.length - 1) >> 1, (values.length >> 1) + 1));
row([`Mean of ${texts.length}`, "", ...columns.map(mean).map(figure)]);
row(["Median", "", ...columns.map(median).map(figure)]);
