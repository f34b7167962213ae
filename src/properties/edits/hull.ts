// One bound over the hull of every site's substitutes, which covers any number of edits at once.

import { range } from "../../../kernels/shape.js";
import { finishWithPauses } from "../../../kernels/task.js";
import { type DomainName, METHODS } from "../../domains/index.js";
import { indexMap } from "../../graph/builder.js";
import { hostOf } from "../../graph/host.js";
import type { Node } from "../../graph/ir.js";
import { embed, patternOf } from "../../model/network.js";
import { editsOf } from "../../text/edits.js";
import { Instance } from "../instance.js";
import { Ladder } from "../ladder.js";
import { isApart, type Space } from "./space.js";

/** For each token that an edit can change: its position, and the ids that it can be. Nothing if any edit moves others. */
async function choicesOf(space: Space): Promise<Map<number, number[]> | undefined> {
  const { sites, texts, tokenizer, question } = space;
  if (!sites.every((site) => isApart(tokenizer, texts.text, site))) return undefined;
  const shapeOf = (ids: number[]): string => `${ids.length} ${patternOf(question.instance.network, ids)}`;
  const [original] = await tokenizer.idsOfAll([texts.text], texts.pair);
  const choices = new Map<number, { site: number; ids: Set<number> }>();
  for await (const [[[site]], ids] of space.tokenized(editsOf(sites, 1))) {
    if (shapeOf(ids) !== shapeOf(original)) return undefined;
    for (const [at, id] of ids.entries()) {
      if (id === original[at]) continue;
      const own = choices.get(at) ?? { site, ids: new Set([original[at]]) };
      if (own.site !== site) return undefined;
      choices.set(at, own).get(at)?.ids.add(id);
    }
  }
  return new Map([...choices].map(([at, { ids }]) => [at, [...ids]]));
}

/**
 * The embeddings as a function of one unit ℓ1 ball for each token: the mean of its choices, plus any mix of their
 * offsets from it. That holds their convex hull, and takes a symbol for each choice and not for each dimension.
 */
function embeddingsOf({ network, around }: Instance, choices: ReadonlyMap<number, number[]>): { input: Node; x: Node } {
  const {
    builder,
    input: { rows, width },
  } = network;
  const [positions, most] = [[...choices.keys()], Math.max(...[...choices.values()].map(({ length }) => length))];
  const [centre, count] = [around.centre.slice(), positions.length];
  for (const [position, ids] of choices) {
    const all = embed(network, ids);
    centre.set(
      range(width).map((a) => Math.fround(ids.reduce((sum, _, i) => sum + all[i * width + a], 0) / ids.length)),
      position * width,
    );
  }
  const middles = builder.constant(hostOf(centre, [rows, width]));
  const corners = embed(
    network,
    [...choices.values()].flatMap((ids) => range(most).map((i) => ids[i % ids.length])),
  );
  const own = builder.select(
    middles,
    positions.flatMap((position) => range(most).fill(position)),
  );
  const offsets = builder.add(
    builder.constant(hostOf(corners, [count * most, width])),
    builder.mul(own, builder.scalar(-1)),
  );
  const input = builder.input(count, most);
  const moves = builder.make({ op: "matmul", args: { a: input, b: offsets }, batch: count }, count, width);
  const spread = indexMap(rows, width, (row, a) => (choices.has(row) ? positions.indexOf(row) * width + a : -1));
  return { input, x: builder.add(builder.take(moves, spread, width), middles) };
}

let hulls = 0;

/** A lower bound on the margin of every variant, if one above 0 can be had in `seconds` by the cost model. */
export async function boundHull(
  space: Space,
  domain: DomainName | "auto",
  seconds: number,
): Promise<{ lower: number; domain: DomainName } | undefined> {
  const { instance: plain, claim } = space.question;
  const { network, job } = plain;
  const choices = await choicesOf(space);
  if (!choices) return undefined;
  const { input, x } = embeddingsOf(plain, choices);
  const margins = claim.margins();
  const replace = (node: Node): Node | undefined => (node.op === "input" ? x : undefined);
  const root = await finishWithPauses(network.builder.rewrite(margins.root, [replace]), job.options.signal);
  const around = {
    centre: new Float64Array(input.rows * input.width),
    width: input.width,
    positions: range(input.rows),
    norm: 1,
  } as const;
  const instance = new Instance(job, { ...network, key: `hull ${hulls++}`, input, root }, around);
  const ladder = new Ladder(instance, { key: claim.key, margins: () => ({ ...margins, root }) }, domain);
  for (const { method, isExtra } of ladder.climb()) {
    if (isExtra || method === METHODS.light || ladder.seconds(method) > seconds) continue;
    const onProgress = (fraction: number): void => job.options.onProgress({ stage: "bound", fraction });
    const box = await ladder.bound(method, 1, { onProgress, stopsAtNaN: true });
    if (box && claim.least(box.lower) > 0) return { lower: claim.least(box.lower), domain: method.domain };
  }
  return undefined;
}
