// Suites: their files, resuming, and what happens when a process or a disk fails. They fork, so they use the build.

import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { dump } from "npyjs";
import { expect, it } from "vitest";
import { certify, runSuite } from "../../dist/src/index.js";
import { saved } from "../support/families.js";
import { EXAMPLE, scratchFolder } from "../support/run.js";
import {
  expectedVerdicts,
  lines,
  numbered,
  resultsOf,
  scaled,
  start,
  textOf,
  until,
  verdictsOf,
  zonocert,
} from "../support/suites.js";

const folder = scratchFolder();
const model = resolve(EXAMPLE.model);

it("runs each kind of property as certify() does, with paths from the suite's folder", async () => {
  const edits = { kind: "edits", text: "a good film", maxEdits: 1, synonyms: "words.json" };
  const instances = [
    { model: "net.onnx", property: { kind: "bounds", input: [1, 0], eps: 0.5 } },
    { name: "=1+1", model, property: edits },
    { model, property: { kind: "robustness", data: "texts.txt", eps: 1e-4 } },
    { model: "absent.onnx", property: edits },
  ];
  const own = saved(join(folder, "kinds"), {
    "net.onnx": scaled(),
    "words.json": { good: ["bad"] },
    "texts.txt": "a good film\n",
    "suite.json": { defaults: { seed: 3 }, instances },
  });
  const options = { file: join(own, "suite.json"), out: join(own, "out") };
  expect(await runSuite(options)).toMatchObject({
    counts: { certified: 2, falsified: 1, error: 1 },
    errors: [expect.stringMatching(/absent/)],
  });
  const { seconds, ...direct } = await certify({ model, property: { ...edits, synonyms: join(own, "words.json") } });
  const hash = expect.stringMatching(/^[\da-f]{64}$/);
  expect(resultsOf(options.out)[1]).toMatchObject({
    format: 1,
    result: direct,
    options: { seed: 3, timeout: 600 },
    hashes: { model: hash, property: hash },
    versions: { node: process.versions.node },
  });
  expect(textOf(options.out, "results.csv")).toContain(`"'=1+1",0,falsified`);

  writeFileSync(join(own, "words.json"), '{"good": ["great"]}');
  expect(await runSuite(options)).toMatchObject({ resumed: 2, counts: { certified: 3, error: 1 } });
});

it.each([
  [{ model: "m", property: { kind: "robustness", text: "a", esp: 1 } }, /line 2: .* no field "esp"/],
  [{ modle: "m" }, /line 2: an instance has no field "modle"/],
  [{ model: "m", timeout: "9", property: { kind: "vnnlib", query: "q" } }, /line 2: timeout must be/],
  [{ property: { kind: "vnnlib", query: "q" } }, /line 2: model must be/],
])("names the line and the field of a bad instance, before it runs any: %#", async (bad, pattern) => {
  const [file, out] = [join(folder, "bad.jsonl"), join(folder, "bad")];
  writeFileSync(file, lines([{ model: "m", property: { kind: "vnnlib", query: "q" } }, bad]));
  await expect(runSuite({ file, out })).rejects.toThrow(pattern);
  expect(textOf(out)).toBe("");
});

it("stops when another run has taken its folder over, and leaves that one's lock", async () => {
  const { file, out } = numbered(join(folder, "taken"), 3);
  const onProgress = ({ counts }) => counts?.certified && writeFileSync(join(out, "results.lock"), "1 elsewhere");
  await expect(runSuite({ file, out, onProgress })).rejects.toThrow(/taken over/);
  expect([resultsOf(out).length, textOf(out, "results.lock")]).toEqual([1, "1 elsewhere"]);
});

