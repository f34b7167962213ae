// A set of matrices. Row i is
//
//   centreᵢ + Σₑ εₑ·generatorsᵢₑ + Σₛ rₛᵢ·mapₛᵢ + bᵢ,    rₛᵢ in E(Qₛᵢ),   ‖bᵢ‖₂ ≤ slackᵢ,
//
// where ε is shared by all rows and all values. Each source s is one variable, shared by the values that name the
// same `Ellipsoid`, so a skip connection and its branch add their maps instead of their sets. A joint
// source holds all its rows in one ellipsoid, and its map may mix them.

import { range, sameShape } from "../../../kernels/shape.js";
import { Tensor } from "../../../kernels/tensor.js";
import { Approx } from "../approx.js";
import { roundUp } from "../rounding.js";
import { Ellipsoid } from "./ellipsoid.js";
import type { Symbols } from "./generators.js";
import { RowMap } from "./map.js";

export interface Generators {
  readonly symbols: Symbols;
  /** [rows, symbols, width] */
  readonly vectors: Approx;
}

type Terms = ReadonlyMap<Ellipsoid, RowMap>;

const sumOf = (...radii: (Tensor | undefined)[]): Tensor | undefined => {
  const given = radii.filter((radius) => radius !== undefined);
  return given.length > 1
    ? roundUp(
        given.reduce((a, b) => a.add(b)),
        given.length,
      )
    : given[0];
};

/** Terms that name one source add their maps. */
function collect(entries: readonly (readonly [Ellipsoid, RowMap])[], width: number): Terms {
  const terms = new Map<Ellipsoid, RowMap>();
  for (const [source, map] of entries) terms.set(source, terms.get(source)?.plus(map, width) ?? map);
  return terms;
}

const settledSum = (sets: readonly Ellipsoid[]): Ellipsoid =>
  sets.length === 1 ? sets[0] : Ellipsoid.settled(Ellipsoid.sum(sets));

/** A zonotope less its centre. */
export class Deviation {
  private sets?: readonly Ellipsoid[];
  private whole?: Ellipsoid;
  private byRow?: Ellipsoid;

  /** `slack` is [rows, 1, 1]. */
  constructor(
    readonly shape: readonly [number, number],
    readonly generators?: Generators,
    readonly terms: Terms = new Map(),
    readonly slack?: Tensor,
  ) {}

  /** A new, independent variable in `set`. */
  static fresh(set: Ellipsoid): Deviation {
    return new Deviation([set.count, set.width], undefined, new Map([[set, RowMap.IDENTITY]]));
  }

  /** Moves the generators' rounding error to the slack. */
  static linear(symbols: Symbols, vectors: Approx): Deviation {
    const [rows, , width] = vectors.shape;
    const exact = Approx.sized(vectors.value, [-1, -2], vectors.norm(-1, -2));
    const error = vectors.errorAlong([-1, -2]);
    return new Deviation(
      [rows, width],
      { symbols, vectors: exact },
      undefined,
      error && symbols.reachOf(error).expand([rows, 1, 1]),
    );
  }

  /** Replaces the generators by `fn` of them. */
  mapGenerators(fn: (vectors: Approx) => Approx): Deviation | undefined {
    return this.generators && Deviation.linear(this.generators.symbols, fn(this.generators.vectors));
  }

  withoutGenerators(): Deviation {
    return new Deviation(this.shape, undefined, this.terms, this.slack);
  }

  plus(other: Deviation | undefined): Deviation {
    if (!other) return this;
    const terms = collect([...this.terms, ...other.terms], this.shape[1]);
    const [own, theirs] = [
      this.withSymbols(other.generators?.symbols),
      other.withSymbols(this.generators?.symbols).generators,
    ];
    const both = theirs && own.mapGenerators((vectors) => vectors.add(theirs.vectors));
    return new Deviation(
      this.shape,
      both?.generators ?? this.generators ?? theirs,
      terms,
      sumOf(this.slack, other.slack, both?.slack),
    );
  }

  /** With zeros for the symbols that were made after it. */
  withSymbols(symbols: Symbols | undefined): Deviation {
    const own = this.generators;
    if (!own || !symbols || symbols.count <= own.symbols.count) return this;
    const zeros = Tensor.of(0).expand([symbols.count - own.symbols.count, ...this.shape]);
    const padded = Tensor.join([own.vectors.value.permute([1, 0, 2]), zeros]).permute([1, 0, 2]);
    const vectors = Approx.sized(padded, [-1, -2], own.vectors.norm(-1, -2));
    return new Deviation(this.shape, { symbols, vectors }, this.terms, this.slack);
  }

  /** `width` is that of the result. */
  through(map: RowMap, width = this.shape[1]): Deviation {
    const terms = new Map([...this.terms].map(([source, own]) => [source, own.andThen(map, this.shape[1])]));
    const slack = this.slack && map.stretch(this.slack);
    const rest = new Deviation([map.mixedRows ?? this.shape[0], width], undefined, terms, slack);
    return rest.plus(this.mapGenerators((vectors) => map.apply(vectors)));
  }

