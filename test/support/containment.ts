// Measures how far real values go in the sets that a domain gives, after every operation.
//
// The gauge of a value is 1 on its set's boundary. For a zonotope, the input's own symbols are known, so the value
// less its linear part must lie in the remainder ellipsoid: a much stronger test than lying in the bounding box.

import { gradient } from "../../kernels/gradient.js";
import { range } from "../../kernels/shape.js";
import { finish } from "../../kernels/task.js";
import { Tensor } from "../../kernels/tensor.js";
import { Approx } from "../../src/domains/approx.js";
import { propagateIntervals } from "../../src/domains/interval.js";
import { Ellipsoid } from "../../src/domains/zonotope/ellipsoid.js";
import { Symbols } from "../../src/domains/zonotope/generators.js";
import { propagateZonotopes } from "../../src/domains/zonotope/index.js";
import { Ledger } from "../../src/domains/zonotope/ledger.js";
import { Deviation, Zonotope } from "../../src/domains/zonotope/zonotope.js";
import { evaluate } from "../../src/graph/evaluate.js";
import { furthest, rowOf } from "../../src/search/balls.js";
import { normal } from "../../src/search/random.js";
import { load, run } from "./run.js";

const zonotopes = (settings) => ({
  propagate: (root, region, after, room) =>
    propagateZonotopes(root, region, { isExact: true, degree: 1, ...settings, room, after }),
  describe: ({ centre, deviation }) => ({
    centre,
    ...(deviation.merged().pairs
      ? { joint: Ellipsoid.settled(deviation.merged()).unfolded().value.permute([0, 2, 1, 3]) }
      : { ellipsoid: Ellipsoid.settled(deviation.merged()).matrix.value }),
    ...(deviation.generators && { generators: deviation.generators.vectors.value }),
  }),
  halve({ centre, deviation }) {
    const half = Deviation.fresh(deviation.merged().scaled(Approx.of(0.5).expand([1, 1, 1])));
    return Zonotope.of(Approx.of(centre), half.plus(deviation.mapGenerators((vectors) => vectors)));
  },
});

/** The symbols that rules make are not known at a point, so they are folded into the ellipsoid. */
function withLedger({ describe, halve }) {
  let inputs;
  const folded = ({ centre, deviation }) => {
    const { symbols, vectors } = deviation.generators ?? {};
    if (!(symbols?.count > inputs.count)) return { centre, deviation };
    const part = (from, to) =>
      Approx.of(vectors.value.permute([1, 0, 2]).rows(range(to).slice(from)).permute([1, 0, 2]));
    const fresh = Symbols.boxes(symbols.count - inputs.count).enclose(part(inputs.count, symbols.count));
    return {
      centre,
      deviation: deviation
        .withoutGenerators()
        .plus(Deviation.fresh(fresh))
        .plus(Deviation.linear(inputs, part(0, inputs.count))),
    };
  };
  return {
    propagate(root, region, after, room) {
      inputs = Symbols.of(region);
      return propagateZonotopes(root, region, { isExact: true, degree: 1, ledger: new Ledger(inputs), room, after });
    },
    describe: (set) => describe(folded(set)),
    halve: (set) => halve(folded(set)),
  };
}

export const DOMAINS = {
  interval: {
    propagate: propagateIntervals,
    describe: (box) => ({ centre: box.value, radii: box.upper().sub(box.value) }),
    halve: (box) => Approx.within(box.value, box.upper().sub(box.value).mul(0.5)),
  },
  zonotope: zonotopes(),
  "zonotope with products": zonotopes({ degree: 3 }),
  "zonotope without generators": zonotopes({ isExact: false }),
  joint: zonotopes({ isJoint: true, degree: 3 }),
  backward: withLedger(zonotopes()),
};

/** r ↦ Q⁻¹r, by Gaussian elimination, which needs no pivoting for a positive definite Q. */
export function solverOf(matrix, k) {
  const lu = Float64Array.from(matrix);
  for (let i = 0; i < k; i++) {
    if (!(lu[i * k + i] > 0)) throw new Error("an ellipsoid's matrix is not positive definite");
    for (let j = i + 1; j < k; j++) {
      lu[j * k + i] /= lu[i * k + i];
      for (let c = i + 1; c < k; c++) lu[j * k + c] -= lu[j * k + i] * lu[i * k + c];
    }
  }
  return (residual) => {
    const x = residual.slice();
    for (let i = 0; i < k; i++) for (let c = 0; c < i; c++) x[i] -= lu[i * k + c] * x[c];
    for (let i = k - 1; i >= 0; i--) {
      for (let c = i + 1; c < k; c++) x[i] -= lu[i * k + c] * x[c];
      x[i] /= lu[i * k + i];
    }
    return x;
  };
}

