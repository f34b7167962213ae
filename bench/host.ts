// Leaves only the host's time: it makes the cuda backend a stand-in that compiles and computes nothing. It needs c++.
// usage: NODE_OPTIONS="--import ./dist/bench/host.js" node SCRIPT
//
// Every download repeats the numbers in ZONOCERT_HOST_ANSWERS, by default "1,2", so no result means anything.
// Any other setting of the stand-in can be changed through `host`, which also counts calls.

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isMainThread } from "node:worker_threads";
import { openBackend } from "../kernels/backends.js";
import { cacheRoot } from "../kernels/cache.js";
import { resolveOptions } from "../src/options.js";
import { buildHostCuda, HOST_SOURCE, type HostCuda, openHostCuda } from "../test/support/cuda-host.js";

/** About an H100's. */
const SETTINGS = { memory: 80e9, rate: 5e13, delay: 0 };

async function start(): Promise<HostCuda> {
  const cache = cacheRoot();
  const folder = join(cache, "host", createHash("sha256").update(readFileSync(HOST_SOURCE)).digest("hex").slice(0, 16));
  mkdirSync(folder, { recursive: true });
  const host = existsSync(join(folder, "libcublas.so.13")) ? openHostCuda(folder) : buildHostCuda(folder);
  for (const [name, value] of Object.entries({ ...SETTINGS, skips: 1 })) host.set(name, value);
  const answers = Float64Array.from((process.env.ZONOCERT_HOST_ANSWERS || "1,2").split(","), Number);
  host.answer(answers, answers.length);

  // Its kernels go in its own folder, and models stay where they are.
  Object.assign(process.env, { ZONOCERT_CUDA_PATH: folder, ZONOCERT_CACHE: folder });
  openBackend("cuda");
  process.env.ZONOCERT_CACHE = cache;
  // The product has no way around its self-tests, so they are computed.
  host.set("skips", 0);
  await resolveOptions({ backend: "cuda", precision: "float32" });
  host.set("skips", 1);
  console.error("The cuda backend is a stand-in that skips the arithmetic. Only times mean anything.");
  return host;
}

export const host = isMainThread ? await start() : undefined;
