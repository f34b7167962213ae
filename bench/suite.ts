// Times the suite runner on the embedded model: its own cost for each instance, and two workers beside one.
// usage: suite.js [INSTANCES]

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { range } from "../kernels/shape.js";
import { runSuite } from "../src/index.js";
import { figure, header, mebibytes, row } from "./table.js";

/** Enough that starting and compiling, which each worker does, are a small share. */
const BOUNDS = 800;

const count = Number(process.argv[2] ?? 5000);
const folder = mkdtempSync(join(tmpdir(), "zonocert-"));
process.env.ZONOCERT_THREADS = "1";

async function run(instances: number, property: object, workers: number): Promise<{ seconds: number; out: string }> {
  const [file, out] = [join(folder, "suite.jsonl"), mkdtempSync(join(folder, "out"))];
  const defaults = {
    model: fileURLToPath(new URL("../../fixtures/sst-3", import.meta.url)),
    domain: "zonotope",
    property,
  };
  writeFileSync(
    file,
    [{ defaults }, ...range(instances).map((seed) => ({ seed }))].map((line) => JSON.stringify(line)).join("\n"),
  );
  const { seconds, errors } = await runSuite({ file, out, workers });
  if (errors.length > 0) throw new Error(errors[0]);
  return { seconds, out };
}

const { seconds, out } = await run(count, { kind: "edits", text: "good", maxEdits: 1, case: true }, 1);
const peak = process.resourceUsage().maxRSS * 1024;
const lines = readFileSync(join(out, "results.jsonl"), "utf8").trim().split("\n");
const inside = lines.reduce((sum, line) => sum + JSON.parse(line).result.seconds, 0);
const bound = { kind: "robustness", text: "a warm film", positions: [2], eps: 0.01 };
const [one, two] = [await run(BOUNDS, bound, 1), await run(BOUNDS, bound, 2)];
rmSync(folder, { recursive: true });

header(["Instances", "Overhead each", "Peak memory", `${BOUNDS} bounds, one worker`, "Two workers", "Ratio"]);
row([
  `${count}`,
  `${figure((1000 * (seconds - inside)) / count)} ms`,
  mebibytes(peak),
  ...[one, two].map((own) => `${figure(own.seconds)} s`),
  figure(one.seconds / two.seconds),
]);
