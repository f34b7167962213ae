// Keeps two runs out of one folder.

import { existsSync, readFileSync, rmSync, statSync, utimes, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { isAlive } from "../alive.js";

/** The folders that this process is writing to. Its own id in any other lock is left from an earlier process. */
const held = new Set<string>();

/** A lock is touched this often, in milliseconds, and one that is this old is left from a run that died. */
const [HEARTBEAT, STALE] = [10_000, 120_000];

function isRunning(path: string): boolean {
  const [pid, host] = readFileSync(path, "utf8").split(" ");
  if (Date.now() - statSync(path).mtimeMs > STALE) return false;
  if (host !== hostname()) return Boolean(host);
  return Number(pid) === process.pid ? held.has(path) : isAlive(Number(pid));
}

export const isHeld = (path: string): boolean => existsSync(path) && isRunning(path);

export interface Lock {
  /** A run that was suspended for long may find that another has taken over. */
  isOwn(): boolean;
  release(): void;
}

/** Takes a lock that is not held. */
export function hold(path: string): Lock {
  if (existsSync(path)) rmSync(path);
  const owner = `${process.pid} ${hostname()}`;
  writeFileSync(path, owner, { flag: "wx" });
  const isOwn = (): boolean => existsSync(path) && readFileSync(path, "utf8") === owner;
  held.add(path);
  const heartbeat = setInterval(() => utimes(path, new Date(), new Date(), () => {}), HEARTBEAT).unref();
  const release = (): void => {
    clearInterval(heartbeat);
    if (isOwn()) rmSync(path);
    held.delete(path);
  };
  return { isOwn, release };
}
