// Loads a tokenizer.json into Hugging Face's library, which wants every field, and ends the whole process on some faults.

import { Tokenizer as Engine } from "tokenizers";
import { type AddedToken, type Definition, idsOf, type Stage } from "./tokenizer-config.js";

type Template = Record<string, { readonly id: string } | undefined>[];

function withSpecialIds(stage: Stage, definition: Definition): Stage {
  const [single, pair] = [stage.single, stage.pair] as Template[];
  if (single.some(({ Sequence }) => Sequence?.id === "B")) throw new Error("its template for one text has two");
  const listed = new Map(Object.entries({ ...(stage.special_tokens as object) }));
  for (const { SpecialToken: token } of [...single, ...pair]) {
    if (!token || listed.has(token.id)) continue;
    const id = idsOf(definition)(token.id);
    if (id === undefined) throw new Error(`its template has ${token.id}, which is not in its vocabulary`);
    listed.set(token.id, { id: token.id, ids: [id], tokens: [token.id] });
  }
  return { ...stage, special_tokens: Object.fromEntries(listed) };
}

/** Offsets keep their spaces, so that every token has some characters. */
function completed(stage: Stage, definition: Definition): Stage {
  switch (stage.type) {
    case "ByteLevel":
    case "RobertaProcessing":
      return { add_prefix_space: false, ...stage, trim_offsets: false };
    case "WordPiece":
      return { cleanup: false, ...stage };
    case "TemplateProcessing":
      return withSpecialIds(stage, definition);
    case "Precompiled":
      if (`${stage.precompiled_charsmap ?? ""}`.length <= 8) throw new Error("its Precompiled normalizer has no table");
      return stage;
    default:
      return stage;
  }
}

/** It never truncates or pads. */
export function engineFor(definition: Definition, added_tokens: readonly AddedToken[]): Engine {
  const { model, ...stages } = definition;
  if (model.dropout) throw new Error("it has BPE dropout, so its tokens are random");
  const rest = JSON.stringify({ ...stages, added_tokens, truncation: null, padding: null }, (_, value) =>
    typeof value?.type === "string" ? completed(value, definition) : value,
  );
  const defaults = model.type === "WordPiece" && { continuing_subword_prefix: "##", max_input_chars_per_word: 100 };
  return Engine.fromString(JSON.stringify({ ...JSON.parse(rest), model: { ...defaults, ...model } }));
}
