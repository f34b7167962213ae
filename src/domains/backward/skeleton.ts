// A network over a region, reduced to its undecided ReLUs. The zonotope has made all else linear, up to noise.
//
// Each such neuron's input z, and each margin, is affine in the symbols and in h = relu(z) − slope·z of the layers
// before it. With h at its zonotope's bounds that is the forward bound again; treating h as the function that it is
// gives better ones, and lets it be split.

import { range } from "../../../kernels/shape.js";
import { gamma, TINY } from "../rounding.js";
import type { Affine, Kinks } from "../zonotope/ledger.js";

/** centre + Σ blocksₖ · variablesₖ ± noise. Block 0 is for the symbols, and block k for h of layer k − 1. */
export interface Rows {
  readonly size: number;
  readonly centre: Float64Array;
  readonly blocks: readonly Float64Array[];
  readonly noise: Float64Array;
}

export interface Layer extends Rows {
  readonly slope: Float64Array;
  readonly lower: Float64Array;
  readonly upper: Float64Array;
}

export interface Skeleton {
  /** The symbols that are kept, by their numbers in the zonotope. The input's come first. */
  readonly symbols: readonly number[];
  readonly inputs: number;
  readonly layers: readonly Layer[];
  readonly margins: Rows;
}

type Recorded = Float64Array;

/** `moving` lists the input's symbols that are not fixed, of `inputs`. `margins` has every symbol. */
export function skeletonOf(
  kinks: readonly Kinks<Recorded>[],
  margins: Affine<Recorded>,
  moving: readonly number[],
  inputs: number,
): Skeleton {
  const total = margins.vectors.length / margins.centre.length;
  const isKink = new Uint8Array(total);
  const open = kinks.map(({ first: [first], gap, lower, upper }) => {
    isKink.fill(1, first, first + gap.length);
    return range(gap.length).filter((j) => lower[j] < 0 && upper[j] > 0 && gap[j] > Math.sqrt(TINY));
  });
  const symbols = [...moving, ...range(total).filter((symbol) => symbol >= inputs && !isKink[symbol])];
  const isKept = new Uint8Array(total);
  for (const symbol of [...symbols, ...open.flatMap((list, k) => list.map((j) => kinks[k].first[0] + j))])
    isKept[symbol] = 1;
  // A bound is one long sum of products of these rows' entries, each rounded a few times on its way.
  const rounding = 8 * gamma(total + 64);

  const rowsOf = (
    affine: Affine<Recorded>,
    list: readonly number[],
    depth: number,
    own = (_: number): number => 0,
  ): Rows => {
    const length = affine.vectors.length / affine.centre.length;
    const earlier = range(depth).filter((k) => open[k].length > 0);
    const blocks = [symbols, ...earlier.map((k) => open[k])].map(
      (columns) => new Float64Array(list.length * columns.length),
    );
    const [centre, noise] = [new Float64Array(list.length), new Float64Array(list.length)];
    for (const [i, row] of list.entries()) {
      const vector = affine.vectors.subarray(row * length, (row + 1) * length);
      let [middle, dropped, size] = [affine.centre[row], affine.noise[row], Math.abs(affine.centre[row]) + own(row)];
      for (let symbol = 0; symbol < length; symbol++) {
        if (isKept[symbol]) size += 2 * Math.abs(vector[symbol]);
        else dropped += Math.abs(vector[symbol]);
      }
      for (let at = 0; at < symbols.length && symbols[at] < length; at++)
        blocks[0][i * symbols.length + at] = vector[symbols[at]];
      for (const [block, k] of earlier.entries()) {
        const {
          first: [first],
          gap,
          lower,
          upper,
        } = kinks[k];
        // e = h/gap − 1.
        for (let at = 0; at < open[k].length && first < length; at++) {
          const j = open[k][at];
          const weight = vector[first + j] / gap[j];
          blocks[block + 1][i * open[k].length + at] = weight;
          middle -= vector[first + j];
          size += Math.abs(weight) * (upper[j] - lower[j]);
        }
      }
      [centre[i], noise[i]] = [middle, dropped + rounding * (size + dropped) + Math.sqrt(TINY)];
    }
    return { size: list.length, centre, blocks, noise };
  };

  const layers = kinks.flatMap((layer, k) => {
    const [slope, lower, upper] = [layer.slope, layer.lower, layer.upper].map((values) =>
      Float64Array.from(open[k], (j) => values[j]),
    );
    return open[k].length > 0
      ? [{ ...rowsOf(layer, open[k], k, (j) => layer.upper[j] - layer.lower[j]), slope, lower, upper }]
      : [];
  });
  return {
    symbols,
    inputs: moving.length,
    layers,
    margins: rowsOf(margins, range(margins.centre.length), kinks.length),
  };
}
