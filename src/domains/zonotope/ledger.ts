// New symbols. Where a rule's error is a box, each side of it can be a symbol of its own and pass on exactly, in place
// of joining an ellipsoid. The ledger also records what each ReLU's input is in terms of the symbols before it.

import { einsum } from "../../../kernels/einsum.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import { Symbols } from "./generators.js";
import { Deviation } from "./zonotope.js";

/** Values [rows, f] that are centre + vectors · symbols ± noise, for vectors [rows, f, symbols]. */
export type Affine<T = Tensor> = Record<"centre" | "vectors" | "noise", T>;

/** For a layer of ReLUs, z lies from `lower` to `upper`, and relu(z) − slope·z = gap·(1 + e). The e are symbols from `first` on. */
export type Kinks<T = Tensor> = Affine<T> & Record<"lower" | "upper" | "slope" | "gap" | "first", T>;

/** `directions` is [1, width, f]. The deviation must have generators. */
export function affineOf(centre: Approx, deviation: Deviation, directions?: Approx): Affine {
  const { symbols, vectors, rest } = deviation.along(directions) as { symbols: Symbols; vectors: Approx; rest: Tensor };
  const error = vectors.errorAlong([-1]);
  const lost =
    error &&
    symbols
      .reachOf(error)
      .expand([...rest.shape, 1])
      .reshape(rest.shape);
  const noise = Approx.of(rest)
    .add(lost ?? 0)
    .add(centre.errorAlong([]) ?? 0)
    .upper();
  return { centre: centre.value.expand(rest.shape), vectors: vectors.value, noise };
}

export class Ledger {
  readonly kinks: Kinks[] = [];

  constructor(private symbols: Symbols) {}

  get count(): number {
    return this.symbols.count;
  }

  /** With a column for every symbol. */
  complete(deviation: Deviation): Deviation {
    return deviation.withSymbols(this.symbols);
  }

  /** Σₖ eᵢₖ·segmentsᵢₖ in row i, for segments [rows, k, width] and new symbols e in [−1, 1]. */
  open(segments: Approx): Deviation {
    const [rows, count, width] = segments.shape;
    const own = Symbols.boxes(count);
    const { slack } = Deviation.linear(own, segments);
    const spread = einsum("it,ikd->itkd", Tensor.eye(rows), segments.value).reshape([rows, rows * count, width]);
    const zeros = Tensor.of(0).expand([this.count, rows, width]);
    const vectors = Tensor.join([zeros, spread.permute([1, 0, 2])]).permute([1, 0, 2]);
    this.symbols = this.symbols.withBoxes(rows * count);
    const sized = Approx.sized(vectors, [-1, -2], segments.norm(-1, -2));
    return new Deviation([rows, width], { symbols: this.symbols, vectors: sized }, undefined, slack);
  }
}
