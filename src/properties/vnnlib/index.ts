// Decides a VNN-LIB query, box by box: a quick attack, bounds, a longer attack, then branch and bound.

import type Big from "big.js";
import { range, sizeOf } from "../../../kernels/shape.js";
import { finishWithPauses } from "../../../kernels/task.js";
import { type DomainName, isPiecewise } from "../../domains/index.js";
import { InputError } from "../../errors.js";
import { indexMap } from "../../graph/builder.js";
import { NEARLY } from "../../graph/curve.js";
import { tabulate } from "../../graph/host.js";
import type { Node } from "../../graph/ir.js";
import { mainPort } from "../../model/feed.js";
import type { Model } from "../../model/model.js";
import { type Network, networkOf } from "../../model/network.js";
import { freshKey, isProof } from "../../search/branching.js";
import type { Job } from "../../search/job.js";
import { readText } from "../../text/read.js";
import { expectFields, given, isString, optional } from "../../validate.js";
import { absorb } from "../claims/claim.js";
import { Instance, type Target } from "../instance.js";
import { Ladder } from "../ladder.js";
import { FEW_INPUTS, isExact, refine, skeletonFrom } from "../refine.js";
import type { Draft } from "../types.js";
import type { Case, Ends } from "./cases.js";
import { Hunter } from "./hunter.js";
import { exactly } from "./linear.js";
import { parseQuery, type Query } from "./query.js";
import type { VnnlibProperty, VnnlibResult } from "./types.js";

/** Steps of descent: before any bound, in each restart before branching, and from time to time during it. */
const [QUICK_STEPS, LONG_STEPS, RESTARTS, ROUNDS_A_DESCENT] = [12, 40, 3, 16];

/** A network with smooth layers and few inputs is bounded afresh on halves of its box, down to this depth. */
const DEEPEST_HALVING = 60;

export function checkVnnlib(property: VnnlibProperty): void {
  const { query, text, network } = property;
  expectFields(property, "the property", ["kind", "query", "text", "network"]);
  if (given(query, text) !== 1) throw new InputError("give exactly one of a query's path and its text");
  for (const [name, value] of Object.entries({ query, text, network })) optional(name, value, "a string", isString);
}

/** The query's inputs fill the model's in row-major order. An open first axis is 1, and another takes what is left. */
async function networkFor(model: Model, { input, output, version }: Query, job: Job): Promise<Network> {
  const { inputs, outputs } = model.files.onnx;
  const { name, takesIds, shape: declared = input.shape } = mainPort(model);
  if (inputs.length > 1 || takesIds)
    throw new InputError("a query needs a model with one input, of floats; export makes one from a text model");
  if (outputs.length > 1 && version === 2)
    throw new InputError(`the query declares one output, and the model has ${outputs.length}`);
  const ones = declared.map((extent) => (typeof extent === "number" ? extent : 1));
  const open = declared.findLastIndex((extent) => typeof extent !== "number");
  const fitsAsGiven =
    version === 2 &&
    input.shape.length === declared.length &&
    declared.every((extent, axis) => typeof extent !== "number" || extent === input.shape[axis]);
  if (!fitsAsGiven && declared.slice(1).filter((extent) => typeof extent !== "number").length > 1)
    throw new InputError(`the model's input has shape [${declared}], which a query settles only in VNN-LIB 2.0`);
  const shape = fitsAsGiven
    ? input.shape
    : open > 0
      ? ones.with(open, Math.ceil(sizeOf(input.shape) / sizeOf(ones)))
      : ones;
  const long = (own: readonly number[]): string =>
    `${version === 2 ? own.filter((extent) => extent > 1) : sizeOf(own)}`;
  if (long(shape) !== long(input.shape))
    throw new InputError(`the query's input has shape [${input.shape}], and the model's [${declared}]`);
  const network = await networkOf(
    model,
    { main: name, values: new Map([[name, tabulate(shape, () => 0)]]) },
    { tensor: outputs[0].name },
    job.options.signal,
  );
  if (long(network.outputShape) !== long(output.shape))
    throw new InputError(`the query's output has shape [${output.shape}], and the model's [${network.outputShape}]`);
  return network;
}