/** The gauge of some rows, its gradient in their values, and its gradient in the symbols. */
function gaugeOf(set, { width }, rows, values, symbols) {
  const cells = rows.flatMap((row) => range(width).map((a) => row * width + a));
  const vector = (cell, e) => set.generators[(Math.floor(cell / width) * symbols.length + e) * width + (cell % width)];
  const linear = (cell) => (set.generators ? symbols.reduce((sum, symbol, e) => sum + symbol * vector(cell, e), 0) : 0);
  const residual = Float64Array.from(cells, (cell) => values[cell] - set.centre[cell] - linear(cell));
  if (set.radii) {
    const shares = residual.map((value, i) => (value === 0 ? 0 : Math.abs(value) / set.radii[cells[i]]));
    const gauge = Math.max(...shares);
    return { gauge, pull: residual.map((value, a) => (shares[a] === gauge ? Math.sign(value) : 0)) };
  }
  set.solvers ??= [];
  set.solvers[rows[0]] ??= solverOf(set.joint ?? rowOf(set.ellipsoid, rows[0], width * width), cells.length);
  const pull = set.solvers[rows[0]](residual);
  const push =
    set.generators && symbols.map((_, e) => -pull.reduce((sum, value, i) => sum + value * vector(cells[i], e), 0));
  return { gauge: Math.sqrt(Math.abs(pull.reduce((sum, value, a) => sum + value * residual[a], 0))), pull, push };
}

/**
 * The largest gauge that each node reaches, on sampled points and on points that an optimiser steers out of the set.
 * `halved` picks the nodes whose remainder is halved, and `device` computes the sets.
 */
export async function containment(
  { root, x, centre },
  domainName,
  { positions, norm, radius, halved, device, narrowing, room = 1 / 0, samples = 30, steps = 10 },
) {
  const domain = DOMAINS[domainName];
  const described = new Map();
  const record = (node, computed) => {
    const value = halved?.(node) ? domain.halve(computed) : computed;
    if (node.varies && node.op !== "input") described.set(node, domain.describe(value));
    return value;
  };
  finish(domain.propagate(root, { centre: x, radius: Tensor.of(radius), positions, norm }, record, room));
  const nodes = [...described.keys()];
  const named = nodes.flatMap((node) =>
    Object.entries(described.get(node)).map(([part, tensor]) => [`${node.id} ${part}`, tensor]),
  );
  const parts = await run(Object.fromEntries(named), { x: centre }, device, narrowing);
  const sets = new Map(
    nodes.map((node) => [
      node,
      Object.fromEntries(Object.keys(described.get(node)).map((part) => [part, parts[`${node.id} ${part}`]])),
    ]),
  );
  // Per unit of the input's own offset, which a plain move then follows with no rounding.
  for (const set of sets.values()) set.generators &&= set.generators.map((value) => (radius ? value / radius : 0));

  const values = {};
  const keep = (node, value) => {
    if (described.has(node)) values[node.id] = value;
    return value;
  };
  finish(evaluate(root, x, keep));
  const objective = nodes
    .map(({ id, rows, width }) => values[id].mul(Tensor.input(`${id}`, [rows, width])).sum(0, 1))
    .reduce((a, b) => a.add(b));
  const [forward, backward] = [load(values), load({ slope: gradient(objective, x) })];
  const noWeights = () => Object.fromEntries(nodes.map(({ id, rows, width }) => [id, new Float64Array(rows * width)]));

  const around = { centre, positions, norm, width: x.shape[1] };
  const worst = new Map(nodes.map((node) => [node, 0]));
  /** Measures every node, and returns the direction that takes `target` further out. */
  const visit = async (offset, target) => {
    const point = centre.map((value, i) => value + radius * (1 - 1e-9) * offset[i]);
    const symbols = positions.flatMap((position) =>
      [...rowOf(point, position, around.width)].map((value, a) => value - centre[position * around.width + a]),
    );
    const actual = await forward.run({ x: point });
    let steer;
    for (const node of target ? [target] : nodes) {
      const groups = sets.get(node).joint ? [range(node.rows)] : range(node.rows).map((row) => [row]);
      const rows = groups.map((group) => ({
        row: group[0],
        ...gaugeOf(sets.get(node), node, group, actual[node.id], symbols),
      }));
      worst.set(node, Math.max(worst.get(node), ...rows.map(({ gauge }) => gauge)));
      steer = rows.reduce((a, b) => (b.gauge > a.gauge ? b : a));
    }
    if (!target) return undefined;
    const weights = noWeights();
    weights[target.id].set(steer.pull, steer.row * target.width);
    const { slope } = await backward.run({ x: point, ...weights });
    for (const [e, push] of (steer.push ?? []).entries())
      slope[positions[Math.floor(e / around.width)] * around.width + (e % around.width)] += push;
    return slope;
  };

  const random = normal(11);
  const corner = () => furthest(around, centre.map(random));
  await visit(centre.map(() => 0));
  for (const sample of range(samples)) await visit(corner().map((value) => value * (sample % 3 === 0 ? 0.5 : 1)));
  for (const node of nodes.flatMap((own) => (own === root ? [own, own, own] : own))) {
    let offset = corner();
    for (const step of range(steps)) {
      const target = furthest(around, await visit(offset, node));
      offset = offset.map((value, i) => value + (step % 3 === 1 ? 0.5 : 1) * (target[i] - value));
    }
  }
  for (const program of [forward, backward]) program.dispose();
  return [...worst].map(([node, gauge]) => ({ op: node.op, gauge }));
}

/** A set that is NaN contains nothing, so it counts as an escape. */
export const escapes = (results) => results.filter(({ gauge }) => !(gauge <= 1));
