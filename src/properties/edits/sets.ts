// Reads the edit sets that a property names.

import { einsum } from "../../../kernels/einsum.js";
import { range } from "../../../kernels/shape.js";
import { finishWithPauses } from "../../../kernels/task.js";
import { Tensor } from "../../../kernels/tensor.js";
import { InputError } from "../../errors.js";
import { valuesOf } from "../../graph/host.js";
import { type Model, tokenizerOf } from "../../model/model.js";
import { embed, type Network } from "../../model/network.js";
import type { Host } from "../../onnx/model.js";
import type { Job } from "../../search/job.js";
import { type EditSets, fromTable, type Substitutes, sitesOf } from "../../text/edits.js";
import { formatOf, parseJsonWhole, readText } from "../../text/read.js";
import { isString, listOf, shown } from "../../validate.js";
import type { EditsProperty, Table } from "./types.js";

async function readTable(table: Table | undefined, signal?: AbortSignal): Promise<Exclude<Table, string> | undefined> {
  if (typeof table !== "string") return table;
  const parsed = (formatOf(table) ?? "json").startsWith("json") && parseJsonWhole(await readText(table, signal), table);
  if (typeof parsed === "object" && parsed && !Array.isArray(parsed)) return parsed as Record<string, string[]>;
  throw new InputError(`${table} must be JSON: an object from words to lists of words, such as {"film": ["movie"]}`);
}

export async function substitutesOf(
  given: Table | undefined,
  name: "synonyms" | "variants",
  signal?: AbortSignal,
): Promise<Substitutes | undefined> {
  const table = await readTable(given, signal);
  if (typeof table !== "function")
    return (
      table && finishWithPauses(fromTable(table, typeof given === "string" ? given : name, name === "variants"), signal)
    );
  return (word, index) => {
    const list = table(word, index) ?? [];
    if (Array.isArray(list) && (list.length === 0 || listOf(isString)(list))) return list;
    throw new InputError(`${name} gave ${shown(list)} for ${JSON.stringify(word)}, and not a list of strings`);
  };
}

/** For each word that is one token, the whole words whose embeddings have the greatest cosine with its own. */
async function nearestWords(
  model: Model,
  network: Network,
  words: readonly string[],
  count: number,
  job: Job,
): Promise<Substitutes> {
  const [tokenizer, table] = [tokenizerOf(model), network.table as Host];
  const idOf = async (word: string): Promise<number | undefined> => {
    const ids = await tokenizer.bare(` ${word}`);
    return ids.length === 1 ? ids[0] : undefined;
  };
  const plan = await job.plan("cosines", function* () {
    yield;
    const all = Tensor.data(valuesOf(table), table.shape);
    const lengths = all.apply("square").sum(-1).add(Number.MIN_VALUE).apply("sqrt");
    return { cosines: einsum("vd,zd->vz", all, Tensor.input("x", [1, table.shape[1]])).div(lengths) };
  });
  const nearest = new Map<string, string[]>();
  for (const written of new Set(words)) {
    const word = written.toLowerCase();
    const id = (await idOf(written)) ?? (await idOf(word));
    if (id === undefined || tokenizer.decode([id]).trim().toLowerCase() !== word) continue;
    const [{ cosines }, found] = [await job.run(plan, { x: embed(network, [id]) }), new Set<string>()];
    for (const other of range(cosines.length).sort((a, b) => cosines[b] - cosines[a])) {
      const own = tokenizer.decode([other]).trim();
      if (/^\p{L}+$/u.test(own) && own.toLowerCase() !== word && (await idOf(own)) === other) found.add(own);
      if (found.size === count) break;
    }
    nearest.set(written, [...found]);
  }
  return (word) => nearest.get(word) ?? [];
}

export async function editSetsOf(model: Model, property: EditsProperty, network: Network, job: Job): Promise<EditSets> {
  const { text = "", neighbours } = property;
  const words = (): string[] => sitesOf(text, { synonyms: [], punctuation: true }).map(({ word }) => word);
  const synonyms = [
    await substitutesOf(property.synonyms, "synonyms", job.options.signal),
    neighbours && (await nearestWords(model, network, words(), neighbours, job)),
  ];
  return {
    ...property,
    synonyms: synonyms.filter((find) => typeof find === "function"),
    variants: await substitutesOf(property.variants, "variants", job.options.signal),
  };
}
