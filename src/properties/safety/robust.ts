// Bounds on how far a ball of prompt embeddings can move the distribution of texts.
//
// Each prefix has a bound on the divergence of the next token. Let A be "the outcome is good, and these bounds add up to
// at most B along the text". Stop both chains where the sum would pass B. By the chain rule they are then within B of
// each other, and A is known by then, so by data processing any perturbed model gives A a probability q with kl(p‖q) ≤ B.

import { range } from "../../../kernels/shape.js";
import type { Task } from "../../../kernels/task.js";
import { Tensor } from "../../../kernels/tensor.js";
import { divergenceBounds } from "../../domains/divergence.js";
import { METHODS } from "../../domains/index.js";
import { InputError } from "../../errors.js";
import { branched } from "../../graph/causal.js";
import type { Node } from "../../graph/ir.js";
import { mainValues } from "../../graph/lower.js";
import type { Decoder } from "../../model/decoder.js";
import { type Model, portFor } from "../../model/model.js";
import { embed, type Network, networkOf } from "../../model/network.js";
import { together } from "../../search/batcher.js";
import { Recent } from "../../search/recent.js";
import type { Distribution } from "../../text/distribution.js";
import type { Prefix } from "../../text/prefix.js";
import type { Subject } from "../subject.js";
import { MOST_REMEMBERED } from "./checker.js";
import { type Goal, settle } from "./measure.js";

/** A graph with a row of logits for each of `prefixes`, at `rows`, and the ids of its input. */
interface Layout {
  readonly key: string;
  readonly network: Network;
  readonly root: Node;
  readonly ids: readonly number[];
  readonly prefixes: readonly Prefix[];
  readonly rows: readonly number[];
}

/** A bound takes as many tokens as keep one ellipsoid a token within this many values, up to a limit. */
const [STATE_VALUES, MOST_ROWS] = [2 ** 25, 128];

/** The budget is this many times the largest sum in a pilot of this many texts. */
const [MARGIN, PILOT] = [2, 16];

const QUICK_SECONDS = 0.01;

export class Divergences {
  private readonly known = new Recent<Prefix, Promise<number>>(MOST_REMEMBERED);
  private readonly enqueue: (request: [Prefix, Distribution]) => Promise<number>;

  constructor(
    private readonly model: Model,
    private readonly subject: Subject,
    private readonly eps: number,
    private readonly decoder: Decoder,
  ) {
    this.enqueue = decoder.options.batcher.queue((requests: [Prefix, Distribution][]) =>
      this.compute(new Map(requests)),
    );
  }

  /** Whether bounds are cheap enough for rounds of the usual size. */
  get isQuick(): boolean {
    const { network, options } = this.decoder;
    return METHODS.zonotope.cost(network.root, network.input.width).work < QUICK_SECONDS * options.job.flops;
  }

  private get promptIds(): number[] {
    return [...mainValues(this.subject.feed)];
  }

  /** The texts as one tree under the prompt, in which each shared token has one row. */
  private asTree(wanted: readonly Prefix[]): Layout {
    const { network, root: start } = this.decoder;
    const prompt = this.promptIds.slice(0, this.subject.last() + 1);
    const most = Math.max(Math.min(MOST_ROWS, STATE_VALUES / network.input.width ** 2) - prompt.length, 1);
    const [nodes, prefixes]: [Set<Prefix>, Prefix[]] = [new Set(), []];
    for (const prefix of wanted) {
      const fresh = prefix.lineage.filter((own) => !nodes.has(own));
      if (prefixes.length > 0 && fresh.length > 0 && nodes.size + fresh.length > most) continue;
      for (const own of fresh) nodes.add(own);
      prefixes.push(prefix);
    }
    const order = [start, ...nodes];
    const rowOf = (prefix?: Prefix): number => prompt.length - 1 + order.indexOf(prefix as Prefix);
    const parents = [...prompt.map((_, at) => at - 1), ...[...nodes].map(({ parent }) => rowOf(parent))];
    const [root, ids] = [
      branched(network.root, network.builder, parents),
      [...prompt, ...[...nodes].map(({ token }) => token)],
    ];
    return { key: `${network.key} ${parents}`, network, root, ids, prefixes, rows: prefixes.map(rowOf) };
  }

