// A real model from the Hugging Face Hub. It is 90 MB, so the test runs only where ZONOCERT_TEST_HUB is set.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { certify, loadModel } from "../../src/index.js";
import { fetchModel } from "../../src/model/hub.js";
import { feedsFor } from "../support/families.js";
import { oracle } from "../support/onnx.js";
import { expectClose } from "../support/run.js";

it.runIf(process.env.ZONOCERT_TEST_HUB)("bounds MiniLM's hidden states closely, around onnxruntime's", async () => {
  const { folder } = await fetchModel("hf:Xenova/all-MiniLM-L6-v2", {});
  const [model, text] = [await loadModel(folder), "a funny film"];
  const property = { kind: "bounds", text, words: ["funny"], eps: 1e-3 };
  const { verdict, nominal, lower, upper } = await certify({ model, domain: "zonotope", property });
  const { values } = await oracle(
    readFileSync(join(folder, "model.onnx")),
    feedsFor((await model.tokenizer.encode(text)).ids),
  );
  expect(verdict).toBe("certified");
  expectClose(nominal, values, 1e-4);
  expect(values.filter((value, i) => !(lower[i] < value && value < upper[i] && upper[i] - lower[i] < 0.5))).toEqual([]);
});
