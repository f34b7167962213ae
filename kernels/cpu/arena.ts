// The memory that WebAssembly kernels can address. It holds 4 GiB, and the buffers of a larger job lie outside it.

import koffi from "koffi";
import { UnavailableError } from "../errors.js";
import { loadFirst } from "../native.js";
import type { Values } from "../tensor.js";
import { TABLES } from "./functions.js";
import { MOST_PAGES } from "./wasm/encode.js";
import type { Tables } from "./wasm/vectorise.js";

/** What one thread's kernels need. The address of its `scratch` is its own. */
export interface Workspace {
  readonly memory: WebAssembly.Memory;
  readonly tables: Tables;
  readonly scratch: number;
}

export const isInArena = ({ buffer }: Values): boolean => buffer instanceof SharedArrayBuffer;

/** WebAssembly's page, which is a whole number of any system's. */
const PAGE_BYTES = 2 ** 16;

const GROWTH_PAGES = 1024;

/** After each buffer. A packed strip reads a little past its matrix, and buffers of one size would share their cache sets. */
const GAP_BYTES = 192;

const CACHE_LINE = 64;

const [MADV_DONTNEED, MADV_HUGEPAGE] = [4, 14];

interface Stretch {
  start: number;
  end: number;
}

function reserveMemory(): WebAssembly.Memory {
  try {
    return new WebAssembly.Memory({ initial: 0, maximum: MOST_PAGES, shared: true });
  } catch (cause) {
    throw new UnavailableError(
      "WebAssembly could not reserve its addresses; raise ulimit -v, or set NODE_OPTIONS=--disable-wasm-trap-handler",
      { cause },
    );
  }
}

export class Arena {
  readonly memory = reserveMemory();
  readonly tables: Tables;
  /** In order, and none touches the next. */
  private readonly free: Stretch[] = [{ start: 0, end: MOST_PAGES * PAGE_BYTES }];
  private readonly taken = new WeakMap<Float64Array, Stretch>();
  /** For a model that is dropped without being disposed of. */
  private readonly forgotten = new FinalizationRegistry((stretch: Stretch) => this.giveBack(stretch));
  private readonly madvise = loadFirst(process.platform === "linux" ? ["libc.so.6"] : [], (libc) =>
    libc.func("int madvise(uint64_t, size_t, int)"),
  );

  constructor() {
    const starts = Object.entries(TABLES).map(([name, table]) => {
      const start = this.reserve(table.byteLength);
      new Float64Array(this.memory.buffer, start).set(table);
      return [name, start];
    });
    this.tables = Object.fromEntries(starts);
  }

  private advise(start: number, end: number, advice: number): void {
    const [first, last] = [Math.ceil(start / PAGE_BYTES) * PAGE_BYTES, end - (end % PAGE_BYTES)];
    if (last > first) this.madvise?.(koffi.address(new Uint8Array(this.memory.buffer, first, 1)), last - first, advice);
  }

  private growTo(end: number): boolean {
    const before = this.memory.buffer.byteLength;
    if (end <= before) return true;
    const pages = Math.ceil(end / PAGE_BYTES / GROWTH_PAGES) * GROWTH_PAGES;
    try {
      this.memory.grow(pages - before / PAGE_BYTES);
    } catch {
      return false;
    }
    this.advise(before, pages * PAGE_BYTES, MADV_HUGEPAGE);
    return true;
  }

  private take(bytes: number): Stretch | undefined {
    const size = Math.ceil(bytes / CACHE_LINE) * CACHE_LINE + GAP_BYTES;
    const at = this.free.findIndex(({ start, end }) => end - start >= size);
    const host = this.free[at];
    if (!host || !this.growTo(host.start + size)) return undefined;
    host.start += size;
    if (host.start === host.end) this.free.splice(at, 1);
    return { start: host.start - size, end: host.start };
  }

  /** WebAssembly's memory never shrinks, so the pages go back to the system by hand. */
  private giveBack({ start, end }: Stretch): void {
    const { free } = this;
    const first = free.findLastIndex((own) => own.end < start) + 1;
    const touching = free.slice(first, first + 2).filter((own) => own.start <= end);
    const joined = {
      start: Math.min(start, touching[0]?.start ?? start),
      end: Math.max(end, touching.at(-1)?.end ?? end),
    };
    free.splice(first, touching.length, joined);
    const last = Math.min(joined.end, end + PAGE_BYTES - 1, this.memory.buffer.byteLength);
    this.advise(Math.max(joined.start, start - PAGE_BYTES + 1), last, MADV_DONTNEED);
  }

  /** The address of `bytes` that are never freed. */
  private reserve(bytes: number): number {
    const stretch = this.take(bytes);
    if (!stretch) throw new UnavailableError(`the system refused ${bytes} bytes for the kernels`);
    return stretch.start;
  }

  workspace(scratchBytes: number): Workspace {
    return { memory: this.memory, tables: this.tables, scratch: this.reserve(scratchBytes) };
  }

  /** Nothing, if there is no room. */
  allocate(length: number): Float64Array | undefined {
    const stretch = this.take(length * Float64Array.BYTES_PER_ELEMENT);
    if (!stretch) return undefined;
    const values = new Float64Array(this.memory.buffer, stretch.start, length);
    this.taken.set(values, stretch);
    this.forgotten.register(values, stretch, stretch);
    return values;
  }

  /** The garbage collector frees a buffer that is not from here. */
  release(values: Float64Array): void {
    const stretch = this.taken.get(values);
    if (stretch && this.forgotten.unregister(stretch)) this.giveBack(stretch);
  }
}
