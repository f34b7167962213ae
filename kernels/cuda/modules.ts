// The kernels that are loaded on one GPU. Each is compiled once, however many calls ask for it at the same time.

import type { Compiler, Module } from "./compiler.js";
import type { CudaKernel } from "./print.js";

/** One call into NVRTC costs as much as several kernels, and cannot be interrupted. A first bound makes about four. */
const KERNELS_PER_MODULE = 80;
/** The size of Node's thread pool. */
const COMPILER_THREADS = 4;

/** A module that is yet to be compiled, or is being compiled. */
interface Order {
  readonly kernels: readonly CudaKernel[];
  /** Each is told how it ended. */
  readonly waiters: Set<(failure?: { error: unknown }) => void>;
}

export class Modules {
  private readonly functions = new Map<string, bigint>();
  private readonly orders = new Map<string, Order>();
  private readonly queue: Order[] = [];
  private running = 0;

  /** `load` puts a module on the GPU, and gives its functions in order. */
  constructor(
    private readonly compiler: Compiler,
    private readonly load: (module: Module) => bigint[],
  ) {}

  functionOf(name: string): bigint {
    return this.functions.get(name) as bigint;
  }

  /** An abort ends only this call's wait. A module that no other call waits for is then not begun. */
  async require(kernels: readonly CudaKernel[], signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    const awaited = this.order(kernels);
    if (awaited.size === 0) return;
    let [left, leave] = [awaited.size, (): void => {}];
    await new Promise<void>((resolve, reject) => {
      const waiter = (failure?: { error: unknown }): void => {
        if (failure) reject(failure.error);
        else if (--left === 0) resolve();
      };
      const abort = (): void => reject(signal?.reason);
      leave = () => {
        signal?.removeEventListener("abort", abort);
        for (const { waiters } of awaited) waiters.delete(waiter);
      };
      signal?.addEventListener("abort", abort);
      for (const { waiters } of awaited) waiters.add(waiter);
      while (this.running < COMPILER_THREADS && this.queue.length > 0) void this.work();
    }).finally(() => leave());
  }

  /** Loads what the disk has and queues the rest. Returns the orders that hold any of `kernels`. */
  private order(kernels: readonly CudaKernel[]): Set<Order> {
    const [awaited, missing] = [new Set<Order>(), new Map<string, CudaKernel>()];
    for (const kernel of kernels) {
      const { name } = kernel;
      if (this.functions.has(name) || missing.has(name)) continue;
      const order = this.orders.get(name);
      const cached = order ? undefined : this.compiler.find(name);
      if (order) awaited.add(order);
      else if (cached) this.keep(cached);
      else missing.set(name, kernel);
    }
    for (const rest = [...missing.values()]; rest.length > 0; ) {
      const order: Order = { kernels: rest.splice(0, KERNELS_PER_MODULE), waiters: new Set() };
      for (const { name } of order.kernels) this.orders.set(name, order);
      this.queue.push(order);
      awaited.add(order);
    }
    return awaited;
  }

  private keep(module: Module): void {
    for (const [i, handle] of this.load(module).entries()) this.functions.set(module.names[i], handle);
  }

  private async work(): Promise<void> {
    this.running++;
    for (let order = this.queue.shift(); order; order = this.queue.shift()) {
      let failure: { error: unknown } | undefined;
      try {
        if (order.waiters.size > 0) this.keep(await this.compiler.compile(order.kernels));
      } catch (error) {
        failure = { error };
      }
      for (const { name } of order.kernels) this.orders.delete(name);
      for (const waiter of order.waiters) waiter(failure);
    }
    this.running--;
  }
}
