// Suites through a real Redis, which the tests start, stop and start again.

import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { scratchFolder } from "../support/run.js";
import {
  expectedVerdicts,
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
const PASSWORD = "not-for-logs";

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

async function redisAt(port) {
  const redis = start("redis-server", [
    "--port",
    `${port}`,
    "--bind",
    "127.0.0.1",
    "--save",
    "",
    "--dir",
    folder,
    "--requirepass",
    PASSWORD,
  ]);
  await until(() => /Ready to accept/.test(redis.said));
  return Object.assign(redis, { url: `redis://:${PASSWORD}@127.0.0.1:${port}` });
}

describe.runIf(process.env.ZONOCERT_REQUIRE_TOOLS || !spawnSync("redis-server", ["--version"]).error)("a queue", () => {
  it("answers each instance once, though a worker is killed and Redis loses everything", async () => {
    const [{ file, out }, port] = [numbered(join(folder, "rough"), 700), await freePort()];
    const redis = await redisAt(port);
    const [suite, doomed] = [
      zonocert("suite", file, "--out", out, "--queue", redis.url),
      zonocert("worker", "--queue", redis.url),
    ];
    await until(() => textOf(out));
    const survivor = start("env", [`ZONOCERT_QUEUE=${redis.url}`, process.execPath, "dist/src/cli/main.js", "worker"]);
    doomed.kill("SIGKILL");
    await until(() => resultsOf(out).length > 250);
    redis.kill("SIGKILL");
    await redis.ended;
    expect(resultsOf(out).length).toBeLessThan(700);
    await redisAt(port);
    expect(await suite.ended).toBe(0);
    expect(verdictsOf(out)).toEqual(expectedVerdicts(700));
    survivor.kill("SIGINT");
    expect(await survivor.ended).toBe(0);
    expect([suite.said, survivor.said, textOf(out)].join()).not.toContain(PASSWORD);
  });

  it("gives a killed worker's instance to another", async () => {
    const [{ file, out }, { url }] = [numbered(join(folder, "stalled"), 300), await redisAt(await freePort())];
    const [suite, doomed] = [zonocert("suite", file, "--out", out, "--queue", url), zonocert("worker", "--queue", url)];
    await until(() => textOf(out));
    doomed.kill("SIGKILL");
    zonocert("worker", "--queue", url);
    expect([await suite.ended, verdictsOf(out)]).toEqual([0, expectedVerdicts(300)]);
  });

  it("has a worker refuse another model under the same name", async () => {
    const [{ file, out }, { url }, copy] = [
      numbered(join(folder, "here"), 1),
      await redisAt(await freePort()),
      join(folder, "there"),
    ];
    cpSync(join(folder, "here"), copy, { recursive: true });
    writeFileSync(join(copy, "net.onnx"), scaled(-1));
    zonocert("worker", "--queue", url, "--folder", copy);
    await zonocert("suite", file, "--out", out, "--queue", url).ended;
    expect(resultsOf(out)).toMatchObject([{ error: expect.stringMatching(/files for the model differ/) }]);
  });

  it("says why it cannot connect, without the password", async () => {
    const { url } = await redisAt(await freePort());
    const mistyped = zonocert("worker", "--queue", url, `--queu=${url}`);
    expect([await mistyped.ended, mistyped.said.includes(PASSWORD)]).toEqual([2, false]);
    for (const [given, pattern] of [
      [url.replace(PASSWORD, `${PASSWORD}2`), /WRONGPASS/],
      [url.replace("@", "/x@"), /percent-encoded/],
      [url.replace("redis:", "http:"), /must be a URL such as/],
    ]) {
      const worker = zonocert("worker", "--queue", given);
      expect([await worker.ended, worker.said]).toEqual([2, expect.stringMatching(pattern)]);
      expect(worker.said).not.toContain(PASSWORD);
    }
  });
});
