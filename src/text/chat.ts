// Puts a user's message through a model's chat template.

import { Template } from "@huggingface/jinja";
import { InputError, messageOf } from "../errors.js";
import type { Encoded, Tokenizer } from "./tokenizer.js";

type Json = Record<string, unknown>;

/** A configuration may list several by name. */
export function chatTemplateOf({ chat_template: given }: Json): string | undefined {
  const template = Array.isArray(given) ? given.find(({ name }) => name === "default")?.template : given;
  return typeof template === "string" ? template : undefined;
}

/** Its ordinary positions are those of the user's message. */
export async function encodeChat(
  tokenizer: Tokenizer,
  template: string,
  config: Json,
  text: string,
  system?: string,
): Promise<Encoded> {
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
  await tokenizer.encode(text);
  // What the template adds is what chats with other messages start and end with too.
  const [chat, ...others] = [text, "1", "2"].map(render);
  const shared = (step: 1 | -1): number => {
    const at = (own: string, count: number): string | undefined => own.at(step > 0 ? count : -1 - count);
    let count = 0;
    while (count < chat.length && others.every((other) => at(other, count) === at(chat, count))) count++;
    return count;
  };
  const [from, to] = [shared(1), chat.length - shared(-1)];
  const { ids, segments } = await tokenizer.encode(chat, undefined, true);
  const spans = segments[0].spans
    .filter(({ start, end }) => start < to && end > from)
    .map(({ position, start, end }) => ({ position, start: Math.max(0, start - from), end: Math.min(to, end) - from }));
  if (spans.length === 0) throw new InputError("the chat template leaves out the user's message");
  return { ids, types: [], segments: [{ text: chat.slice(from, to), spans }] };
}
