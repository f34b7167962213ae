// The process in which instances run, one at a time. Whatever one does to it costs no other.

import { cpus } from "node:os";
import { Worker } from "node:worker_threads";
import { runCase } from "../case.js";
import { certify } from "../certify.js";
import { InputError, messageOf } from "../errors.js";
import { isRemote } from "../model/hub.js";
import { loadModel, type Model } from "../model/model.js";
import { resolveOptions } from "../options.js";
import type { Progress } from "../search/job.js";
import { version } from "../version.js";
import type { Entry } from "./entries.js";
import { Hasher, located, mapPaths } from "./files.js";
import type { Hardware, Message, Outcome, Task } from "./pool.js";

/** Beside the models of the newest instance, others stay loaded while their files are within these limits. */
const [KEPT_BYTES, KEPT_MODELS] = [2 ** 26, 64];

const [hasher, hardware] = [new Hasher(), JSON.parse(process.argv[2]) as Hardware];
const loaded = new Map<string, { model: Model; bytes: number }>();
const send = (message: Message): unknown => process.send?.(message);

/** The instance's model and property, with the scorers and the judge loaded too. `own` is its model's hash. */
async function withModels(entry: Entry, own: string): Promise<{ model: Model; property: Entry["property"] }> {
  const needed = new Set([own]);
  await mapPaths(entry, String, async (source) => needed.add((await hasher.model(source)).hash));
  const idle = [...loaded].filter(([hash]) => !needed.has(hash));
  let total = idle.reduce((sum, [, { bytes }]) => sum + bytes, 0);
  for (const [hash, { model, bytes }] of idle) {
    if (total <= KEPT_BYTES && loaded.size < KEPT_MODELS) break;
    model.dispose();
    loaded.delete(hash);
    total -= bytes;
  }
  const modelFor = async (source: string, tokenizer?: string): Promise<Model> => {
    const { hash, bytes } = await hasher.model(source, tokenizer);
    const pinned = isRemote(source) ? (await hasher.fetched(source)).pinned : source;
    const found = loaded.get(hash) ?? { model: await loadModel(pinned, { tokenizer }), bytes };
    loaded.set(hash, found);
    return found.model;
  };
  return {
    model: loaded.get(own)?.model ?? (await modelFor(entry.model, entry.tokenizer)),
    property: await mapPaths(entry, String, modelFor),
  };
}

async function run({ entry: listed, folder, hashes }: Task): Promise<Outcome> {
  const entry = await located(listed, folder);
  const { name, model: _, tokenizer, ...rest } = entry;
  /** A failure is no `InputError`, since it is this machine's and not the instance's. */
  const expectSameFiles = async (): Promise<void> => {
    const found = await hasher.of(entry).catch((error) => Promise.reject(new Error(messageOf(error))));
    for (const part of ["model", "property"] as const)
      if (found[part] !== hashes[part]) throw new Error(`the worker's files for the ${part} differ from the suite's`);
  };
  // A worker outlives a suite, and the next may have a newer commit of a model.
  await expectSameFiles().catch(() => {
    hasher.refresh();
    return expectSameFiles();
  });
  const { model, property } = await withModels(entry, hashes.model);
  let row: number | undefined;
  const onProgress = ({ rows }: Progress): void => {
    if (rows && rows.done !== row) send({ kind: "begun" });
    row = rows?.done;
  };
  send({ kind: "begun" });
  const options = { ...hardware, ...rest, maxMemory: rest.maxMemory ?? hardware.maxMemory, model, onProgress };
  const result = await (property.kind === "case"
    ? runCase({ ...options, property })
    : certify({ ...options, property }));
  // A file may have been replaced before it was read.
  await expectSameFiles();
  return { result };
}

// A process that hangs cannot see its parent go, so a thread looks out for that.
const WATCH = `setInterval(() => process.ppid === ${process.ppid} || process.kill(process.pid, "SIGKILL"), 1000)`;
new Worker(WATCH, { eval: true }).unref();
process.on("disconnect", () => process.exit());
// Ctrl-C reaches the whole group, and the parent decides what it means.
process.on("SIGINT", () => {});
try {
  const { device, fallback } = await resolveOptions(hardware);
  const machine = `${cpus()[0]?.model} × ${cpus().length}, ${device.description}`;
  const ran = { machine, versions: { zonocert: version, node: process.versions.node } };
  process.on("message", async (task: Task) => {
    const outcome = await run(task).catch((error) => ({
      error: messageOf(error),
      isFault: !(error instanceof InputError),
    }));
    send({ kind: "done", outcome: { ...ran, ...outcome } });
  });
  send({ kind: "ready", backend: device.name, fallback, gpus: device.gpus, bytes: device.availableBytes() });
} catch (error) {
  send({ kind: "done", outcome: { error: messageOf(error), isFault: true } });
}
