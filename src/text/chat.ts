// Puts a user's message through a model's chat template.

import { Template } from "@huggingface/jinja";
import { range } from "../../kernels/shape.js";
import { InputError, messageOf } from "../errors.js";
import type { Encoded, Tokenizer } from "./tokenizer.js";

type Json = Record<string, unknown>;

/** A configuration may list several by name. */
export function chatTemplateOf({ chat_template: given }: Json): string | undefined {
  const template = Array.isArray(given) ? given.find(({ name }) => name === "default")?.template : given;
  return typeof template === "string" ? template : undefined;
}

/** Its ordinary positions are those of the user's message. */
export function encodeChat(
  tokenizer: Tokenizer,
  template: string,
  config: Json,
  text: string,
  system?: string,
): Encoded {
  const special = Object.entries(config).flatMap(([key, token]) =>
    key.endsWith("_token") ? [[key, (token as Json | null)?.content ?? token]] : [],
  );
  const render = (content: string): string => {
    const messages = [
      ...(system === undefined ? [] : [{ role: "system", content: system }]),
      { role: "user", content },
    ];
    try {
      return new Template(template).render({ ...Object.fromEntries(special), messages, add_generation_prompt: true });
    } catch (cause) {
      throw new InputError(`the chat template fails: ${messageOf(cause)}`, { cause });
    }
  };
  tokenizer.encode(text);
  // What the template adds is what chats with other messages start and end with too. These two have no byte in common.
  const [ids, ...others] = [text, "\u2042", "\u00fe"].map((content) => tokenizer.bare(render(content)));
  const differs =
    (shift: (other: number[]) => number) =>
    (id: number, at: number): boolean =>
      others.some((other) => id !== other[at + shift(other)]);
  const [start, end] = [
    ids.findIndex(differs(() => 0)),
    ids.findLastIndex(differs((other) => other.length - ids.length)),
  ];
  // A tokenizer that has no token for either cannot tell them apart, and then every position is taken.
  const positions = range(ids.length).filter((at) => start < 0 || (at >= start && at <= Math.max(start, end)));
  return { ids, types: [], segments: [{ text, positions }] };
}
