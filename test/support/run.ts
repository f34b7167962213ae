// Shortcuts from an expression or a model to numbers.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { compile } from "../../kernels/plan.js";
import { Program } from "../../kernels/program.js";
import { sizeOf } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { hostOf } from "../../src/graph/host.js";
import { lower } from "../../src/graph/lower.js";
import { optimise } from "../../src/graph/optimise.js";
import { readOnnx } from "../../src/onnx/read.js";
import { normal } from "../../src/search/random.js";

export const EXAMPLE = { model: "fixtures/sst-3", text: "a warm , funny , engaging film ." };

/** On a machine with a GPU, this is the cuda backend. */
export const load = (outputs, device = openBackend("auto"), narrowing = undefined) =>
  new Program(finish(compile(outputs, narrowing)), device);

export async function run(outputs, inputs = {}, device = undefined, narrowing = undefined) {
  const program = load(outputs, device, narrowing);
  try {
    return await program.run(inputs);
  } finally {
    program.dispose();
  }
}

/** Normal values that float32 holds exactly. */
export function noise(size, seed) {
  const next = normal(seed);
  return Float64Array.from({ length: size }, () => Math.fround(next()));
}

export const random = (shape, seed) => Tensor.data(noise(sizeOf(shape), seed), shape);

/** The optimised graph of a model with one float input, and a seeded point for it. */
export async function graphOf(bytes, seed = 7) {
  const model = await readOnnx(bytes);
  const [{ name, shape }] = model.inputs;
  const centre = noise(sizeOf(shape), seed);
  const feed = { main: name, values: new Map([[name, hostOf(centre, shape)]]) };
  const { builder, input, output, outputShape } = finish(lower(model, feed, model.outputs[0].name));
  const x = Tensor.input("x", [input.rows, input.width]);
  return {
    root: finish(optimise(output, builder)),
    x,
    centre,
    outputShape,
    feeds: { [name]: ["float32", centre, shape] },
  };
}

export function expectClose(actual, expected, tolerance) {
  expect(actual.length).toBe(expected.length);
  const errors = Array.from(expected, (value, i) => Math.abs(actual[i] - value) / (1 + Math.abs(value)));
  expect(errors.reduce((a, b) => Math.max(a, b), 0)).toBeLessThanOrEqual(tolerance);
}

/** A folder that is removed after the file's tests. */
export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "zonocert-"));
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