  /** With `isShared`, one pass over the longest text gives all of its prefixes. */
  private async asText(wanted: readonly Prefix[], isShared: boolean): Promise<Layout> {
    const { model, subject, decoder } = this;
    const longest = wanted.reduce((a, b) => (b.depth > a.depth ? b : a));
    const shared = isShared ? [decoder.root, ...longest.lineage] : [longest];
    const prefixes = shared.filter((prefix) => wanted.includes(prefix));
    const { feed } = await subject.followedBy(longest.ids);
    const view = { rows: prefixes.map(({ depth }) => subject.last() + depth), isOrdinal: true };
    const network = await networkOf(model, feed, view, decoder.options.job.options.signal);
    const ids = [...mainValues(feed)];
    return { key: network.key, network, root: network.root, ids, prefixes, rows: range(prefixes.length) };
  }

  private async compute(requests: ReadonlyMap<Prefix, Distribution>): Promise<number[]> {
    const { model, subject, decoder, eps } = this;
    const { job, decoding } = decoder.options;
    const { positions, norm } = subject;
    const bounds = new Map<Prefix, number>();
    while (bounds.size < requests.size) {
      const wanted = [...requests.keys()].filter((prefix) => !bounds.has(prefix));
      const exact: Prefix[] = [];
      for (const prefix of wanted) if (await decoder.isExactAt(prefix.depth)) exact.push(prefix);
      const isShared = exact.length > 0;
      const { key, network, root, ids, prefixes, rows } =
        isShared && !portFor(model, "decoder ids")
          ? this.asTree(exact)
          : await this.asText(isShared ? exact : wanted, isShared);
      const plan = await job.plan(
        `${key} divergence ${rows} ${norm} ${positions} ${decoding.temperature}`,
        function* (): Task<{ bound: Tensor }> {
          const region = {
            centre: Tensor.input("x", [ids.length, network.input.width]),
            radius: Tensor.input("radius", []),
            positions,
            norm,
          };
          return {
            bound: yield* divergenceBounds(
              root,
              region,
              rows,
              Tensor.input("p", [rows.length, root.width]),
              decoding.temperature,
            ),
          };
        },
      );
      const p = new Float64Array(rows.length * root.width);
      for (const [i, prefix] of prefixes.entries())
        p.set((requests.get(prefix) as Distribution).probabilities, i * root.width);
      const onProgress = (fraction: number): void => job.options.onProgress({ stage: "bound", fraction, eps });
      const { bound } = await job.run(
        plan,
        { x: embed(network, ids), radius: Float64Array.of(eps), p },
        { onProgress, stopsAtNaN: true },
      );
      for (const [i, prefix] of prefixes.entries())
        bounds.set(prefix, bound[i] >= 0 ? bound[i] : Number.POSITIVE_INFINITY);
    }
    return [...requests.keys()].map((prefix) => bounds.get(prefix) as number);
  }

  private at(prefix: Prefix): Promise<number> {
    return this.known.get(prefix, async () => this.enqueue([prefix, await this.decoder.next(prefix)]));
  }

  /** Over the steps that made this text. */
  private async along({ lineage }: Prefix): Promise<number> {
    const steps = await together(lineage.map(({ parent }) => this.at(parent as Prefix)));
    return steps.reduce((a, b) => a + b, 0) * (1 + 1e-12);
  }

  /** The pilot's texts are not used again, so the budget is fixed before those that count are drawn. */
  async budgetFor(goal: Goal, randomFor: (sample: number) => () => number): Promise<number> {
    const { decoder } = this;
    const texts = await together(range(PILOT).map((i) => settle(decoder, decoder.root, goal, randomFor(i))));
    const sums = await together(texts.map(({ prefix }) => this.along(prefix)));
    return MARGIN * Math.max(0, ...sums.filter(Number.isFinite));
  }

  /** The same goal, with the outcome unknown for a text that overruns the budget. */
  guarded(goal: Goal, budget: number): Goal {
    return async (prefix) => {
      const outcome = await goal(prefix);
      return outcome && ((await this.along(prefix)) <= budget ? outcome : { lower: 0, upper: 1 });
    };
  }
}

/** The chain rule needs every token to stay possible, and the bound needs the logits to be used as they are. */
export function checkRobust({ options: { decoding } }: Decoder): void {
  const { temperature, topK, topP, repetitionPenalty } = decoding;
  if (temperature === 0 || topK > 0 || topP < 1 || repetitionPenalty !== 1) {
    throw new InputError(
      "a radius needs plain sampling: a temperature above 0, top-k 0, top-p 1 and a repetition penalty of 1; for greedy decoding, use robustness",
    );
  }
}
