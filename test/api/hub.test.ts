// `hf:` sources, against a stand-in for the Hub on this machine.

import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { createServer, get } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, it, vi } from "vitest";
import { certify, inspect, loadModel } from "../../src/index.js";
import { saved, t5 } from "../support/families.js";
import { onnx, Writer } from "../support/onnx.js";
import { scratchFolder } from "../support/run.js";
import { transformer } from "../support/transformers.js";

const folder = scratchFolder();
const { bytes } = transformer({ ids: true });
const config = JSON.stringify({ id2label: { 0: "a", 1: "b", 2: "c" } });
const split = onnx.ModelProto.decode(bytes);
const weights = split.graph.initializer[0].rawData;
Object.assign(split.graph.initializer[0], {
  rawData: undefined,
  dataLocation: 1,
  externalData: [{ key: "location", value: "weights.bin" }],
});
const pair = t5(new Writer(), { isMerged: true });
const REPOSITORIES = {
  "us/split": {
    "onnx/model.onnx": onnx.ModelProto.encode(split).finish(),
    "onnx/weights.bin": weights,
    "onnx/model.onnx.old/model.onnx": "x",
  },
  "us/page": { "model.onnx": "<html>Sign in</html>" },
  "us/tiny": {
    "onnx/model.onnx": bytes,
    "onnx/model_fp16.onnx": "unused",
    "config.json": config,
    "onnx/model.onnx/../../escape": "x",
  },
  "us/several": { "first.onnx": bytes, "second.onnx": bytes },
  "us/pair": {
    "onnx/encoder_model.onnx": pair["encoder_model.onnx"],
    "onnx/decoder_model_merged.onnx": pair["decoder_model_merged.onnx"],
    "onnx/decoder_with_past_model.onnx": "unused",
    "config.json": JSON.stringify(pair["config.json"]),
  },
  "us/torch": { "model.safetensors": "unused" },
  "us/reranker": { "model.safetensors": "unused" },
  "us/flan": { "model.safetensors": "unused" },
};
const KINDS = {
  "us/torch": { pipeline_tag: "text-generation" },
  "us/reranker": { pipeline_tag: "text-ranking" },
  "us/flan": { config: { architectures: ["T5ForConditionalGeneration"] } },
};

let requests;
let cache;
let onFile;
/** By revision, and the statuses with which the next requests for a listing fail. */
let commits;
let failures;
const listen = async (handler) => {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  servers.push(server);
  return `http://127.0.0.1:${server.address().port}`;
};
const servers = [];

beforeAll(async () => {
  // As on the real Hub, files come from another origin.
  const storage = await listen((request, response) => {
    requests.push(["storage", request.headers.authorization]);
    const [, repository, file] = /^\/(.*)\/resolve\/\w+\/(.*)$/.exec(request.url);
    onFile(response, Buffer.from(REPOSITORIES[repository][file]), request);
  });
  const hub = await listen((request, response) => {
    requests.push([request.url, request.headers.authorization]);
    const [repository, revision = "main"] = request.url.replace("/api/models/", "").split("/revision/");
    const [files, sha] = [REPOSITORIES[repository], commits[decodeURIComponent(revision)]];
    if (files && failures.length > 0) response.writeHead(failures.shift()).end();
    else if (files && sha)
      response.end(
        JSON.stringify({
          sha,
          ...KINDS[repository],
          siblings: Object.keys(files).map((rfilename) => ({ rfilename })),
        }),
      );
    else if (request.url.includes("/resolve/")) response.writeHead(302, { location: storage + request.url }).end();
    else response.writeHead(401).end();
  });
  vi.stubEnv("HF_ENDPOINT", hub);
});

beforeEach(() => {
  [requests, cache, onFile] = [[], mkdtempSync(join(folder, "cache")), (response, body) => response.end(body)];
  [commits, failures] = [{ main: "abc" }, []];
  vi.stubEnv("ZONOCERT_CACHE", cache);
  vi.stubEnv("HF_TOKEN", "secret");
  for (const name of ["http_proxy", "all_proxy", "no_proxy", "HF_HUB_OFFLINE"])
    for (const own of [name, name.toUpperCase()]) vi.stubEnv(own, undefined);
});

afterAll(() => {
  vi.unstubAllEnvs();
  for (const server of servers) server.close().closeAllConnections();
});

const cachedFiles = () =>
  readdirSync(cache, { recursive: true, withFileTypes: true })
    .flatMap((entry) => (entry.isFile() && !entry.name.endsWith(".commit") ? entry.name : []))
    .sort();

it("downloads only what it needs, once, and shows the token to the Hub alone", async () => {
  const stages = new Set();
  const options = {
    model: "hf:us/tiny",
    backend: "cpu",
    property: { kind: "robustness", tokenIds: [1, 2, 3, 4], eps: 1e-4 },
  };
  const result = await certify({ ...options, onProgress: ({ stage }) => stages.add(stage) });
  expect([result.verdict, result.labelName, stages.has("download")]).toEqual(["certified", "abc"[result.label], true]);
  expect(cachedFiles()).toEqual(["config.json", "model.onnx"]);
  expect(requests.map(([, token]) => token)).toEqual(
    requests.map(([url]) => (url === "storage" ? undefined : "Bearer secret")),
  );
  requests = [];
  expect([result.commit, (await inspect("hf:us/tiny")).supported, requests.length]).toEqual(["abc", true, 1]);
});

