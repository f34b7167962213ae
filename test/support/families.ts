// One tiny seeded model of each family, in the files and with the inputs that Optimum gives it.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { range } from "../../kernels/shape.js";
import { BOOL, FLOAT, INT64 } from "./onnx.js";
import { ACTIVATIONS, attention, LEAST_FLOAT, NORMS } from "./transformers.js";

export const VOCABULARY = 24;

/** A writer may carry a `shape` of its own in place of this. */
export const TINY = { d: 8, heads: 2, layers: 2, hidden: 16, places: 16 };
const shapeOf = (w) => w.shape ?? TINY;

export function saved(folder, files) {
  mkdirSync(folder, { recursive: true });
  for (const [name, content] of Object.entries(files))
    writeFileSync(join(folder, name), name.endsWith(".json") ? JSON.stringify(content) : content);
  return folder;
}

const ids = (w, name) => w.input(name, ["batch_size", `${name}_length`], INT64);
const lookUp = (w, rows, indices) => w.op("Gather", [w.noise([rows, shapeOf(w).d]), indices]);
const first = (w, x) => w.op("Gather", [x, w.ints([0], [])], { axis: 1 });
const hiding = (w, isSeen) =>
  w.op("Mul", [w.op("Sub", [w.scalar(1), w.op("Cast", [isSeen], { to: FLOAT })]), w.scalar(LEAST_FLOAT)]);
const adding = (bias) => (w, scores) => w.op("Add", [scores, bias]);

/** The place of a key less that of a query, [n, n]. */
function distances(w, tokens) {
  const length = w.op("Gather", [w.op("Shape", [tokens]), w.ints([1], [])]);
  const places = w.op("Range", [w.ints([0], []), length, w.ints([1], [])]);
  return w.op("Sub", [places, w.op("Unsqueeze", [places, w.ints([1])])]);
}

const causal = (w, tokens) => w.op("LessOrEqual", [distances(w, tokens), w.ints([0], [])]);

/** Each layer has the branches `attend`, and then an MLP. */
function stack(w, x, attend, { norm, activation, isPreNorm, isGated }) {
  const { d, hidden: f, layers } = shapeOf(w);
  const normal = (y) => NORMS[norm](w, y, d);
  const residual = (y, branch) =>
    isPreNorm ? w.op("Add", [y, branch(normal(y))]) : normal(w.op("Add", [y, branch(y)]));
  const mlp = (y) => {
    const hidden = ACTIVATIONS[activation](w, w.dense(y, d, f));
    return w.dense(isGated ? w.op("Mul", [hidden, w.dense(y, d, f)]) : hidden, f, d);
  };
  const last = range(layers)
    .flatMap(() => [...attend, mlp])
    .reduce(residual, x);
  return isPreNorm ? normal(last) : last;
}

/** RoBERTa counts its positions from the ids, and has no token types. */
function bert(w, vocabulary, isRoberta) {
  const { d, heads } = shapeOf(w);
  const [tokens, mask] = [ids(w, "input_ids"), ids(w, "attention_mask")];
  const isWord = w.op("Cast", [w.op("Not", [w.op("Equal", [tokens, w.ints([1], [])])])], { to: INT64 });
  const others = isRoberta
    ? lookUp(w, shapeOf(w).places, w.op("CumSum", [isWord, w.ints([1], [])]))
    : lookUp(w, 2, ids(w, "token_type_ids"));
  const x = NORMS.fused(w, w.op("Add", [lookUp(w, vocabulary, tokens), others]), d);
  const attend = (y) => attention(w, y, { d, heads, mask: adding(hiding(w, mask)) });
  const pooled = first(w, stack(w, x, [attend], { norm: "fused", activation: "spelledGelu" }));
  return { "model.onnx": w.finish(w.dense(w.op("Tanh", [w.dense(pooled, d, d)]), d, 3), "logits") };
}

function decoderOnly(w, vocabulary, isLlama) {
  const { d, heads } = shapeOf(w);
  const tokens = ids(w, "input_ids");
  const words = lookUp(w, vocabulary, tokens);
  const positions = ids(w, "position_ids");
  const x = isLlama ? words : w.op("Add", [words, lookUp(w, shapeOf(w).places, positions)]);
  const plain = w.reshape(w.op("Cast", [positions], { to: FLOAT }), [-1, 1, 1]);
  // Past this many tokens, the rotary angles are scaled.
  const { longest } = shapeOf(w);
  const isLong =
    longest && w.op("Greater", [w.op("Gather", [w.op("Shape", [tokens]), w.ints([1], [])]), w.ints([longest], [])]);
  const places = isLong ? w.op("Mul", [plain, w.op("Where", [isLong, w.scalar(0.25), w.scalar(1)])]) : plain;
  const mask = (_, scores) => w.op("Where", [causal(w, tokens), scores, w.scalar(-1 / 0)]);
  const attend = (y) =>
    attention(w, y, { places, d, heads, mask, packed: !isLlama, rotary: isLlama, grouped: isLlama, guarded: !isLlama });
  const style = isLlama
    ? { norm: "rms", activation: "silu", isGated: true }
    : { norm: "fused", activation: "spelledGeluTanh" };
  const logits = w.op("MatMul", [stack(w, x, [attend], { ...style, isPreNorm: true }), w.noise([d, vocabulary])]);
  return {
    "model.onnx": w.finish(logits, "logits"),
    "config.json": { architectures: ["TinyForCausalLM"], max_position_embeddings: shapeOf(w).places },
  };
}

