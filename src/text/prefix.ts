// A state of generation: the tokens so far, as a node of the tree of all texts.

/** What a formula sees of a state. */
export interface Moment {
  readonly parent?: Moment;
  /** How many steps have been taken. */
  readonly depth: number;
  readonly text: string;
  /** What the last step put after its parent's text. Absent if it changed that text in some other way. */
  readonly added?: string;
  /** Whether the last token ended the sequence. */
  readonly isDone: boolean;
  /** Whether generation stops here, for that reason or at the horizon. */
  readonly isLast: boolean;
  /** Whether it is part of a sample for which float32 will do. */
  readonly isRough?: boolean;
}

export interface Language {
  readonly decode: (ids: readonly number[]) => string;
  readonly isOpenEnded: (id: number) => boolean;
  readonly ends: readonly number[];
  readonly horizon: number;
}

/** A character whose bytes are not all there yet decodes to this. */
const INCOMPLETE = /\uFFFD+$/;

/** A token is decoded after this many of those before it, which settle its spaces. */
const CONTEXT = 3;

export class Prefix implements Moment {
  readonly depth: number;
  readonly isDone: boolean;
  readonly isLast: boolean;
  readonly text: string = "";
  readonly added?: string;
  private children?: Map<number, WeakRef<Prefix>>;
  /** The last prefix, up to this one, whose text no later token can change; and what this one's has after that. */
  private readonly settled: Prefix = this;
  private readonly unsettled?: string = "";

  /** Without a parent it is the empty text. `logProbability` is that of all its tokens. */
  constructor(
    private readonly language: Language,
    readonly parent?: Prefix,
    readonly token = -1,
    readonly logProbability = 0,
    /** Which version of the prompt it follows. */
    readonly version: number = parent?.version ?? 0,
    readonly isRough: boolean = parent?.isRough ?? false,
  ) {
    this.depth = parent ? parent.depth + 1 : 0;
    this.isDone = language.ends.includes(token);
    this.isLast = this.isDone || this.depth >= language.horizon;
    if (!parent) return;
    // A character may span several tokens, so all since the last settled text are decoded together.
    const settled = parent.settled;
    const fresh = (this.isDone ? parent : this).last(this.depth - Number(this.isDone) - settled.depth);
    const context = settled.last(CONTEXT);
    const [before, whole] = [language.decode(context), language.decode([...context, ...fresh])];
    const isKept = whole.startsWith(before);
    const raw = isKept ? whole.slice(before.length) : language.decode([...settled.ids, ...fresh]);
    const shown = this.isLast ? raw : raw.replace(INCOMPLETE, "");
    this.text = isKept ? settled.text + shown : shown;
    if (isKept && parent.unsettled !== undefined && shown.startsWith(parent.unsettled))
      this.added = shown.slice(parent.unsettled.length);
    if (shown === raw && !language.isOpenEnded(token)) return;
    this.settled = settled;
    this.unsettled = isKept ? shown : undefined;
  }

  /** The ids of its last tokens. */
  private last(count: number): number[] {
    const ids: number[] = [];
    for (let own: Prefix = this; own.parent && ids.length < count; own = own.parent) ids.push(own.token);
    return ids.reverse();
  }

  /** The same object for as long as anything holds it, so that caches can be keyed by it and still be let go. */
  child(token: number, probability: number, isRough = this.isRough): Prefix {
    // A rough one is kept apart, so that no tree takes its probability.
    const key = isRough ? ~token : token;
    const known = this.children?.get(key)?.deref();
    if (known) return known;
    const logProbability = this.logProbability + Math.log(probability);
    const child = new Prefix(this.language, this, token, logProbability, this.version, isRough);
    this.children ??= new Map();
    this.children.set(key, new WeakRef(child));
    return child;
  }

  /** From its first token to itself. */
  get lineage(): Prefix[] {
    const lineage: Prefix[] = [];
    for (let own: Prefix = this; own.parent; own = own.parent) lineage.push(own);
    return lineage.reverse();
  }

  get ids(): number[] {
    return this.last(this.depth);
  }
}