  rows(list: readonly number[]): Deviation {
    if (sameShape(list, range(this.shape[0]))) return this;
    const terms = collect(
      [...this.terms].map(([source, map]) => map.rows(source, list)),
      this.shape[1],
    );
    const rest = new Deviation([list.length, this.shape[1]], undefined, terms, this.slack?.rows(list));
    return rest.plus(this.mapGenerators((vectors) => vectors.rows(list)));
  }

  /**
   * Ellipsoids whose sum holds all but the generators: a joint one, if any term is, and one for each row. Made one,
   * the second would grow in every row, as the rows of a joint set cannot all be at their extremes.
   */
  private parts(): readonly Ellipsoid[] {
    if (this.sets) return this.sets;
    const [rows, width] = this.shape;
    const images = [...this.terms].map(([source, map]) => map.image(source));
    const slack =
      sumOf(this.slack, ...images.map((image) => image.slack)) ?? (images.length === 0 ? Tensor.of(0) : undefined);
    const ball = slack ? [Ellipsoid.ball(slack.expand([rows, 1, 1]).reshape([rows, 1]), width)] : [];
    const all = [...images.map((image) => image.set), ...ball];
    this.sets = [all.filter(({ pairs }) => pairs), all.filter(({ pairs }) => !pairs)]
      .filter((own) => own.length > 0)
      .map((own) => (own.length === 1 && this.terms.has(own[0]) ? own[0] : Ellipsoid.settled(Ellipsoid.sum(own))));
    return this.sets;
  }

  /** One ellipsoid around those. It is joint if any term is. */
  merged(): Ellipsoid {
    this.whole ??= settledSum(this.parts());
    return this.whole;
  }

  /** The same, with one ellipsoid a row. */
  remainder(): Ellipsoid {
    this.byRow ??= settledSum(this.parts().map((part) => part.byRow()));
    return this.byRow;
  }

  /** An ellipsoid around everything: one a row, or a joint one. */
  enclosure(isJoint = false): Ellipsoid {
    const [{ generators }, rest] = [this, isJoint ? this.merged().joint() : this.remainder()];
    return generators ? Ellipsoid.sum([generators.symbols.enclose(generators.vectors, isJoint), rest]) : rest;
  }

  /** The same set with `sets` for its sources. It no longer shares its remainder with any other value. */
  collapsed(sets = this.parts()): Deviation {
    return new Deviation(this.shape, this.generators, new Map(sets.map((set) => [set, RowMap.IDENTITY])));
  }

  /** Some rows, for finding their ranges. */
  alone(list: readonly number[]): Deviation {
    return this.collapsed([this.remainder()]).rows(list);
  }

  /** Each coordinate, or each of x · directions for directions [rows or 1, width, f], is vectors · symbols ± rest. */
  along(directions?: Approx): { symbols?: Symbols; vectors?: Approx; rest: Tensor } {
    const [{ symbols, vectors } = {} as Partial<Generators>, remainder] = [this.generators, this.remainder()];
    if (!directions) return { symbols, vectors: vectors?.arrange("ied->ide"), rest: remainder.extents() };
    const pushed = Approx.einsum("iAB,iBf->iAf", remainder.matrix, directions);
    const rest = Approx.einsum("iAf,iAf->if", pushed, directions).root();
    return { symbols, vectors: vectors && Approx.einsum("iED,iDf->ifE", vectors, directions), rest };
  }

  /** The largest value of each of those. */
  extents(directions?: Approx): Tensor {
    const { symbols, vectors, rest } = this.along(directions);
    return sumOf(vectors && symbols?.support(vectors), rest) as Tensor;
  }
}

export class Zonotope {
  private constructor(
    readonly centre: Tensor,
    readonly deviation: Deviation,
  ) {}

  /** Moves the centre's rounding error to the slack. */
  static of(centre: Approx, deviation: Deviation): Zonotope {
    const [rows] = deviation.shape;
    const full = centre.expand(deviation.shape);
    const slack = full.errorAlong([-1])?.expand([rows, 1]).reshape([rows, 1, 1]);
    return new Zonotope(
      full.value,
      slack ? deviation.plus(new Deviation(deviation.shape, undefined, undefined, slack)) : deviation,
    );
  }

  /** The smallest box that this representation gives. */
  box(): Approx {
    return Approx.within(this.centre, this.deviation.extents());
  }

  /** A box around one row times `weight`. No ellipsoid as wide as the result is formed. */
  read(row: number, weight: Approx): Approx {
    const centre = Approx.einsum("iD,Df->if", this.centre.rows([row]), weight);
    return centre.widen(this.deviation.alone([row]).extents(weight.arrange("df->zdf")));
  }
}
