// Requests to the Hugging Face Hub: with its token, through any proxy, tried again when they fail, and resumed.

import { createWriteStream } from "node:fs";
import { readFile, rm, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { setTimeout } from "node:timers/promises";
import type { Response } from "undici";
import type { Progress } from "../search/job.js";

export interface FetchOptions {
  /** Rejects the call with the signal's reason. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

/** In a row, with no byte gained. Each wait is twice the last, unless the Hub names one. */
const [MOST_ATTEMPTS, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS] = [5, 0.25, 300];

/** Another attempt will not mend it. */
class Refusal extends Error {}

class Busy extends Error {
  constructor(
    status: number,
    readonly seconds?: number,
  ) {
    super(`the Hub answered ${status}`);
  }
}

export const isSet = (variable: string): boolean => /^(1|on|yes|true)$/i.test(process.env[variable] ?? "");

/** Where huggingface_hub looks: the environment, and then the file that `hf auth login` writes. */
async function tokenOf(): Promise<string | undefined> {
  const { HF_TOKEN, HUGGING_FACE_HUB_TOKEN, HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME } = process.env;
  const home = HF_HOME || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "huggingface");
  const path = (HF_TOKEN_PATH || join(home, "token")).replace(/^~(?=[/\\])/, homedir());
  const stored = async (): Promise<string> =>
    isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? "" : readFile(path, "utf8").catch(() => "");
  const token = (HF_TOKEN || HUGGING_FACE_HUB_TOKEN || (await stored())).trim();
  // fetch would quote it in its error.
  if (token && !/^[!-~]+$/.test(token))
    throw new Refusal("HF_TOKEN, or the stored token, holds characters that no token has");
  return token || undefined;
}

/** curl and Python take a proxy with no scheme for HTTP. */
function proxyFor(scheme: "http" | "https"): string {
  const names = [`${scheme}_proxy`, "all_proxy"].flatMap((name) => [name, name.toUpperCase()]);
  const name = names.find((own) => process.env[own]);
  const given = name ? `${process.env[name]}` : "";
  const proxy = !given || given.includes("://") ? given : `http://${given}`;
  // It may hold a password, so it is not quoted.
  if (proxy && !URL.canParse(proxy)) throw new Refusal(`${name} is not a URL`);
  return proxy;
}

/** `use` gets any answer but an error, and the connection ends with it. */
async function request<T>(
  path: string,
  headers: Record<string, string>,
  signal: AbortSignal | undefined,
  use: (response: Response) => Promise<T>,
): Promise<T> {
  const endpoint = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/$/, "");
  if (endpoint.includes("@")) throw new Refusal("HF_ENDPOINT cannot hold a user or a password; set HF_TOKEN");
  const [token, { EnvHttpProxyAgent, fetch }] = [await tokenOf(), await import("undici")];
  const proxies = { httpProxy: proxyFor("http"), httpsProxy: proxyFor("https"), proxyTunnel: false };
  const dispatcher = new EnvHttpProxyAgent(proxies);
  try {
    // fetch drops the token when a redirect leaves the Hub.
    const response = await fetch(`${endpoint}/${path}`, {
      headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) },
      signal,
      dispatcher,
    });
    const { ok, status } = response;
    if (ok || (status === 416 && headers.range)) return await use(response);
    if (status === 429 || status >= 500)
      throw new Busy(status, Number(response.headers.get("retry-after")) || undefined);
    const advice = "; check the name and the revision, and set HF_TOKEN or run hf auth login if it is private or gated";
    throw new Refusal(`the Hub answered ${status}${[401, 403, 404].includes(status) ? advice : ""}`);
  } finally {
    await dispatcher.destroy();
  }
}

/** `gained` says how much has been done, which starts the count of attempts again whenever it grows. */
async function retried<T>(attempt: () => Promise<T>, signal?: AbortSignal, gained = async () => 0): Promise<T> {
  for (let [failures, best] = [0, await gained()]; ; ) {
    try {
      return await attempt();
    } catch (error) {
      const now = await gained();
      failures = now > best ? 1 : failures + 1;
      best = Math.max(best, now);
      // The network's errors come as TypeError, and those of the disk do not.
      if (failures === MOST_ATTEMPTS || !(error instanceof Busy || error instanceof TypeError)) throw error;
      const seconds = (error instanceof Busy && error.seconds) || FIRST_WAIT_SECONDS * 2 ** (failures - 1);
      await setTimeout(1000 * Math.min(seconds, LONGEST_WAIT_SECONDS), undefined, { signal });
    }
  }
}

export const getJsonOnce = (path: string, signal?: AbortSignal): Promise<unknown> =>
  request(path, {}, signal, (response) => response.json());

export const getJson = (path: string, signal?: AbortSignal): Promise<unknown> =>
  retried(() => getJsonOnce(path, signal), signal);

/** Goes on from what `target` holds, which must be the start of the same file. */
export async function download(path: string, target: string, { signal, onProgress }: FetchOptions): Promise<void> {
  const held = async (): Promise<number> => (await stat(target).catch(() => undefined))?.size ?? 0;
  const attempt = async (): Promise<void> => {
    const start = await held();
    const headers = { "accept-encoding": "identity", ...(start > 0 && { range: `bytes=${start}-` }) };
    await request(path, headers, signal, async ({ status, headers: answer, body }) => {
      const isResumed = status === 206 && answer.get("content-range")?.startsWith(`bytes ${start}-`);
      if (status !== 200 && !isResumed) {
        await rm(target, { force: true });
        throw new Busy(status);
      }
      let received = isResumed ? start : 0;
      const length = received + (Number(answer.get("content-length")) || Number.POSITIVE_INFINITY);
      let failure: unknown;
      // What has arrived is written even if the rest never does.
      async function* counted(): AsyncGenerator<Uint8Array> {
        try {
          for await (const chunk of body ?? []) {
            received += chunk.length;
            yield chunk;
            onProgress?.({ stage: "download", fraction: Math.min(1, received / length) });
          }
        } catch (error) {
          failure = error;
        }
      }
      await pipeline(counted, createWriteStream(target, { flags: isResumed ? "a" : "w", flush: true }));
      if (failure !== undefined) throw failure;
    });
  };
  await retried(attempt, signal, held);
}
