// Writes an ℓ∞ query on a text model for other verifiers: ONNX from the embeddings on, VNN-LIB, and an instances.csv.

import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { range, sizeOf } from "../../kernels/shape.js";
import { InputError, messageOf } from "../errors.js";
import { valuesOf } from "../graph/host.js";
import { type LoadOptions, loadModel, type ModelSource } from "../model/model.js";
import { cutModel } from "../onnx/cut.js";
import type { Host } from "../onnx/model.js";
import { resolveOptions } from "../options.js";
import { checkRobustness } from "../properties/check.js";
import { chooseQuestion } from "../properties/claims/choose.js";
import { subjectOf } from "../properties/subject.js";
import type { RobustnessProperty } from "../properties/types.js";
import { exactly } from "../properties/vnnlib/linear.js";
import { Job } from "../search/job.js";
import { readBytes } from "../text/read.js";
import { writeWhole } from "../text/write.js";
import { expectFields, expectThat } from "../validate.js";

export interface ExportOptions
  extends LoadOptions,
    Pick<RobustnessProperty, "text" | "pair" | "tokenIds" | "positions" | "words" | "label"> {
  readonly model: ModelSource;
  readonly eps: number;
  /** A folder, in which none of the three files may exist yet. */
  readonly out: string;
  /** Seconds, for instances.csv. The default is 600. */
  readonly timeout?: number;
}

export interface Exported {
  readonly files: readonly string[];
  /** The class that the query asks to lose. */
  readonly label: number;
  readonly positions: readonly number[];
}

const FILES = ["model.onnx", "query.vnnlib", "instances.csv"];

/** Bounds are written in full, with no exponent, so that every reader takes the same box and a fixed input stays a float32. */
function queryOf(
  centre: Float64Array,
  moves: (input: number) => boolean,
  eps: number,
  label: number,
  classes: number,
): string {
  const end = (input: number, sign: number): string =>
    exactly(centre[input])
      .plus(moves(input) ? sign * eps : 0)
      .toFixed()
      .replace(/^-?\d+$/, "$&.0");
  const rivals = range(classes).filter((own) => own !== label);
  const lines = [
    `; Satisfied where class ${label} does not lead, with some embeddings moved by up to ${eps}.`,
    ...range(centre.length).map((i) => `(declare-const X_${i} Real)`),
    ...range(classes).map((i) => `(declare-const Y_${i} Real)`),
    ...range(centre.length).flatMap((i) => [`(assert (<= X_${i} ${end(i, 1)}))`, `(assert (>= X_${i} ${end(i, -1)}))`]),
    "(assert (or",
    ...rivals.map((own) => `    (and (>= Y_${own} Y_${label}))`),
    "))",
  ];
  return `${lines.join("\n")}\n`;
}

export async function exportQuery(options: ExportOptions): Promise<Exported> {
  const {
    model: source,
    out,
    timeout,
    tokenizer,
    signal = new AbortController().signal,
    onProgress = () => {},
    ...region
  } = options;
  expectFields(region, "the argument of exportQuery()", [
    "text",
    "pair",
    "tokenIds",
    "positions",
    "words",
    "label",
    "eps",
  ]);
  const property: RobustnessProperty = { kind: "robustness", ...region };
  checkRobustness(property);
  expectThat(typeof out === "string", "out", "a folder's path", out);
  const [limits, files] = [await resolveOptions({ timeout }), FILES.map((name) => join(out, name))];
  const taken = files.find((file) => existsSync(file));
  if (taken) throw new InputError(`${taken} exists already; export to another folder`);

  const model = await loadModel(source, { tokenizer, signal, onProgress });
  try {
    const subject = await subjectOf(model, property);
    const job = new Job({ ...limits, cache: model.cache, signal, onProgress, deadline: Number.POSITIVE_INFINITY });
    const {
      instance: { network, around },
      claim,
    } = await chooseQuestion(model, subject, property, job);
    const {
      feed: { values, main },
      positions,
    } = subject;
    const [{ paths }, { kept, label = 0 } = {}] = [model.files, claim?.statement];
    if (paths.length !== 1 || !network.embeddings || kept?.kind !== "class")
      throw new InputError("export needs a classifier of text, in one ONNX file that it is given the path of");
    const bytes = await cutModel(await readBytes(paths[0]), paths[0], {
      input: { name: network.embeddings, shape: [...(values.get(main) as Host).shape, around.width] },
      output: { name: network.name, shape: network.outputShape },
      constants: new Map([...values].map(([name, host]) => [name, { shape: host.shape, values: valuesOf(host) }])),
    });
    const query = queryOf(
      around.centre,
      (input) => positions.includes(Math.floor(input / around.width)),
      options.eps,
      label,
      sizeOf(network.outputShape),
    );
    const contents = [bytes, query, `${FILES[0]},${FILES[1]},${limits.timeout}\n`];
    await mkdir(out, { recursive: true }).catch((cause) => {
      throw new InputError(`cannot write to ${out}: ${messageOf(cause)}`, { cause });
    });
    await writeWhole(
      files.map((file, i) => [file, contents[i]]),
      signal,
    );
    return { files, label, positions };
  } finally {
    model.dispose();
  }
}
