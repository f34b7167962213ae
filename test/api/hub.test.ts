// `hf:` sources, against a stand-in for the Hub on this machine.

import { once } from "node:events";
import { mkdtempSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, it, vi } from "vitest";
import { certify, inspect, loadModel } from "../../src/index.js";
import { t5 } from "../support/families.js";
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
};

let requests;
let cache;
let onFile;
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
    const [, repository, file] = /^\/(.*)\/resolve\/abc\/(.*)$/.exec(request.url);
    onFile(response, Buffer.from(REPOSITORIES[repository][file]));
  });
  const hub = await listen((request, response) => {
    requests.push([request.url, request.headers.authorization]);
    const files = REPOSITORIES[request.url.replace("/api/models/", "")];
    if (files)
      response.end(
        JSON.stringify({
          sha: "abc",
          pipeline_tag: "text-generation",
          siblings: Object.keys(files).map((rfilename) => ({ rfilename })),
        }),
      );
    else if (request.url.includes("/resolve/")) response.writeHead(302, { location: storage + request.url }).end();
    else response.writeHead(401).end();
  });
  vi.stubEnv("HF_ENDPOINT", hub);
  vi.stubEnv("HF_TOKEN", "secret");
});

beforeEach(() => {
  [requests, cache, onFile] = [[], mkdtempSync(join(folder, "cache")), (response, body) => response.end(body)];
  vi.stubEnv("ZONOCERT_CACHE", cache);
});

afterAll(() => {
  vi.unstubAllEnvs();
  for (const server of servers) server.close().closeAllConnections();
});

const cachedFiles = () =>
  readdirSync(cache, { recursive: true, withFileTypes: true })
    .flatMap((entry) => (entry.isFile() ? entry.name : []))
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
  expect([(await inspect("hf:us/tiny")).supported, requests]).toEqual([true, []]);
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

it("leaves nothing after a dropped connection or an abort", async () => {
  const half = (response, body, then) =>
    response.writeHead(200, { "content-length": body.length }).write(body.subarray(0, 999), then);
  onFile = (response, body) => half(response, body, () => response.destroy());
  await expect(loadModel("hf:us/tiny")).rejects.toThrow(/cannot download hf:us\/tiny/);
  onFile = half;
  const stop = new AbortController();
  await expect(loadModel("hf:us/tiny", { signal: stop.signal, onProgress: () => stop.abort("stopped") })).rejects.toBe(
    "stopped",
  );
  expect(cachedFiles()).toEqual([]);
});

it.each([
  ["hf:us/torch", "optimum-cli export onnx -m us/torch --task text-generation torch-onnx"],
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
