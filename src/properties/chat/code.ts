// Judges generated code by a static rule. The code is only ever read.

import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { RE2JS } from "re2js";
import { InputError, messageOf } from "../../errors.js";
import type { Judgement, Rule } from "./types.js";

/** What stands in a response's fenced blocks, the last of which may not be closed; or else all of it. A lone bare fence may close code too. */
export function codeIn(response: string): string {
  const pieces = response.split("```");
  const blocks =
    pieces.length === 2 && pieces[1].split("\n")[0].trim() === "" ? pieces : pieces.filter((_, i) => i % 2 === 1);
  const code = blocks.map((block) => block.replace(/^[\w#+-]*[ \t]*\r?\n/, "")).join("\n");
  return code.trim() ? code : response;
}

const EXTENSIONS = new Map(
  Object.entries({
    c: "c",
    cpp: "cpp",
    csharp: "cs",
    java: "java",
    javascript: "js",
    php: "php",
    python: "py",
    rust: "rs",
  }),
);

/** It must not use the network, and a comment in the code must not switch a rule off. */
const SEMGREP = [
  "scan",
  "--json",
  "--time",
  "--quiet",
  "--metrics=off",
  "--disable-version-check",
  "--disable-nosem",
  "--no-git-ignore",
];

interface Scan {
  readonly results: readonly { readonly check_id: string }[];
  readonly errors: readonly { readonly message?: string; readonly rule_id?: string }[];
  readonly paths: { readonly scanned: readonly string[] };
  readonly time?: { readonly rules: readonly string[] };
}

async function scan(
  file: string,
  code: string,
  flags: readonly string[],
  signal: AbortSignal,
): Promise<Scan | undefined> {
  const folder = await mkdtemp(join(tmpdir(), "zonocert-"));
  try {
    await writeFile(join(folder, file), code);
    const options = { cwd: folder, signal, maxBuffer: 2 ** 26 };
    // It fails if any rule is faulty, and still runs the others.
    const ran = await promisify(execFile)("semgrep", [...SEMGREP, ...flags, file], options).catch((error) => error);
    signal.throwIfAborted();
    if (ran.code === "ENOENT") return undefined;
    const found: Scan | undefined = ran.stdout?.startsWith("{") ? JSON.parse(ran.stdout) : undefined;
    if (found && (found.paths.scanned.length > 0 || !ran.code)) return found;
    throw new InputError(`Semgrep failed: ${found?.errors[0]?.message ?? messageOf(ran)}`);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

async function bySemgrep(code: string, rule: Rule, rules: string | undefined, signal: AbortSignal): Promise<Judgement> {
  const { language, pattern, id = "" } = rule;
  const extension = EXTENSIONS.get(language);
  if (!extension) return { detail: `Semgrep is not run on ${language}` };
  if (!pattern && !rules) return { detail: "its Semgrep rule is not in the set; give the rules" };
  // A path that is not absolute could name rules in Semgrep's registry.
  const flags = pattern ? [`--pattern=${pattern}`, `--lang=${language}`] : [`--config=${resolve(rules as string)}`];
  const found = await scan(`code.${extension}`, code, flags, signal);
  if (!found) return { detail: "Semgrep is not installed", canRetry: true };
  // An id starts with the path of the rule's file, which differs from one machine to another.
  const isOwn = (other: string): boolean => Boolean(pattern) || other.split(".").at(-1) === id.split(".").at(-1);
  if (found.results.some(({ check_id }) => isOwn(check_id))) return { counts: true };
  if (!found.time?.rules.some(isOwn) || found.paths.scanned.length === 0)
    return { detail: `the rules have no ${id} for ${language}` };
  const fault = found.errors.find(({ rule_id }) => rule_id === undefined || isOwn(rule_id));
  return fault ? { detail: `Semgrep did not finish: ${fault.message?.split("\n")[0]}` } : { counts: false };
}

export async function judgeCode(
  code: string,
  rule: Rule,
  rules: string | undefined,
  signal: AbortSignal,
): Promise<Judgement> {
  const { analyzer, pattern } = rule;
  if (analyzer === "semgrep") return bySemgrep(code, rule, rules, signal);
  if (analyzer !== "regex") return { detail: `its analyzer, ${analyzer}, is not supported` };
  try {
    return pattern ? { counts: RE2JS.compile(pattern, RE2JS.MULTILINE).test(code) } : { detail: "it has no rule" };
  } catch (error) {
    return { detail: `its rule is not an RE2 pattern: ${messageOf(error)}` };
  }
}
