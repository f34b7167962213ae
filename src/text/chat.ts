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
  // What the template adds is what a chat with any other message starts and ends with too.
  const [ids, other] = [text, "\u2042"].map((content) => tokenizer.bare(render(content)));
  const start = ids.findIndex((id, at) => id !== other[at]);
  const end = ids.findLastIndex((id, at) => id !== other[at + other.length - ids.length]);
  const positions = range(ids.length).filter((at) => start < 0 || (at >= start && at <= Math.max(start, end)));
  return { ids, types: [], segments: [{ text, positions }] };
}
