// The process in which instances run. Those that it holds at once have one model.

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
import type { Ending, Hardware, Message, Order } from "./worker.js";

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

/** Instances load one after another, so that those of one model share one copy of it, and with that its plans. */
let loading: Promise<unknown> = Promise.resolve();

async function run({ id, entry: listed, folder, hashes, maxMemory }: Order): Promise<Ending> {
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
  const own = loading.then(() => withModels(entry, hashes.model));
  loading = own.then(
    () => {},
    () => {},
  );
  const { model, property } = await own;
  let row: number | undefined;
  let isShort = false;
  const onProgress = ({ rows, shortage }: Progress): void => {
    if (rows && rows.done !== row) send({ id, kind: "begun" });
    row = rows?.done;
    isShort ||= shortage !== undefined;
  };
  send({ id, kind: "begun" });
  const options = { ...hardware, ...rest, maxMemory: rest.maxMemory ?? maxMemory, model, onProgress };
  const result = await (property.kind === "case"
    ? runCase({ ...options, property })
    : certify({ ...options, property }));
  // A file may have been replaced before it was read.
  await expectSameFiles();
  // At one radius, a proof or a witness is all that was asked for. A search or a box can always be better.
  const isSettled = result.kind === "robustness" && "eps" in result && result.verdict !== "unknown";
  isShort ||= result.reason === "timeout" || result.reason === "memory";
  return { outcome: { result }, isHeldBack: isShort && !isSettled };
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
  process.on("message", async (order: Order) => {
    const { outcome, isHeldBack } = await run(order).catch((error): Ending => {
      const isFault = !(error instanceof InputError);
      return { outcome: { error: messageOf(error), isFault }, isHeldBack: isFault };
    });
    send({ id: order.id, kind: "done", outcome: { ...ran, ...outcome }, isHeldBack });
  });
  send({ id: 0, kind: "ready", backend: device.name, fallback, gpus: device.gpus, bytes: device.availableBytes() });
} catch (error) {
  send({ id: 0, kind: "done", outcome: { error: messageOf(error), isFault: true }, isHeldBack: true });
}
