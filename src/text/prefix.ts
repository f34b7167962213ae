// A state of generation: the tokens so far, as a node of the tree of all texts.

/** What a formula sees of a state. */
export interface Moment {
  readonly parent?: Moment;
  /** How many steps have been taken. */
  readonly depth: number;
  readonly text: string;
  /** Whether the last token ended the sequence. */
  readonly isDone: boolean;
  /** Whether generation stops here, for that reason or at the horizon. */
  readonly isLast: boolean;
}

export interface Language {
  readonly decode: (ids: readonly number[]) => string;
  readonly ends: readonly number[];
  readonly horizon: number;
}

/** A character whose bytes are not all there yet decodes to this. */
const INCOMPLETE = /\uFFFD+$/;

export class Prefix implements Moment {
  readonly depth: number;
  readonly isDone: boolean;
  readonly isLast: boolean;
  private children?: Map<number, WeakRef<Prefix>>;
  private decoded?: string;

  /** Without a parent it is the empty text. `logProbability` is that of all its tokens. */
  constructor(
    private readonly language: Language,
    readonly parent?: Prefix,
    readonly token = -1,
    readonly logProbability = 0,
    /** Which version of the prompt it follows. */
    readonly version: number = parent?.version ?? 0,
  ) {
    this.depth = parent ? parent.depth + 1 : 0;
    this.isDone = language.ends.includes(token);
    this.isLast = this.isDone || this.depth >= language.horizon;
  }

  /** The same object for as long as anything holds it, so that caches can be keyed by it and still be let go. */
  child(token: number, probability: number): Prefix {
    const known = this.children?.get(token)?.deref();
    if (known) return known;
    const child = new Prefix(this.language, this, token, this.logProbability + Math.log(probability));
    this.children ??= new Map();
    this.children.set(token, new WeakRef(child));
    return child;
  }

  /** From its first token to itself. */
  get lineage(): Prefix[] {
    return this.parent ? [...this.parent.lineage, this] : [];
  }

  get ids(): number[] {
    return this.lineage.map(({ token }) => token);
  }

  /** All its tokens are decoded together, since a character may span several. */
  get text(): string {
    if (this.decoded === undefined) {
      const ids = this.isDone ? this.ids.slice(0, -1) : this.ids;
      const text = ids.length > 0 ? this.language.decode(ids) : "";
      this.decoded = this.isLast ? text : text.replace(INCOMPLETE, "");
    }
    return this.decoded;
  }
}
