// Exports pretrained models with Optimum, which must be on the path, and prints the time and memory of bounds on them.
// usage: pretrained.js FOLDER [NAME...]. The exports are kept in FOLDER, and names pick the models that contain them.

import { execFileSync } from "node:child_process";
import { existsSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import sharp from "sharp";
import { openBackend } from "../kernels/backends.js";
import { flopsOf } from "../kernels/gemm.js";
import { certify, type DomainName, loadModel, type RobustnessProperty } from "../src/index.js";
import { measureKernels } from "./kernels.js";
import { figure, gibibytes, header, row } from "./table.js";

interface Case {
  readonly repository: string;
  readonly task: string;
  readonly property: Partial<RobustnessProperty>;
  /** The radius to try in each domain. A search would take several times as long. */
  readonly radii: Partial<Record<DomainName, number>>;
}

const REVIEW = { text: "a warm , funny film", words: ["funny"] };
const WEATHER = { text: "The weather today is", words: ["weather"] };
const STORY = { text: "The weather today is warm, and the sky is", words: ["weather"] };
const GERMAN = { text: "translate English to German: The house is small", words: ["house"] };
const SKY = await sharp({ create: { width: 224, height: 224, channels: 3, background: "skyblue" } })
  .png()
  .toBuffer();
const [CLASSES, TEXT, TRANSLATION] = ["text-classification", "text-generation-with-past", "text2text-generation"];

const caseOf = (repository: string, task: string, property: Case["property"], radii: Case["radii"]): Case => ({
  repository,
  task,
  property,
  radii,
});

const CASES: readonly Case[] = [
  caseOf("distilbert/distilbert-base-uncased-finetuned-sst-2-english", CLASSES, REVIEW, {
    zonotope: 0.003,
    joint: 0.0105,
  }),
  caseOf("unitary/toxic-bert", CLASSES, REVIEW, { zonotope: 1e-3 }),
  caseOf("distilbert/distilgpt2", TEXT, WEATHER, { zonotope: 0.005 }),
  caseOf("HuggingFaceTB/SmolLM2-135M-Instruct", TEXT, WEATHER, { zonotope: 1e-4 }),
  caseOf("google-t5/t5-small", TRANSLATION, GERMAN, { zonotope: 0.01 }),
  caseOf("openai-community/gpt2-medium", TEXT, STORY, { zonotope: 1e-5 }),
  caseOf("google-t5/t5-large", TRANSLATION, GERMAN, { zonotope: 1e-5 }),
  caseOf("google/vit-base-patch16-224", "image-classification", { image: SKY, norm: "inf" }, { zonotope: 1e-7 }),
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

async function measure(path: string, { repository, property, radii }: Case): Promise<void> {
  const [device, start] = [openBackend("auto"), performance.now()];
  const model = await loadModel(path);
  const loading = (performance.now() - start) / 1000;
  const { largeGemm } = await measureKernels(device);
  const [runGemm, counted] = [device.runGemm.bind(device), { flops: 0 }];
  device.runGemm = (gemm, operands) => {
    counted.flops += flopsOf(gemm);
    runGemm(gemm, operands);
  };
  for (const [domain, eps] of Object.entries(radii) as [DomainName, number][]) {
    counted.flops = 0;
    const asked = { kind: "robustness", ...property, eps } as const;
    const { verdict, seconds, tokens } = await certify({ model, domain, timeout: 4 * 3600, property: asked });
    row([
      basename(repository),
      `${tokens?.length ?? ""}`,
      `${figure(loading)} s`,
      `\`${domain}\``,
      `${verdict} at ${eps}`,
      `${figure(seconds)} s`,
      `${Math.round((100 * counted.flops) / seconds / largeGemm)}% of ${Math.round(largeGemm / 1e9)}`,
      gibibytes(process.resourceUsage().maxRSS * 1024),
    ]);
  }
}

const [folder, ...names] = process.argv.slice(2);
const alone = CASES.find(({ repository }) => repository === names[0] && names.length === 1);
if (alone) await measure(exported(folder, alone), alone);
else {
  header(["Model", "Tokens", "Loading", "Domain", "Verdict", "Time", "GEMM rate, GFLOP/s", "Peak memory"]);
  // Each has a process of its own, so that its peak memory is its own.
  for (const { repository } of CASES.filter(
    (own) => names.length === 0 || names.some((name) => own.repository.includes(name)),
  ))
    execFileSync(process.execPath, [fileURLToPath(import.meta.url), folder, repository], { stdio: "inherit" });
}