/** One row: each condition's form. A decimal that is no float is enclosed by the one nearest to it. */
function marginsOf({ builder, root }: Network, { conditions }: Query): Node {
  const [size, count] = [root.rows * root.width, Math.max(1, conditions.length)];
  const table = (rows: number, entry: (row: number, column: number) => Big | undefined): Node => {
    let isRounded = false;
    const values = tabulate([rows, count], (i) => {
      const own = entry(Math.floor(i / count), i % count);
      isRounded ||= own !== undefined && !exactly(own.toNumber()).eq(own);
      return own?.toNumber() ?? 0;
    });
    return isRounded ? builder.activation(builder.constant(values), NEARLY) : builder.constant(values);
  };
  const weight = table(size, (output, i) => conditions[i]?.form.terms.get(output));
  const flat = builder.take(
    root,
    indexMap(1, size, (_, i) => i),
    size,
  );
  const product = absorb(builder, flat, (rows) => builder.linear(rows, weight)) ?? builder.linear(flat, weight);
  return builder.add(
    product,
    table(1, (_, i) => conditions[i]?.form.constant),
  );
}

class Verifier {
  readonly hunter: Hunter;
  private readonly target: Target;
  private rounds = 0;
  /** Whether it is still on the whole of the first box. */
  private isFirst = true;

  constructor(
    private readonly network: Network,
    query: Query,
    private readonly domain: DomainName | "auto",
    private readonly job: Job,
    private readonly findings: Draft<VnnlibResult>,
  ) {
    const root = marginsOf(network, query);
    const sizes = query.conditions.map(({ form }) =>
      [...form.terms.values()].reduce((most, weight) => Math.max(most, Math.abs(weight.toNumber())), 0),
    );
    this.hunter = new Hunter(network, root, sizes, job);
    this.target = { key: `margins ${root.id} ${freshKey()}`, margins: () => ({ root }) };
  }

  /** Whether no point from `lower` to `upper` satisfies any of the clauses. */
  private async proves(box: Case, { lower, upper }: Ends, given: Case["clauses"], depth = 0): Promise<boolean> {
    const { network, job, findings, hunter } = this;
    const { rows, width } = network.input;
    const centre = lower.map((low, i) => low / 2 + upper[i] / 2);
    const radii = centre.map((middle, i) => Math.max(upper[i] - middle, middle - lower[i]) * (1 + 2 * Number.EPSILON));
    const moved = range(rows).filter((row) =>
      box.upper.subarray(row * width, (row + 1) * width).some((high, a) => high > box.lower[row * width + a]),
    );
    const positions = moved.length > 0 ? moved : [0];
    const places = positions.flatMap((row) => range(width).map((a) => row * width + a));
    // An input that is only not quite a float joins the noise.
    const free = range(places.length).filter(
      (symbol) => radii[places[symbol]] > 8 * Number.EPSILON * Math.abs(centre[places[symbol]]),
    );
    const instance = new Instance(job, network, { centre, width, positions, norm: "inf" });
    const isHalved =
      free.length > 0 && free.length <= FEW_INPUTS && (this.domain === "auto" || this.domain === "backward");
    const ladder = new Ladder(
      instance,
      this.target,
      this.domain === "auto" && (isHalved || isPiecewise(network.root)) ? "backward" : this.domain,
    );

    let clauses = given;
    for (const { method } of ladder.climb()) {
      const bound = await ladder.bound(method, radii, {
        onProgress: (fraction) => job.options.onProgress({ stage: "bound", fraction }),
        stopsAtNaN: true,
      });
      if (!bound) continue;
      if (this.isFirst) findings.bounds = [...bound.lower];
      Object.assign(findings, { domain: method.domain, parts: findings.parts + 1 });
      clauses = clauses.filter((clause) => !clause.some((margin) => isProof(bound.lower[margin])));
      if (clauses.length === 0) return true;
      const skeleton = skeletonFrom(instance, bound, free.length > 0 ? free : [0]);
      if (!skeleton || (isHalved && !isExact(skeleton))) continue;
      const pointAt = (symbols: Float64Array): Float64Array => {
        const point = centre.slice();
        for (const [i, symbol] of free.entries()) point[places[symbol]] += symbols[i] * radii[places[symbol]];
        return point;
      };
      const hunt = (points: Float64Array[]): Promise<boolean> =>
        this.hunt({ ...box, clauses }, points.slice(0, hunter.batch).map(pointAt));
      const { isProved, parts } = await refine({ skeleton, balls: instance.around, clauses, job, hunt });
      findings.parts += parts;
      if (isProved || hunter.found) return isProved;
    }
    Object.assign(findings, ladder.explain("the bounds are too loose, and no counterexample was found"));
    this.isFirst = false;
    if (!isHalved || ladder.shortage || depth === DEEPEST_HALVING || (await this.hunt({ ...box, clauses }, [centre])))
      return false;
    const shareOf = (i: number): number => radii[i] / (box.upper[i] - box.lower[i]);
    const at = free.map((symbol) => places[symbol]).reduce((a, b) => (shareOf(b) > shareOf(a) ? b : a));
    const halves = [
      { lower, upper: upper.with(at, centre[at]) },
      { lower: lower.with(at, centre[at]), upper },
    ];
    return (await this.proves(box, halves[0], clauses, depth + 1)) && this.proves(box, halves[1], clauses, depth + 1);
  }