it("follows a branch while the Hub answers, and holds to a commit with no network", async () => {
  const commitOf = async (source) => (await inspect(source)).commit;
  expect(await commitOf("hf:us/tiny")).toBe("abc");
  Object.assign(commits, { main: "def", "refs/pr/1": "123", v1: "abc" });
  expect(await commitOf("hf:us/tiny")).toBe("def");
  const sources = [
    "hf:us/tiny@v1",
    "hf:us/tiny@refs/pr/1",
    "hf:us/tiny@refs/pr/1/onnx/model.onnx",
    "hf:us/tiny/onnx/model.onnx@v1",
  ];
  expect(await Promise.all(sources.map(commitOf))).toEqual(["abc", "123", "123", "abc"]);
  failures = [503];
  expect(await commitOf("hf:us/tiny")).toBe("def");
  requests = [];
  expect(await commitOf("hf:us/tiny@abc")).toBe("abc");
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect([await commitOf("hf:us/tiny"), requests]).toEqual(["def", []]);
});

it("opens what version 0.2 cached, when the Hub does not answer", async () => {
  saved(join(cache, "models/us/tiny/default"), { "model.onnx": bytes });
  failures = [503];
  expect([(await inspect("hf:us/tiny")).supported, requests.length]).toEqual([true, 1]);
});

it("tries again when the Hub is busy", async () => {
  failures = [429, 502];
  expect((await inspect("hf:us/tiny")).commit).toBe("abc");
});

it("takes the token that hf auth login stores", async () => {
  vi.stubEnv("HF_TOKEN", undefined);
  vi.stubEnv("HF_HOME", saved(join(folder, "home"), { token: "stored\n" }));
  await loadModel("hf:us/tiny");
  expect(requests[0][1]).toBe("Bearer stored");
});

it("goes through a proxy, unless the host is exempt", async () => {
  const seen = [];
  const proxy = await listen((request, response) => {
    seen.push(request.url);
    get(request.url, (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
  });
  vi.stubEnv("HTTP_PROXY", proxy);
  await loadModel("hf:us/tiny");
  expect(seen.length).toBe(requests.length);
  vi.stubEnv("NO_PROXY", "127.0.0.1");
  await loadModel("hf:us/tiny");
  expect(seen.length).toBe(requests.length - 1);
});

it("fetches the external data that the model names, and caches no error page", async () => {
  await expect(loadModel("hf:us/page")).rejects.toThrow(/not an ONNX model/);
  await loadModel("hf:us/split");
  expect(cachedFiles()).toEqual(["model.onnx", "weights.bin"]);
});

it("lets two downloads race", async () => {
  await Promise.all([loadModel("hf:us/several/second.onnx"), loadModel("hf:us/several/second.onnx")]);
  expect(cachedFiles()).toEqual(["second.onnx"]);
});

it.each([true, false])(
  "resumes after an abort and a dropped connection, where ranges are served: %s",
  async (hasRanges) => {
    const [starts, stop] = [[], new AbortController()];
    onFile = (response, body, { url, headers }) => {
      if (!url.endsWith(".onnx")) return response.end(body);
      const asked = Number(/\d+/.exec(headers.range) ?? 0);
      const start = hasRanges ? asked : 0;
      starts.push(asked);
      const range = start > 0 && { "content-range": `bytes ${start}-${body.length - 1}/${body.length}` };
      response.writeHead(range ? 206 : 200, { "content-length": body.length - start, ...range });
      if (starts.length > 2) return response.end(body.subarray(start));
      dropped = response;
      return response.write(body.subarray(start, start + 999));
    };
    let dropped;
    const aborted = loadModel("hf:us/tiny", { signal: stop.signal, onProgress: () => stop.abort("stopped") });
    await expect(aborted).rejects.toBe("stopped");
    expect(cachedFiles()).toEqual(["model.onnx.partial"]);
    const { files } = await loadModel("hf:us/tiny", { onProgress: () => dropped.destroy() });
    expect([starts, cachedFiles()]).toEqual([
      [0, 999, hasRanges ? 1998 : 999],
      ["config.json", "model.onnx"],
    ]);
    expect(readFileSync(files.paths[0]).equals(bytes)).toBe(true);
  },
);

it.each([
  ["hf:us/torch", "optimum-cli export onnx -m us/torch --task text-generation torch-onnx"],
  ["hf:us/reranker", "--task text-classification "],
  ["hf:us/flan", "--task text2text-generation "],
  ["hf:us/tiny@nowhere", "check the name and the revision"],
  ["hf:us/several", "hf:us/several/first.onnx"],
  ["hf:us/private", "set HF_TOKEN"],
  ["hf:us/../tiny", "not of the form"],
])("says what to do about %s", (source, advice) => expect(loadModel(source)).rejects.toThrow(advice));

it("does not quote a password in the endpoint", async () => {
  const endpoint = process.env.HF_ENDPOINT;
  vi.stubEnv("HF_ENDPOINT", endpoint.replace("//", "//me:hush@"));
  const { message } = await loadModel("hf:us/tiny").catch((error) => error);
  vi.stubEnv("HF_ENDPOINT", endpoint);
  expect([message.includes("HF_ENDPOINT"), message.includes("hush")]).toEqual([true, false]);
});

it("fetches an encoder with its decoder", async () => {
  expect(await inspect("hf:us/pair")).toMatchObject({ supported: true, fused: { attention: 5 } });
});
