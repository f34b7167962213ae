// Exports pretrained models with Optimum, which must be on the path, and prints each one's radii, time and memory.
// usage: pretrained.js FOLDER [NAME...]. The exports are kept in FOLDER, and names pick the models that contain them.

import { execFileSync } from "node:child_process";
import { existsSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import sharp from "sharp";
import { certify, loadModel, type RobustnessProperty, type RobustnessResult } from "../src/index.js";
import { figure, gibibytes, header, row } from "./table.js";

interface Case {
  readonly repository: string;
  readonly task: string;
  /** With `eps`, a bound takes too long on a CPU for a search, and that one radius is tried. */
  readonly property: Partial<RobustnessProperty>;
}

const REVIEW = { text: "a warm , funny film", words: ["funny"] };
const WEATHER = { text: "The weather today is", words: ["weather"] };
const STORY = { text: "The weather today is warm, and the sky is", words: ["weather"] };
const GERMAN = { text: "translate English to German: The house is small", words: ["house"] };
const SKY = await sharp({ create: { width: 224, height: 224, channels: 3, background: "skyblue" } })
  .png()
  .toBuffer();
const [CLASSES, TEXT, TRANSLATION] = ["text-classification", "text-generation-with-past", "text2text-generation"];

const CASES: readonly Case[] = [
  {
    repository: "cross-encoder/ms-marco-MiniLM-L6-v2",
    task: CLASSES,
    property: { ...REVIEW, pair: "a comedy", threshold: 0.5 },
  },
  { repository: "distilbert/distilbert-base-uncased-finetuned-sst-2-english", task: CLASSES, property: REVIEW },
  { repository: "unitary/toxic-bert", task: CLASSES, property: { ...REVIEW, eps: 1e-3 } },
  { repository: "distilbert/distilgpt2", task: TEXT, property: WEATHER },
  { repository: "HuggingFaceTB/SmolLM2-135M-Instruct", task: TEXT, property: { ...WEATHER, eps: 1e-3 } },
  { repository: "google-t5/t5-small", task: TRANSLATION, property: GERMAN },
  { repository: "openai-community/gpt2-medium", task: TEXT, property: { ...STORY, eps: 1e-5 } },
  { repository: "google-t5/t5-large", task: TRANSLATION, property: { ...GERMAN, eps: 1e-5 } },
  {
    repository: "google/vit-base-patch16-224",
    task: "image-classification",
    property: { image: SKY, norm: "inf", eps: 1e-7 },
  },
];

function exported(folder: string, { repository, task }: Case): string {
  const path = join(folder, basename(repository));
  if (existsSync(path)) return path;
  execFileSync("optimum-cli", ["export", "onnx", "-m", repository, "--task", task, `${path}.partial`], {
    stdio: ["ignore", 2, 2],
  });
  renameSync(`${path}.partial`, path);
  return path;
}

async function measure(path: string, { repository, property: { eps, ...region } }: Case): Promise<void> {
  const model = await loadModel(path);
  const check = (domain: "interval" | "zonotope", radius?: number): Promise<RobustnessResult> => {
    const property = { kind: "robustness", ...region, eps: radius, maxRadius: radius === undefined } as const;
    return certify({ model, domain, timeout: 4 * 3600, property });
  };
  const { verdict, radius, seconds, tokens } = await check("zonotope", eps);
  const peak = process.resourceUsage().maxRSS * 1024;
  const attacked = (radius ?? (await check("interval")).radius)?.falsified;
  const proved = radius ? `${radius.certified} (search)` : verdict === "certified" ? `${eps}` : `${verdict} at ${eps}`;
  row([
    basename(repository),
    `${tokens?.length ?? ""}`,
    proved,
    `${attacked ?? "none"}`,
    `${figure(seconds)} s`,
    gibibytes(peak),
  ]);
}

const [folder, ...names] = process.argv.slice(2);
const alone = CASES.find(({ repository }) => repository === names[0] && names.length === 1);
if (alone) await measure(exported(folder, alone), alone);
else {
  header(["Model", "Tokens", "Proved", "Attacked", "Time", "Peak memory"]);
  // Each has a process of its own, so that its peak memory is its own.
  for (const { repository } of CASES.filter(
    (own) => names.length === 0 || names.some((name) => own.repository.includes(name)),
  ))
    execFileSync(process.execPath, [fileURLToPath(import.meta.url), folder, repository], { stdio: "inherit" });
}