  /** Every round's points are looked at. Descents cost more, and come in the first rounds and then now and again. */
  private hunt(box: Case, points: Float64Array[]): Promise<boolean> {
    const round = this.rounds++;
    const descends = round % ROUNDS_A_DESCENT === 2 || (round > 2 && round < 2 + RESTARTS);
    return this.hunter.search(
      box,
      descends ? LONG_STEPS : 0,
      points.slice(0, descends ? this.hunter.batch / 2 : undefined),
    );
  }

  async decide(box: Case): Promise<boolean> {
    const isProved = !box.clauses.some(({ length }) => length === 0) && (await this.proves(box, box, box.clauses));
    this.isFirst = false;
    for (let restart = 0; restart < RESTARTS && !isProved && !this.hunter.found; restart++)
      await this.hunter.search(box, LONG_STEPS);
    return isProved;
  }
}

export async function decideVnnlib(
  model: Model,
  property: VnnlibProperty,
  domain: DomainName | "auto",
  job: Job,
  begin: (findings: () => Draft<VnnlibResult>) => void,
): Promise<void> {
  const findings: Draft<VnnlibResult> = {
    kind: "vnnlib",
    verdict: "unknown",
    answer: "unknown",
    guarantee: { kind: "deterministic" },
    parts: 0,
  };
  begin(() => ({
    ...findings,
    answer:
      findings.verdict === "unknown" && (job.options.signal.aborted || findings.reason === "timeout")
        ? "timed-out"
        : findings.answer,
  }));

  const { signal } = job.options;
  const { query: path = "the query", text = await readText(path, signal), network: name } = property;
  const query = await finishWithPauses(parseQuery(text, path), signal);
  if (name !== undefined && query.network !== undefined && name !== query.network)
    throw new InputError(`${path} declares the network ${query.network}, and not ${name}`);
  const verifier = new Verifier(await networkFor(model, query, job), query, domain, job, findings);
  const { hunter } = verifier;
  // A counterexample in any box decides it, so all get a quick look before any is bounded.
  const boxFrom = (index: number): Promise<{ index: number; box: Case } | undefined> =>
    finishWithPauses(query.cases.from(index), signal);
  const first = await boxFrom(0);
  for (let own = first; own && !(await hunter.search(own.box, QUICK_STEPS)); ) own = await boxFrom(own.index + 1);
  let isProved = true;
  for (let own = first; own && !hunter.found; own = await boxFrom(own.index + 1))
    isProved = (await verifier.decide(own.box)) && isProved;
  const { found } = hunter;
  const witness = found && {
    input: { ...query.input, values: [...found.input] },
    output: { ...query.output, values: [...found.output] },
  };
  const settled = { reason: undefined, detail: undefined };
  if (witness) Object.assign(findings, { verdict: "falsified", answer: "sat", witness, ...settled });
  else if (isProved)
    Object.assign(findings, {
      verdict: "certified",
      answer: "unsat",
      isEmpty: (!first && query.cases.count > 0) || undefined,
      ...settled,
    });
  else findings.reason ??= "loose";
}
