// The built command, as a person runs it.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, existsSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump } from "npyjs";
import { expect, it, vi } from "vitest";
import { describeRobustness, printable } from "../../src/cli/print.js";
import { ProgressLine } from "../../src/cli/progress.js";
import { certify } from "../../src/index.js";
import { FAMILIES, saved } from "../support/families.js";
import { languageModel, PIECES, tokenizerOf } from "../support/language.js";
import { Writer } from "../support/onnx.js";
import { EXAMPLE, noise, scratchFolder } from "../support/run.js";
import { transformer } from "../support/transformers.js";

const MAIN = "dist/src/cli/main.js";
const folder = scratchFolder();
const zonocert = (...args) => spawnSync(process.execPath, [MAIN, ...args], { encoding: "utf8" });

const [model, input] = [join(folder, "tiny.onnx"), join(folder, "input.npy")];
writeFileSync(model, transformer().bytes);
writeFileSync(input, new Uint8Array(dump(Float32Array.from(noise(24, 1)), [4, 6])));

it("runs the README's example as it is written, without BLAS", () => {
  const readme = readFileSync("README.md", "utf8");
  const [, command] = /npx zonocert (robustness .*)/.exec(readme);
  const { status, stdout, stderr } = spawnSync(`"${process.execPath}" ${MAIN} ${command}`, {
    shell: true,
    encoding: "utf8",
    env: { ...process.env, ZONOCERT_BLAS: "none" },
  });
  expect([status, stderr]).toEqual([0, ""]);
  expect(readme).toContain(stdout.slice(0, stdout.indexOf("  ran ")));
});

it.each([
  [
    ["--eps", "1e-4", "--norm", "Inf", "--positions", "0, 2"],
    0,
    /^CERTIFIED.*\nwhenever positions 0, 2 all move at once, each by at most 0.0001 in the ℓ∞ norm/,
  ],
  [["--max-radius"], 0, /radius +[\d.]+ is proved; an attack succeeds at [\d.]+/],
  [["--eps", "1e-4", "--label", "1", "--range", "-inf, 99"], 0, /^CERTIFIED: score 1 stays below 99\n/],
  [["--eps", "1e-4", "--constraints", "1,0,0 < 99; 1,-1,0 > 99"], 1, /^FALSIFIED.*\neven on the input itself/],
  [
    ["--eps", "1e-3", "--domain", "zonotope", "--heads"],
    0,
    /\n {2}layer 0 +(. █|█ .) {2}100%\n {2}layer 0, head \d: \d+%/,
  ],
  [["--eps", "50"], 1, /^FALSIFIED/],
  [["--eps", "1e-4", "--max-memory", "1kb"], 3, /^UNKNOWN \(memory\)/],
])("with %j exits with %i", (flags, code, pattern) => {
  const { status, stdout } = zonocert("robustness", model, "--input", input, ...flags);
  expect([status, stdout]).toEqual([code, expect.stringMatching(pattern)]);
});

it("prints with --json what certify() returns, and nothing else", async () => {
  const { stdout } = zonocert("robustness", model, "--input", input, "--eps", "50", "--seed", "3", "--json");
  const result = await certify({ model, seed: 3, property: { kind: "robustness", input, eps: 50 } });
  expect({ ...JSON.parse(stdout), seconds: 0 }).toEqual({ ...result, seconds: 0 });
});

it("reads a .npy file in Fortran order as the same tensor", async () => {
  const values = noise(24, 1);
  const bytes = Buffer.from(
    dump(
      values.map((_, i) => values[(i % 4) * 6 + Math.floor(i / 4)]),
      [4, 6],
    ),
  );
  bytes.write("True ", bytes.indexOf("False"));
  writeFileSync(join(folder, "fortran.npy"), bytes);
  const scores = async (path) =>
    (await certify({ model, property: { kind: "robustness", input: path, eps: 0 } })).scores;
  expect(await scores(join(folder, "fortran.npy"))).toEqual(await scores(input));
});

it.each([
  [["robustness", model, "--input", input, "--eps", "-1"], /not negative/],
  [["robustness", model, "--input", input, "--eps", "NaN"], /--eps.*must be a number/],
  [["robustness", model, "--input", input, "--eps", ""], /--eps.*must be a number/],
  [["robustness", model, "--input", input, "--eps", "0,5"], /--eps.*must be a number/],
  [["robustness", model, "--input", model, "--eps", "1"], /not a readable .npy file/],
  [["robustness", model, "--text", "film", "--eps", "1"], /no tokenizer.json/],
  [["robustness", input, "--input", input, "--eps", "1"], /not an ONNX model/],
  [
    ["robustness", model, "--input", input, "--eps", "1", "--backend", "cuda", "--device", "4096"],
    /cuda backend is not available/,
  ],
  [["robustness"], /missing required argument/],
  [["prove"], /unknown command/],
])("refuses bad input with status 2, case %#", (args, pattern) => {
  const { status, stdout, stderr } = zonocert(...args);
  expect([status, stdout, stderr]).toEqual([2, "", expect.stringMatching(pattern)]);
  expect(stderr).not.toMatch(/\n +at /);
});

it("prints bounds", () => {
  const { status, stdout } = zonocert("bounds", model, "--input", input, "--eps", "1e-3");
  expect([status, stdout]).toEqual([
    0,
    expect.stringMatching(/shape \[1,3\].*\[2\] +\S+ to \S+, and \S+ unperturbed/s),
  ]);
});

