// The process in which instances run, one at a time. Whatever one does to it costs no other.

import { cpus } from "node:os";
import { Worker } from "node:worker_threads";
import { certify } from "../certify.js";
import { InputError, messageOf } from "../errors.js";
import { loadModel, type Model } from "../model/model.js";
import { resolveOptions } from "../options.js";
import type { Progress } from "../search/job.js";
import { version } from "../version.js";
import { Hasher, located } from "./files.js";
import type { Hardware, Message, Outcome, Task } from "./pool.js";

/** Beside the newest model, others stay loaded while their files are within these limits. */
const [KEPT_BYTES, KEPT_MODELS] = [2 ** 26, 64];

const [hasher, hardware] = [new Hasher(), JSON.parse(process.argv[2]) as Hardware];
const loaded = new Map<string, { model: Model; bytes: number }>();
const send = (message: Message): unknown => process.send?.(message);

async function modelFor(hash: string, bytes: number, source: string, tokenizer?: string): Promise<Model> {
  let own = loaded.get(hash);
  loaded.delete(hash);
  let total = [...loaded.values()].reduce((sum, other) => sum + other.bytes, bytes);
  for (const [key, other] of loaded) {
    if (total <= KEPT_BYTES && loaded.size < KEPT_MODELS) break;
    other.model.dispose();
    loaded.delete(key);
    total -= other.bytes;
  }
  own ??= { model: await loadModel(source, { tokenizer }), bytes };
  loaded.set(hash, own);
  return own.model;
}

async function run({ entry: listed, folder, hashes }: Task): Promise<Outcome> {
  const entry = await located(listed, folder);
  const { name, model: source, tokenizer, ...rest } = entry;
  /** Returns the model's bytes. A failure is no `InputError`, since it is this machine's and not the instance's. */
  const expectSameFiles = async (): Promise<number> => {
    const found = await hasher.of(entry).catch((error) => Promise.reject(new Error(messageOf(error))));
    for (const part of ["model", "property"] as const)
      if (found[part] !== hashes[part]) throw new Error(`the worker's files for the ${part} differ from the suite's`);
    return found.bytes;
  };
  const model = await modelFor(hashes.model, await expectSameFiles(), source, tokenizer);
  let row: number | undefined;
  const onProgress = ({ rows }: Progress): void => {
    if (rows && rows.done !== row) send({ kind: "begun" });
    row = rows?.done;
  };
  send({ kind: "begun" });
  const result = await certify({
    ...hardware,
    ...rest,
    maxMemory: rest.maxMemory ?? hardware.maxMemory,
    model,
    onProgress,
  });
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
  const { device } = await resolveOptions(hardware);
  const machine = `${cpus()[0]?.model} × ${cpus().length}, ${device.description}`;
  const ran = { machine, versions: { zonocert: version, node: process.versions.node } };
  process.on("message", async (task: Task) => {
    const outcome = await run(task).catch((error) => ({
      error: messageOf(error),
      isFault: !(error instanceof InputError),
    }));
    send({ kind: "done", outcome: { ...ran, ...outcome } });
  });
  send({ kind: "ready", backend: device.name, gpus: device.gpus, bytes: device.availableBytes() });
} catch (error) {
  send({ kind: "done", outcome: { error: messageOf(error), isFault: true } });
}
