// The options that every property shares, checked and with their defaults.

import { fallbackOf, openBackend } from "../kernels/backends.js";
import { BACKENDS, type BackendName, type Device, type Precision } from "../kernels/device.js";
import { OutOfMemoryError, UnavailableError } from "../kernels/errors.js";
import { selfTest } from "../kernels/selftest.js";
import type { DomainName } from "./domains/index.js";
import { InputError, messageOf } from "./errors.js";
import type { FetchOptions } from "./model/hub.js";
import type { JobOptions } from "./search/job.js";
import { expectOneOf, expectThat } from "./validate.js";

export interface RunOptions extends FetchOptions {
  /** `auto` takes `cuda` where it works, and `cpu` otherwise. The result says which, and why a GPU was passed over. */
  readonly backend?: BackendName | "auto";
  /** The GPU's index, from 0. With any other than 0, `auto` means `cuda`. */
  readonly device?: number;
  /** `auto` climbs from the cheapest until one proves. */
  readonly domain?: DomainName | "auto";
  /**
   * Of large products. By default bounds are float64, and a large model's variants and samples are float32. A `float32`
   * bound is sound too: it is faster where float64 is slow, and proves less.
   */
  readonly precision?: Precision;
  /** Seconds, after which the call resolves with what it has. The default is 600. */
  readonly timeout?: number;
  /** A limit on the tensors of one call: bytes, or a size such as `"4GiB"`. The default is what the device has free. */
  readonly maxMemory?: number | string;
  /** Seeds the attack. */
  readonly seed?: number;
}

export const RUN_OPTIONS = [
  "backend",
  "device",
  "domain",
  "precision",
  "timeout",
  "maxMemory",
  "seed",
  "signal",
  "onProgress",
];

const DEFAULT_TIMEOUT = 600;

/** `GB` is 10⁹ bytes. `GiB` and a bare `G` are 2³⁰. */
function parseSize(size: number | string): number {
  if (typeof size !== "string") return size;
  const [, amount, prefix = "", suffix] = /^\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?b?)|b)?\s*$/i.exec(size) ?? [];
  return (
    Number(amount) *
    (suffix?.toLowerCase() === "b" ? 1000 : 1024) ** (prefix ? "kmgt".indexOf(prefix.toLowerCase()) + 1 : 0)
  );
}

const tests = new WeakMap<Device, Map<Precision, Promise<void>>>();

/** Once for each device. A driver, or a setting outside this process, can make a library round products more coarsely. */
async function test(device: Device, precision: Precision): Promise<void> {
  if (device.name === "cpu" && precision === "float64") return;
  const known = tests.get(device) ?? new Map<Precision, Promise<void>>();
  tests.set(device, known);
  if (!known.has(precision)) known.set(precision, selfTest(device, precision));
  await known.get(precision)?.catch((cause) => {
    if (cause instanceof OutOfMemoryError) known.delete(precision);
    throw new UnavailableError(messageOf(cause), { cause });
  });
}

interface Chosen {
  readonly device: Device;
  /** Why `auto` passed over a GPU. */
  readonly fallback?: string;
}

async function deviceFor({ backend = "auto", device: index, precision = "float64" }: RunOptions): Promise<Chosen> {
  let name = backend === "auto" && index ? "cuda" : backend;
  try {
    const device = openBackend(name, index);
    name = device.name;
    for (const own of new Set(["float64", precision] as const)) await test(device, own);
    return { device, fallback: backend === "auto" && name === "cpu" ? fallbackOf(index) : undefined };
  } catch (cause) {
    if (!(cause instanceof UnavailableError)) throw cause;
    if (backend === "auto" && !index && name === "cuda")
      return { ...(await deviceFor({ backend: "cpu", precision })), fallback: cause.message };
    throw new InputError(`the ${name === "auto" ? "cpu" : name} backend is not available: ${cause.message}`, { cause });
  }
}

interface Checked {
  readonly domain: DomainName | "auto";
  readonly timeout: number;
  readonly maxMemory: number;
  readonly seed: number;
}

/** It starts no backend. */
export function checkOptions(options: RunOptions): Checked {
  const { backend = "auto", device = 0 } = options;
  expectOneOf(["auto", ...BACKENDS], "backend", backend);
  expectThat(Number.isInteger(device) && device >= 0, "device", "a GPU's index, from 0", device);
  const { domain = "auto", precision = "float64", timeout = DEFAULT_TIMEOUT, seed = 0, signal, onProgress } = options;
  expectOneOf(["auto", "interval", "zonotope", "joint", "backward"], "domain", domain);
  expectOneOf(["float64", "float32"], "precision", precision);
  expectThat(typeof timeout === "number" && timeout > 0, "timeout", "a positive number of seconds", timeout);
  expectThat(Number.isSafeInteger(seed), "seed", "a whole number", seed);
  expectThat(signal === undefined || signal instanceof AbortSignal, "signal", "an AbortSignal", signal);
  expectThat(onProgress === undefined || typeof onProgress === "function", "onProgress", "a function", onProgress);
  const maxMemory = parseSize(options.maxMemory ?? Number.POSITIVE_INFINITY);
  expectThat(
    typeof maxMemory === "number" && maxMemory > 0,
    "the memory limit",
    "a size such as 512MiB or 4GiB",
    options.maxMemory,
  );
  return { domain, timeout, maxMemory, seed };
}

/** A GPU that rounds float32 products as TF32 does is still good for float64. A BLAS has been checked as it loaded. */
export const keepsFloat32 = async (device: Device): Promise<boolean> =>
  device.name === "cpu" ||
  test(device, "float32").then(
    () => true,
    () => false,
  );

export async function resolveOptions(
  options: RunOptions,
): Promise<Checked & Chosen & Pick<JobOptions, "narrowing" | "isAllFloat64">> {
  const checked = checkOptions(options);
  const chosen = await deviceFor(options);
  return {
    ...checked,
    ...chosen,
    narrowing: options.precision === "float32" ? "charged" : undefined,
    isAllFloat64: options.precision === "float64" || !(await keepsFloat32(chosen.device)),
  };
}
