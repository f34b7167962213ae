// WebAssembly's binary format, as far as the kernels need it. Code is a tree of bytes, in the order of the stack machine.

export type Code = number | readonly Code[];

export const I32 = 0x7f;
export const V128 = 0x7b;

/** A memory of 32-bit addresses has at most this many pages. */
export const MOST_PAGES = 2 ** 16;

function unsigned(value: number): Code {
  return value < 0x80 ? value : [(value & 0x7f) | 0x80, unsigned(value >>> 7)];
}

function signed(value: number): Code {
  return value >= -0x40 && value < 0x40 ? value & 0x7f : [(value & 0x7f) | 0x80, signed(value >> 7)];
}

function flatten(code: Code, bytes: number[] = []): number[] {
  if (typeof code === "number") bytes.push(code);
  else for (const part of code) flatten(part, bytes);
  return bytes;
}

const operator =
  (opcode: Code) =>
  (...operands: Code[]): Code => [operands, opcode];

const simd = (opcode: number): Code => [0xfd, unsigned(opcode)];

/** No alignment is promised. */
const load =
  (opcode: Code) =>
  (address: Code, offset = 0): Code => [address, opcode, 0, unsigned(offset)];

const withLane =
  (opcode: number) =>
  (address: Code, vector: Code, lane: number, offset = 0): Code => [
    address,
    vector,
    simd(opcode),
    0,
    unsigned(offset),
    lane,
  ];

export const i32 = {
  of: (value: number): Code => [0x41, signed(value | 0)],
  load: load(0x28),
  less: operator(0x48),
  add: operator(0x6a),
  sub: operator(0x6b),
  mul: operator(0x6c),
  and: operator(0x71),
  min: (a: Code, b: Code): Code => [a, b, a, b, 0x48, 0x1b],
};

export const v128 = {
  load: load(simd(0)),
  store: (address: Code, value: Code, offset = 0): Code => [address, value, simd(11), 0, unsigned(offset)],
  of: (value: number): Code => [simd(12), [...new Uint8Array(Float64Array.of(value, value).buffer)]],
  swapHalves: (vector: Code): Code => [vector, vector, simd(13), 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7],
  and: operator(simd(78)),
  xor: operator(simd(81)),
  select: (mask: Code, yes: Code, no: Code): Code => [yes, no, mask, simd(82)],
  intLane: (vector: Code, lane: number): Code => [vector, simd(27), lane],
};

export const f32x4 = {
  bytes: 4,
  loadSplat: load(simd(9)),
  loadFirst: load(simd(92)),
  loadLane: withLane(86),
  storeLane: withLane(90),
  add: operator(simd(228)),
  mul: operator(simd(230)),
};

export const f64x2 = {
  bytes: 8,
  loadSplat: load(simd(10)),
  loadFirst: load(simd(93)),
  loadLane: withLane(87),
  storeLane: withLane(91),
  add: operator(simd(240)),
  mul: operator(simd(242)),
  sub: operator(simd(241)),
  div: operator(simd(243)),
  greater: operator(simd(74)),
  abs: operator(simd(236)),
  neg: operator(simd(237)),
  sqrt: operator(simd(239)),
  /** b < a ? b : a */
  pseudoMin: operator(simd(246)),
  /** a < b ? b : a */
  pseudoMax: operator(simd(247)),
  /** Of the two low lanes. */
  fromFloat32: operator(simd(95)),
  toFloat32: operator(simd(94)),
  /** Into the two low lanes. NaN gives 0, and so does a negative number. */
  toIndex: operator(simd(253)),
  shiftBitsLeft: (vector: Code, bits: number): Code => [vector, i32.of(bits), simd(203)],
};

export type Lanes = typeof f32x4;

export interface Local {
  readonly get: Code;
  set(value: Code): Code;
}

const localAt = (index: number): Local => ({
  get: [0x20, unsigned(index)],
  set: (value) => [value, 0x21, unsigned(index)],
});

const [EMPTY, END] = [0x40, 0x0b];

export const when = (condition: Code, yes: Code, no: Code = []): Code => [condition, 0x04, EMPTY, yes, 0x05, no, END];

/** Runs `body` and adds `step` to `counter`, while that is below `end`. */
export function until(counter: Local, end: Code, step: Code, body: Code): Code {
  const isDue = i32.less(counter.get, end);
  return when(isDue, [0x03, EMPTY, body, counter.set(i32.add(counter.get, step)), isDue, 0x0d, 0, END]);
}

const list = (items: readonly Code[]): Code => [unsigned(items.length), items];

function sized(code: Code): Code {
  const bytes = flatten(code);
  return [unsigned(bytes.length), bytes];
}

export type Exported = (...integers: number[]) => void;

/** A module of one function, which takes integers and returns nothing. */
export class Routine {
  readonly parameters: readonly Code[];
  private readonly types: number[] = [];

  constructor(arity: number) {
    this.parameters = Array.from({ length: arity }, (_, i) => localAt(i).get);
  }

  local(type: number): Local {
    return localAt(this.parameters.length + this.types.push(type) - 1);
  }

  /** A loop from 0 to below `end`. */
  repeat(end: Code, step: Code, body: (counter: Code) => Code): Code {
    const counter = this.local(I32);
    return [counter.set(i32.of(0)), until(counter, end, step, body(counter.get))];
  }

  /** `memory` must be shared. */
  instantiate(body: Code, memory: WebAssembly.Memory): Exported {
    const name = (text: string): Code => list([...Buffer.from(text)]);
    const sharedMemory = [0x02, 0x03, 0, unsigned(MOST_PAGES)];
    const sections: [number, Code][] = [
      [1, [0x60, list(this.parameters.map(() => I32)), 0]],
      [2, [name("arena"), name("memory"), sharedMemory]],
      [3, 0],
      [7, [name("run"), 0, 0]],
      [10, sized([list(this.types.map((type) => [1, type])), body, END])],
    ];
    const header = [0, ...Buffer.from("asm"), 1, 0, 0, 0];
    const bytes = Uint8Array.from(flatten([header, sections.map(([id, entry]) => [id, sized(list([entry]))])]));
    return new WebAssembly.Instance(new WebAssembly.Module(bytes), { arena: { memory } }).exports.run as Exported;
  }
}