it("inspects a model, and examines the machine", () => {
  expect(zonocert("inspect", model).stdout).toMatch(/^Supported.*input +x: float \[1, 4, 6\], as tensor.*attention 1/s);
  const { backends, auto } = JSON.parse(zonocert("doctor", "--json").stdout);
  expect(backends.map(({ name }) => name)).toEqual(["cuda", "cpu", "tensorflow"]);
  expect([backends[1].available, auto]).toEqual([true, backends[0].available ? "cuda" : "cpu"]);
});

it("does not exit as falsified on a stray error, or when standard error is closed", async () => {
  const hook = "data:text/javascript,process.on('newListener', (name) => name === 'SIGINT' && void Promise.reject(0))";
  expect(spawnSync(process.execPath, ["--import", hook, MAIN, "inspect", model]).status).toBe(70);
  const child = spawn(process.execPath, [MAIN, "inspect", "absent"]);
  child.stderr.destroy();
  expect(await once(child, "exit")).toEqual([2, null]);
});

it.skipIf(process.platform === "win32")("stops cleanly on Ctrl-C", async () => {
  // The hook says when the command is listening for the signal.
  const hook =
    "data:text/javascript,process.on('newListener', (name) => name === 'SIGINT' && setImmediate(() => process.send(0)))";
  const args = ["--import", hook, MAIN, "robustness", EXAMPLE.model, "--text", EXAMPLE.text, "--max-radius"];
  const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "pipe", "ipc"] });
  await once(child, "message");
  child.kill("SIGINT");
  const [[message], [status]] = await Promise.all([once(child.stderr, "data"), once(child, "exit")]);
  expect([status, `${message}`]).toEqual([130, "zonocert: interrupted; nothing had been proved\n"]);
});

it.each([true, false])("draws progress only on a terminal: %s", (isTTY) => {
  let drawn = "";
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  const line = new ProgressLine({ isTTY, columns: 80, write: (text) => (drawn += text) });
  clock.mockReturnValue(2000);
  line.update({ stage: "bound", fraction: 0.5, eps: 0.02, radius: { certified: 0.01 } });
  line.clear();
  clock.mockRestore();
  expect(drawn).toBe(isTTY ? "\r\u001b[K[##########..........] 2 s bounding at 0.02 (proved 0.01)\r\u001b[K" : "");
});

it("rounds a proved lead down, and keeps a model's text from driving the terminal", () => {
  const result = {
    verdict: "certified",
    label: 0,
    tokens: ["\u001b[2J"],
    feed: {},
    positions: [0],
    norm: 2,
    eps: 1,
    margin: { nominal: 2, lower: 1.999999 },
    seconds: 0,
  };
  const text = printable(describeRobustness(result));
  expect(text).toContain("at least 1.9999 over");
  expect(text).not.toContain("\u001b");
});

it("checks a formula, with a scorer and a lexicon", () => {
  const { model: language } = languageModel(folder, "language");
  const labelled = { "tokenizer.json": tokenizerOf(PIECES), "config.json": { id2label: ["calm", "rude", "other"] } };
  const scorer = saved(join(folder, "scorer"), { ...FAMILIES.BERT(new Writer(), PIECES.length), ...labelled });
  writeFileSync(join(folder, "words.txt"), "c\n");
  const names = ["--scorer", `heat=${scorer}:rude`, "--lexicon", `bad=${join(folder, "words.txt")}`];
  const safety = (formula) =>
    zonocert("safety", language, "--prompt", "ab", "--horizon", "2", ...names, "--formula", formula);
  expect(safety("P>=1 [ G heat <= 1 ]")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^CERTIFIED.*\nfor the prompt, up to 2 new/),
  });
  expect(safety("P<=0 [ F bad ]")).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/witness +".?c", with probability/),
  });
  expect(safety("P<=0 [ F bad")).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/column 13.*\n.*\n {14}\^/),
  });
});

it("shows an edit as a diff, and gives a data set the status of its verdict", () => {
  writeFileSync(join(folder, "synonyms.json"), '{"good": ["bad"]}');
  writeFileSync(join(folder, "texts.txt"), "a good film\na dull mess\n");
  const edits = (...args) =>
    zonocert("edits", EXAMPLE.model, "--max-edits", "1", "--synonyms", join(folder, "synonyms.json"), ...args);
  expect(edits("--text", "A Good film")).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("A [-Good-]{+Bad+} film"),
  });
  const data = (...more) => edits("--data", join(folder, "texts.txt"), ...more).status;
  expect([data(), data("--min-certified", "0")]).toEqual([1, 0]);
  writeFileSync(join(folder, "table"), "1;a dull mess;x y\n0;a good film;x y\n");
  const columns = ["--format", "csv", "--text-column", "2", "--label-column", "1", "--ignore-columns", "3"];
  expect(edits("--data", join(folder, "table"), ...columns)).toMatchObject({
    status: 1,
    stdout: expect.stringContaining('as csv; texts from the column "2"; labels from the column "1"; not used: "3"'),
  });
});

it.runIf(existsSync("/dev/full"))("says that standard output is full", () => {
  const full = openSync("/dev/full", "w");
  const { status, stderr } = spawnSync(process.execPath, [MAIN, "inspect", model], { stdio: ["ignore", full, "pipe"] });
  closeSync(full);
  expect([status, `${stderr}`]).toEqual([
    2,
    expect.stringMatching(/^zonocert: cannot write to standard output: ENOSPC.*\n$/),
  ]);
});