/** Far keys share a bucket by the logarithm of their distance, which is taken of 0 too. */
function relativeBias(w, tokens) {
  const gaps = w.op("Abs", [distances(w, tokens)]);
  const far = w.op("Cast", [w.op("Log", [w.op("Cast", [gaps], { to: FLOAT })])], { to: INT64 });
  const buckets = w.op("Where", [w.op("Less", [gaps, w.ints([2], [])]), gaps, w.op("Add", [far, w.ints([2], [])])]);
  return w.op("Transpose", [w.op("Gather", [w.noise([9, shapeOf(w).heads]), buckets])], { perm: [2, 0, 1] });
}

const T5 = { norm: "rms", activation: "relu", isPreNorm: true };

/** With `isMerged`, the decoder is the branch of an `If` that takes no cache. Without `isCausal`, it sees ahead. */
export function t5(w, { isMerged, isCausal = true, vocabulary = VOCABULARY } = {}) {
  const { d, heads } = shapeOf(w);
  const tokens = ids(w, "input_ids");
  const bias = w.op("Add", [relativeBias(w, tokens), hiding(w, ids(w, "attention_mask"))]);
  const attend = (y) => attention(w, y, { d, heads, mask: adding(bias) });
  const encoder = w.finish(stack(w, lookUp(w, vocabulary, tokens), [attend], T5), "last_hidden_state");

  const v = Object.assign(new w.constructor({ seed: 3 }), { shape: w.shape });
  const [said, mask] = [ids(v, "input_ids"), ids(v, "encoder_attention_mask")];
  const memory = v.input("encoder_hidden_states", ["batch_size", "n", d]);
  const decode = () => {
    const own = isCausal ? v.op("Add", [relativeBias(v, said), hiding(v, causal(v, said))]) : relativeBias(v, said);
    const branches = [
      (y) => attention(v, y, { d, heads, mask: adding(own) }),
      (y) => attention(v, y, { d, heads, mask: adding(hiding(v, mask)) }, memory),
    ];
    return v.op("MatMul", [stack(v, lookUp(v, vocabulary, said), branches, T5), v.noise([d, vocabulary])]);
  };
  const cached = () => v.op("Identity", [v.input("past_key_values.0.decoder.key", ["batch_size", "past", VOCABULARY])]);
  const logits = isMerged
    ? v.op("If", [v.input("use_cache_branch", [1], BOOL)], {
        else_branch: v.branch(decode),
        then_branch: v.branch(cached),
      })
    : decode();
  return {
    "encoder_model.onnx": encoder,
    [isMerged ? "decoder_model_merged.onnx" : "decoder_model.onnx"]: v.finish(logits, "logits"),
    "config.json": { decoder_start_token_id: 0 },
  };
}

export const PREPROCESSOR = {
  size: { height: 4, width: 6 },
  resample: 2,
  image_mean: [0.4, 0.5, 0.6],
  image_std: [0.2, 0.3, 0.25],
};

function vit(w) {
  const { d, heads } = shapeOf(w);
  const patches = w.op(
    "Conv",
    [w.input("pixel_values", ["batch_size", 3, 4, 6]), w.noise([d, 3, 2, 3], 0.2), w.noise([d])],
    { strides: [2, 3] },
  );
  const tokens = w.op("Transpose", [w.reshape(patches, [1, d, -1])], { perm: [0, 2, 1] });
  const x = w.op("Add", [w.op("Concat", [w.noise([1, 1, d]), tokens], { axis: 1 }), w.noise([5, d])]);
  const attend = (y) => attention(w, y, { d, heads });
  const pooled = first(w, stack(w, x, [attend], { norm: "fused", activation: "spelledGelu", isPreNorm: true }));
  return { "model.onnx": w.finish(w.dense(pooled, d, 3), "logits"), "preprocessor_config.json": PREPROCESSOR };
}

export const FAMILIES = {
  BERT: (w, vocabulary = VOCABULARY) => bert(w, vocabulary, false),
  RoBERTa: (w, vocabulary = VOCABULARY) => bert(w, vocabulary, true),
  "GPT-2": (w, vocabulary = VOCABULARY) => decoderOnly(w, vocabulary, false),
  Llama: (w, vocabulary = VOCABULARY) => decoderOnly(w, vocabulary, true),
  T5: (w, vocabulary) => t5(w, { vocabulary }),
  "T5 with a merged decoder": (w, vocabulary) => t5(w, { vocabulary, isMerged: true }),
  ViT: vit,
};

export const tokenFeed = (values) => ["int64", values, [1, values.length]];

/** What onnxruntime is given for these ids. It ignores what a model does not take. */
export const feedsFor = (tokens) => ({
  input_ids: tokenFeed(tokens),
  attention_mask: tokenFeed(tokens.map(() => 1)),
  encoder_attention_mask: tokenFeed(tokens.map(() => 1)),
  token_type_ids: tokenFeed(tokens.map(() => 0)),
  position_ids: tokenFeed(range(tokens.length)),
  use_cache_branch: ["bool", [0], [1]],
  "past_key_values.0.decoder.key": ["float32", [], [1, 0, VOCABULARY]],
});
