// Joins an encoder and a decoder, which Optimum exports as two files, into one model.

import { InputError } from "../errors.js";
import { type Graph, isGraph, type OnnxModel } from "./model.js";

const STATES = "encoder_hidden_states";

/** What the decoder's inputs are called in a model that was exported whole. */
const DECODER_INPUTS = new Map([
  ["input_ids", "decoder_input_ids"],
  ["attention_mask", "decoder_attention_mask"],
  ["position_ids", "decoder_position_ids"],
  ["token_type_ids", "decoder_token_type_ids"],
  ["encoder_attention_mask", "attention_mask"],
]);

function renamed(graph: Graph, rename: (name: string) => string): Graph {
  const [inputs, outputs] = [graph.inputs, graph.outputs].map((ports) =>
    ports.map((port) => ({ ...port, name: rename(port.name) })),
  );
  const nodes = graph.nodes.map((node) => ({
    ...node,
    inputs: node.inputs.map((name) => name && rename(name)),
    outputs: node.outputs.map((name) => name && rename(name)),
    attributes: new Map([...node.attributes].map(([key, own]) => [key, isGraph(own) ? renamed(own, rename) : own])),
  }));
  return { inputs, outputs, nodes, weights: new Map([...graph.weights].map(([name, own]) => [rename(name), own])) };
}

/** The encoder's tensors get the prefix `encoder:`, since the two files use the same names for different things. */
export function encoderDecoder(encoder: OnnxModel, decoder: OnnxModel): OnnxModel {
  if (encoder.opset !== decoder.opset)
    throw new InputError(
      `the encoder has opset ${encoder.opset} and the decoder ${decoder.opset}; export them together`,
    );
  if (!decoder.inputs.some(({ name }) => name === STATES))
    throw new InputError(`the decoder has no input "${STATES}", so it does not go with the encoder beside it`);
  const given = new Set(encoder.inputs.map(({ name }) => name));
  const first = renamed(encoder, (name) =>
    given.has(name) ? name : name === encoder.outputs[0].name ? STATES : `encoder:${name}`,
  );
  const second = renamed(decoder, (name) => DECODER_INPUTS.get(name) ?? name);
  const clash = second.inputs.find(({ name }) => given.has(name) && name !== "attention_mask");
  if (clash) throw new InputError(`the encoder and the decoder both take "${clash.name}"`);
  return {
    opset: encoder.opset,
    inputs: [...first.inputs, ...second.inputs.filter(({ name }) => name !== STATES && !given.has(name))],
    outputs: second.outputs,
    weights: new Map([...first.weights, ...second.weights]),
    nodes: [...first.nodes, ...second.nodes],
  };
}
