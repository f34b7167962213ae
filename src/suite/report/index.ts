// Writes one HTML file that shows a suite's results.

import { join } from "node:path";
import { writeWhole } from "../../text/write.js";
import { expectFields, expectThat, isString, optional } from "../../validate.js";
import { comparisonOf, pairsOf } from "../compare.js";
import { describeCounts } from "../counts.js";
import { Summary } from "./summary.js";

export interface ReportOptions {
  /** A suite's results. */
  readonly folder: string;
  /** α,β-CROWN's results, in any form that `compare` takes. */
  readonly against?: string;
  /** An .html file. The default is report.html in the folder. */
  readonly out?: string;
}

export async function writeReport(options: ReportOptions): Promise<{ file: string }> {
  expectFields(options, "the argument of writeReport()", ["folder", "against", "out"]);
  expectThat(isString(options.folder), "folder", "a path", options.folder);
  const { folder, against, out: file = join(folder, "report.html") } = options;
  optional("against", against, "a path", isString);
  optional("out", file, "the path of an .html file", (path) => isString(path) && /\.html?$/i.test(path));

  const summary = await Summary.of(join(folder, "results.jsonl"));
  const counts: Record<string, number> = {};
  for (const { word } of summary.lines) counts[word] = (counts[word] ?? 0) + 1;
  const notes = [
    `${summary.lines.length} instances: ${describeCounts(counts)}. Run on ${[...summary.machines].join("; ")}.`,
  ];
  const matching = against === undefined ? undefined : await pairsOf(folder, against);
  let warning: string | undefined;
  if (matching) {
    const { contradictions, matched, solved, isSameMachine } = comparisonOf(matching);
    const caveat = isSameMachine
      ? ""
      : " Their times come from different machines, or from ones that are not recorded.";
    notes.push(
      `Of the ${matched} that both ran, zonocert solved ${solved.ours} and α,β-CROWN ${solved.theirs}.${caveat}`,
    );
    notes.push("zonocert's times leave out starting a process and loading the model; the competition's include both.");
    if (contradictions.length > 0)
      warning = `The two contradict each other on ${contradictions.map(({ ours }) => ours.vnnlib).join(", ")}.`;
  }
  // The libraries that draw are slow to load.
  const { pageOf } = await import("./page.js");
  await writeWhole([[file, pageOf(summary, matching?.pairs ?? [], notes, warning)]]);
  return { file };
}