it("resumes after kill -9 and a half-written line, and runs a changed model again", async () => {
  const { file, out } = numbered(join(folder, "killed"), 200);
  const first = zonocert("suite", file, "--out", out);
  await until(() => textOf(out).length > 5000);
  first.kill("SIGSTOP");
  await expect(runSuite({ file, out })).rejects.toThrow(/another suite is writing/);
  first.kill("SIGKILL");
  await first.ended;
  const before = resultsOf(out);
  appendFileSync(join(out, "results.jsonl"), Buffer.from('{"format":1,"name":"é').subarray(0, -1));

  expect([before.length < 200, (await runSuite({ file, out, workers: 2 })).resumed]).toEqual([true, before.length]);
  expect(verdictsOf(out)).toEqual(expectedVerdicts(200));
  expect(textOf(out, "results.csv").split("\n")).toHaveLength(201);

  const whole = textOf(out);
  writeFileSync(join(folder, "killed", "net.onnx"), scaled(-1));
  expect((await runSuite({ file, out })).resumed).toBe(0);
  expect([resultsOf(out)[0].result.label, textOf(out, "earlier.jsonl").endsWith(whole)]).toEqual([1, true]);
});

it("takes back a result that it had set aside, and follows an input file", async () => {
  const own = saved(join(folder, "arrays"), { "net.onnx": scaled() });
  const [file, out] = [join(own, "suite.jsonl"), join(own, "out")];
  writeFileSync(
    file,
    lines([{ name: "=1\n2", model: "net.onnx", property: { kind: "robustness", input: "x.npy", eps: 0.1 } }]),
  );
  const seen = [];
  for (const values of [
    [1, 0],
    [0, 1],
    [1, 0],
  ]) {
    writeFileSync(join(own, "x.npy"), new Uint8Array(dump(Float32Array.from(values), [1, 2])));
    seen.push([(await runSuite({ file, out })).resumed, ...resultsOf(out).map(({ result }) => result.label)]);
  }
  expect(seen).toEqual([
    [0, 0],
    [0, 1],
    [1, 0],
  ]);
  expect(textOf(out, "results.csv")).toContain(`"'=1\n2"`);
});

it("stops when the disk takes no more, and resumes", async () => {
  const { file, out } = numbered(join(folder, "full"), 40);
  const limited = start("bash", [
    "-c",
    `trap "" XFSZ; ulimit -f 8; exec "$@"`,
    "",
    process.execPath,
    "dist/src/cli/main.js",
    "suite",
    file,
    "--out",
    out,
  ]);
  expect([await limited.ended, limited.said]).toEqual([2, expect.stringMatching(/cannot write to .* resumes/)]);
  expect((await runSuite({ file, out })).resumed).toBeGreaterThan(0);
  expect(verdictsOf(out)).toEqual(expectedVerdicts(40));
});

it.runIf(process.platform === "linux").each([
  ["SIGKILL", /ended with SIGKILL/],
  ["SIGSTOP", /hung/],
])("loses only one instance to a worker that gets %s", async (signal, pattern) => {
  const own = join(folder, signal);
  const { file, out } = numbered(own, 2);
  const [defaults, ...quick] = readFileSync(file, "utf8").split(/(?<=\n)/);
  const search = {
    model,
    timeout: 4,
    name: "9",
    property: { kind: "robustness", text: "a warm , funny film", maxRadius: true },
  };
  writeFileSync(file, [defaults, quick[0], lines([{ defaults: {} }, search]), defaults, quick[1]].join(""));
  const suite = zonocert("suite", file, "--out", out);
  await until(() => textOf(out));
  await new Promise((done) => setTimeout(done, 1500));
  process.kill(Number(readFileSync(`/proc/${suite.pid}/task/${suite.pid}/children`, "utf8")), signal);
  await suite.ended;
  expect(verdictsOf(out)).toEqual([...expectedVerdicts(2), [9, undefined]]);
  expect(resultsOf(out)[1].error).toMatch(pattern);
});

it("answers an instance as often as it is listed, and stops at a signal", async () => {
  const { file, out } = numbered(join(folder, "twice"), 3);
  appendFileSync(file, readFileSync(file));
  const stop = new AbortController();
  const onProgress = ({ rows }) => rows.done === 4 && stop.abort("enough");
  await expect(runSuite({ file, out, onProgress, signal: stop.signal })).rejects.toBe("enough");
  expect(await runSuite({ file, out })).toMatchObject({ resumed: 4, counts: { certified: 4, falsified: 2 } });
});
