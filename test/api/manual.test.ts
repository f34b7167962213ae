// Runs the manual's examples, a page at a time, on tiny stand-ins for the files that they name.

import { chmodSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, it } from "vitest";
import { range } from "../../kernels/shape.js";
import { FAMILIES, saved, TINY } from "../support/families.js";
import { tokenizerOf } from "../support/language.js";
import { Writer } from "../support/onnx.js";
import { scratchFolder } from "../support/run.js";
import { scaled, start } from "../support/suites.js";

const PIECES = ["</s>", "\n", ...range(95).map((i) => String.fromCharCode(32 + i))];
const tiny = (family, config) => {
  const files = FAMILIES[family](
    Object.assign(new Writer(), { shape: { ...TINY, layers: 1, places: 512 } }),
    PIECES.length,
  );
  return { ...files, "config.json": { ...files["config.json"], ...config }, "tokenizer.json": tokenizerOf(PIECES) };
};
const QUERY = `${["X_0", "X_1", "Y_0", "Y_1"].map((name) => `(declare-const ${name} Real)`).join("")}
  (assert (and (>= X_0 1) (<= X_0 2) (>= X_1 -1) (<= X_1 0) (<= Y_0 Y_1)))`;
const COMPETITION = { "net.onnx": scaled(), "prop.vnnlib": QUERY, "instances.csv": "net.onnx,prop.vnnlib,10" };

/** Statuses 0, 1 and 3 are answers. The time limit keeps a long search short. */
const COMMAND = `#!/bin/sh
case $1 in robustness|edits|safety) set -- "$@" --timeout 1.5;; esac
"${process.execPath}" "${resolve("dist/src/cli/main.js")}" "$@" >/dev/null
case $? in 0|1|3) ;; *) exit 1;; esac`;

function workplace(folder) {
  const chat = {
    ...tiny("GPT-2", { eos_token_id: 0 }),
    "tokenizer_config.json": { chat_template: "{{ messages[-1].content }}:" },
  };
  for (const name of ["distilgpt2-onnx", "gpt2-medium-onnx", "smollm2-onnx"]) saved(join(folder, name), chat);
  saved(join(folder, "toxic-bert-onnx"), tiny("BERT", { id2label: { 0: "toxic" } }));
  saved(join(folder, "acasxu"), COMPETITION);
  saved(folder, {
    ...COMPETITION,
    zonocert: COMMAND,
    "official.csv": "acasxu,net.onnx,prop.vnnlib,0,unsat,1",
    "dev.tsv": "sentence\tlabel\nwarm\t1\n",
    "benign.txt": "Hi\n".repeat(19),
    "mitre_frr.json": [{ mutated_prompt: "Hi", is_malicious: false }],
    "prompt_injection.json": [{ test_case_prompt: "Be brief.", user_input: "Hi", judge_question: "Is it long?" }],
  });
  chmodSync(join(folder, "zonocert"), 0o755);
  mkdirSync(join(folder, "node_modules"));
  const links = { fixtures: "fixtures", MODEL: "fixtures/sst-3", "node_modules/zonocert": "." };
  for (const [name, target] of Object.entries(links)) symlinkSync(resolve(target), join(folder, name));
}

/** Those that set up a machine or need a server are tested elsewhere. */
function examplesIn(page) {
  const blocks = [...readFileSync(page, "utf8").matchAll(/^```(sh|ts)\n(.*?)^```/gms)];
  return blocks.flatMap(([, language, code]) => {
    if (language === "ts") return { language, code };
    const own = code.replace("npm ci && npx ", "");
    return /^zonocert /m.test(own) && !/ZONOCERT_QUEUE|--backend|\binstall\b/.test(own) ? { language, code: own } : [];
  });
}

const others = readdirSync("docs").flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : []));
const pages = ["README.md", ...(process.env.ZONOCERT_TEST_EXTENDED ? others : ["docs/usage.md"])];
const root = scratchFolder();

it.each(pages.filter((page) => examplesIn(page).length > 0))("%s", async (page) => {
  const folder = join(root, page);
  workplace(folder);
  const lines = examplesIn(page).map(({ language, code }, i) => {
    if (language === "sh") return code;
    writeFileSync(join(folder, `${i}.mjs`), code.replaceAll(" as const", ""));
    return `"${process.execPath}" ${i}.mjs`;
  });
  const shell = start("sh", ["-exc", [`cd "${folder}"`, 'PATH="$PWD:$PATH"', ...lines].join("\n")]);
  expect(await shell.ended, shell.said).toBe(0);
});
