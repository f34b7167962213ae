// Tiny language models with a tokenizer, and their whole trees of texts by onnxruntime.

import { join } from "node:path";
import { range } from "../../kernels/shape.js";
import { FAMILIES, feedsFor, saved, tokenFeed } from "./families.js";
import { oracle, Writer } from "./onnx.js";

export const PIECES = ["</s>", "a", "b", ".", " ", "c"];

/** One token for each piece. With `bytes`, they are in the byte-level alphabet. */
export const tokenizerOf = (pieces, bytes = false) => ({
  added_tokens: [{ id: 0, content: pieces[0], special: true }],
  normalizer: null,
  pre_tokenizer: null,
  post_processor: null,
  decoder: { type: bytes ? "ByteLevel" : "Fuse" },
  model: { type: "BPE", vocab: Object.fromEntries(pieces.map((piece, id) => [piece, id])), merges: [] },
});

export function languageModel(folder, name, { family = "GPT-2", seed = 1, shape = undefined, files: more = {} } = {}) {
  const own = FAMILIES[family](Object.assign(new Writer({ seed }), { shape }), PIECES.length);
  const files = {
    ...own,
    "config.json": { ...own["config.json"], eos_token_id: 0 },
    "tokenizer.json": tokenizerOf(PIECES),
    ...more,
  };
  return { files, model: saved(join(folder, name), files) };
}

/** The next token's logits after `ids`, for this prompt. */
export async function logitsAfter(files, prompt, ids, extra = {}) {
  const [first, second] = Object.values(files).filter(Buffer.isBuffer);
  const feeds = { ...feedsFor(second ? prompt : [...prompt, ...ids]), ...extra };
  let result = await oracle(first, feeds);
  if (second) {
    const own = { input_ids: tokenFeed([0, ...ids]), encoder_hidden_states: ["float32", result.values, result.shape] };
    result = await oracle(second, { ...feeds, ...own });
  }
  return result.values.slice(-result.shape.at(-1));
}

export function softmax(logits) {
  const weights = logits.map((logit) => Math.exp(logit - Math.max(...logits)));
  return weights.map((weight) => weight / weights.reduce((a, b) => a + b));
}

/** Each node has its `text`, and its `children` with their probabilities `p`. */
export async function treeOf(logitsOf, horizon, ids = []) {
  const done = ids.at(-1) === 0;
  const node = { ids, done, text: ids.map((id) => (id === 0 ? "" : PIECES[id])).join(""), children: [] };
  if (done || ids.length === horizon) return node;
  const p = softmax(await logitsOf(ids));
  for (const id of range(p.length))
    node.children.push({ p: p[id], ...(await treeOf(logitsOf, horizon, [...ids, id])) });
  return node;
}

/** The mean of `value` over the paths from a node, each a list of nodes. */
export const meanOver = (node, value, path = [node]) =>
  node.children.length === 0
    ? Number(value(path))
    : node.children.reduce((sum, child) => sum + child.p * meanOver(child, value, [...path, child]), 0);

export const idsOf = (text) => [...text].map((piece) => PIECES.indexOf(piece));
