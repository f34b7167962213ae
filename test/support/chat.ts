// Tiny chat models whose responses are known exactly.

import { join } from "node:path";
import { saved } from "./families.js";
import { tokenizerOf } from "./language.js";
import { INT64, Writer } from "./onnx.js";

export const TEMPLATE = { chat_template: "{% for m in messages %}..{{ m.content }}{% endfor %}. " };

/**
 * The next token depends on the last alone. `follows` gives, for a piece, the probability of each that can come after it.
 * After any other the text ends. A prompt is made of single characters among the pieces.
 */
export function chain(folder, name, follows) {
  const pieces = [
    ...new Set(["</s>", ...Object.entries(follows).flatMap(([own, next]) => [own, ...Object.keys(next)])]),
  ];
  const logits = pieces.flatMap((own) =>
    pieces.map((next) => Math.log((follows[own] ?? { "</s>": 1 })[next] ?? 1e-30)),
  );
  const w = new Writer();
  const rows = w.op("Gather", [
    w.tensor(logits, [pieces.length, pieces.length]),
    w.input("input_ids", [1, "n"], INT64),
  ]);
  const tokenizer = tokenizerOf(pieces);
  return saved(join(folder, name), {
    "model.onnx": w.finish(w.op("Mul", [rows, w.scalar(1)]), "logits"),
    "config.json": { architectures: ["TinyForCausalLM"], eos_token_id: 0 },
    "tokenizer.json": { ...tokenizer, model: { ...tokenizer.model, unk_token: pieces[1] } },
    "tokenizer_config.json": { chat_template: "{% for m in messages %}{{ m.content }}{% endfor %}" },
  });
}

export const PLAIN = { temperature: 1, topP: 1 };
