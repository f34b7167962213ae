// The cuda backend. All that writes to the GPU goes to one stream, so a freed buffer can be reused at once.

import { setImmediate, setTimeout } from "node:timers/promises";
import koffi from "koffi";
import { type Block, BYTES_PER_VALUE, Device, type Precision, type Replay } from "../device.js";
import { OutOfMemoryError, UnavailableError } from "../errors.js";
import type { Gemm } from "../gemm.js";
import type { Loop } from "../loop.js";
import type { Values } from "../tensor.js";
import { Compiler, type Module } from "./compiler.js";
import { type Grid, gridOf } from "./grid.js";
import { type Driver, loadCublas, loadDriver, loadNvrtc, result32, result64, resultText } from "./libraries.js";
import { Modules } from "./modules.js";
import { printKernel } from "./print.js";
import { Products, TABLE_BYTES, TABLE_KERNEL } from "./products.js";
import { measureRate } from "./rate.js";
import { CudaError, NOT_READY, StickyError } from "./status.js";

const [PROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR] = [16, 75, 76];
const STREAM_NON_BLOCKING = 1;
const CAPTURE_THREAD_LOCAL = 1;
const EVENT_DISABLE_TIMING = 2;
const WORKSPACE_BYTES = 32 << 20;
const ARGUMENT_BYTES = 4096;
/** With less than this free, a failure of cuBLAS is put down to memory: it loads each of its kernels at first use. */
const SCARCE_BYTES = 64 << 20;
/** How long to poll without sleeping. A timer's granularity would add a millisecond to a short pass. */
const SPIN_MILLISECONDS = 50;

/** After a sticky error nothing can be freed, and the failure to do so would hide the error itself. */
function release(free: () => void): void {
  try {
    free();
  } catch (error) {
    if (!(error instanceof StickyError)) throw error;
  }
}

export interface CudaOptions {
  /** The GPU's index. */
  device?: number;
  /** Folders to search first for the libraries, separated as in PATH. */
  searchPath?: string;
  cacheFolder?: string;
}

export class CudaDevice extends Device<bigint> {
  readonly name = "cuda";
  readonly description: string;
  readonly gpus: number;
  readonly flops: number;
  protected readonly poolLimit = 4 * 2 ** 30;
  private readonly driver: Driver;
  private readonly context: bigint;
  private readonly stream: bigint;
  /** For downloads, which on the other stream would wait for work that later calls have launched. */
  private readonly readingStream: bigint;
  private readonly processors: number;
  private readonly modules: Modules;
  private readonly products: Products;
  private readonly narrowFlops: number;
  private readonly launches = new WeakMap<Loop, { name: string; grid: Grid }>();
  private readonly spareEvents: bigint[] = [];
  private isCapturing = false;
  /** The one struct that a kernel takes. The driver copies it during the launch. */
  private readonly argument = new ArrayBuffer(ARGUMENT_BYTES);
  private readonly addresses = new BigUint64Array(this.argument);
  private readonly integers = new Int32Array(this.argument);
  private readonly argumentTable = BigUint64Array.of(koffi.address(this.argument));

  constructor({ device = 0, searchPath = process.env.ZONOCERT_CUDA_PATH ?? "", cacheFolder }: CudaOptions = {}) {
    super();
    const emulation = ["DOUBLE", "SINGLE"]
      .map((own) => `CUBLAS_EMULATE_${own}_PRECISION`)
      .find((name) => Number(process.env[name]));
    if (emulation)
      throw new UnavailableError(`${emulation} is set, and the rounding bounds hold for IEEE arithmetic only`);
    const driver = loadDriver(searchPath);
    this.driver = driver;
    driver.cuInit(0);
    const count = result32((out) => driver.cuDeviceGetCount(out));
    this.gpus = count;
    if (device >= count)
      throw new UnavailableError(`there is no GPU ${device}: the driver reports ${count}, numbered from 0`);
    const gpu = result32((out) => driver.cuDeviceGet(out, device));
    const attribute = (id: number): number => result32((out) => driver.cuDeviceGetAttribute(out, id, gpu));
    const architecture = 10 * attribute(CAPABILITY_MAJOR) + attribute(CAPABILITY_MINOR);
    // CUDA 13 compiles for nothing older than Turing.
    const major = architecture < 75 ? 12 : Math.floor(result32((out) => driver.cuDriverGetVersion(out)) / 1000);
    const compiler = new Compiler(loadNvrtc(searchPath, major), architecture, cacheFolder);
    const cublas = loadCublas(searchPath, major);
    this.processors = attribute(PROCESSOR_COUNT);
    this.modules = new Modules(compiler, (module) => this.withRoom(() => this.load(module)));
    const model = resultText(255, (out) => driver.cuDeviceGetName(out, 255, gpu));
    this.description = `${model}, NVRTC ${compiler.version}${compiler.isPtx ? " through PTX" : ""}`;

    this.context = result64((out) => driver.cuDevicePrimaryCtxRetain(out, gpu));
    this.enter();
    this.stream = result64((out) => driver.cuStreamCreate(out, STREAM_NON_BLOCKING));
    this.readingStream = result64((out) => driver.cuStreamCreate(out, STREAM_NON_BLOCKING));
    const handle = result64((out) => cublas.cublasCreate_v2(out));
    cublas.cublasSetStream_v2(handle, this.stream);
    // Setting the stream resets the workspace. With its own, cuBLAS allocates nothing during a capture.
    cublas.cublasSetWorkspace_v2(handle, this.allocateMemory(WORKSPACE_BYTES / BYTES_PER_VALUE), WORKSPACE_BYTES);
    this.products = new Products(
      cublas,
      handle,
      this.allocateMemory(TABLE_BYTES / BYTES_PER_VALUE),
      (grid, addresses) => this.launch(TABLE_KERNEL.name, grid, addresses),
    );
    const multiply = this.runGemm.bind(this);
    this.flops = measureRate(driver, this.stream, false, multiply);
    this.narrowFlops = measureRate(driver, this.stream, true, multiply);
  }

  override flopsIn(precision: Precision): number {
    return precision === "float32" ? this.narrowFlops : this.flops;
  }

  /** Another GPU, or the application, may have changed this thread's context since the last call. */
  private enter(): Driver {
    this.driver.cuCtxSetCurrent(this.context);
    return this.driver;
  }

  /** Tries again once the pool is empty: the driver and cuBLAS need memory of their own, which it may be holding. */
  private withRoom<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof OutOfMemoryError && !this.isCapturing && this.drain())) throw error;
      return work();
    }
  }

  protected allocateMemory(capacity: number): bigint {
    return this.withRoom(() => result64((out) => this.enter().cuMemAlloc_v2(out, capacity * BYTES_PER_VALUE)));
  }

  protected freeMemory(address: bigint): void {
    release(() => {
      this.enter().cuStreamSynchronize(this.stream);
      this.driver.cuMemFree_v2(address);
    });
  }

  protected override systemBytes(): number {
    return Number(result64((out) => this.enter().cuMemGetInfo_v2(out, new BigUint64Array(1))));
  }

  upload({ memory, isNarrow }: Block<bigint>, values: Values): void {
    const Type = isNarrow ? Float32Array : Float64Array;
    const typed = values instanceof Type ? values : new Type(values);
    this.enter().cuMemcpyHtoDAsync_v2(memory, typed, typed.byteLength, this.stream);
    this.driver.cuStreamSynchronize(this.stream);
  }

  download({ memory }: Block<bigint>, size: number): Float64Array {
    // Storage outside the JavaScript heap, which cannot move before the copy ends.
    const values = new Float64Array(new ArrayBuffer(size * BYTES_PER_VALUE));
    this.enter().cuMemcpyDtoHAsync_v2(values, memory, values.byteLength, this.readingStream);
    this.driver.cuStreamSynchronize(this.readingStream);
    return values;
  }

  private load({ names, image }: Module): bigint[] {
    const module = result64((out) => this.enter().cuModuleLoadData(out, image));
    try {
      return names.map((name) => result64((out) => this.driver.cuModuleGetFunction(out, module, name)));
    } catch (error) {
      this.driver.cuModuleUnload(module);
      throw error;
    }
  }

  override async prepare(loops: readonly Loop[], signal?: AbortSignal): Promise<void> {
    const kernels = loops.map((loop) => {
      const kernel = printKernel(loop);
      this.launches.set(loop, { name: kernel.name, grid: gridOf(loop, this.processors) });
      return kernel;
    });
    await this.modules.require([TABLE_KERNEL, ...kernels], signal);
  }

  private launch(name: string, { blocks, threads, integers }: Grid, addresses: readonly bigint[]): void {
    this.addresses.set(addresses);
    this.integers.set(integers, 2 * addresses.length);
    const kernel = this.modules.functionOf(name);
    this.enter().cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, this.stream, this.argumentTable, null);
  }

  runLoop(loop: Loop, operands: readonly bigint[]): void {
    const { name, grid } = this.launches.get(loop) as { name: string; grid: Grid };
    this.withRoom(() => this.launch(name, grid, operands));
  }

  runGemm(gemm: Gemm, operands: readonly bigint[]): void {
    this.enter();
    this.withRoom(() => {
      try {
        this.products.run(gemm, operands);
      } catch (error) {
        throw this.isCapturing ? error : this.explained(error);
      }
    });
  }

  /** cuBLAS has one status for many causes. The driver knows more, but cannot be asked during a capture. */
  private explained(cause: unknown): unknown {
    if (!(cause instanceof CudaError)) return cause;
    // This throws if an earlier launch has left a sticky error.
    this.driver.cuStreamSynchronize(this.stream);
    if (this.systemBytes() >= SCARCE_BYTES) return cause;
    return new OutOfMemoryError(`the GPU is out of memory (${cause.message})`, { cause });
  }

  private capture(launch: () => void): bigint {
    const { driver, stream } = this;
    this.enter().cuStreamBeginCapture_v2(stream, CAPTURE_THREAD_LOCAL);
    this.isCapturing = true;
    const end = (): bigint => {
      this.isCapturing = false;
      return result64((out) => driver.cuStreamEndCapture(stream, out));
    };
    try {
      launch();
    } catch (error) {
      try {
        driver.cuGraphDestroy(end());
      } catch {
        // A failed launch spoils the capture, and is the error to report.
      }
      throw this.explained(error);
    }
    return end();
  }

  override record(launch: () => void): Replay {
    const executable = this.withRoom(() => {
      const graph = this.capture(launch);
      try {
        return result64((out) => this.driver.cuGraphInstantiateWithFlags(out, graph, 0));
      } finally {
        this.driver.cuGraphDestroy(graph);
      }
    });
    return {
      run: () => this.enter().cuGraphLaunch(executable, this.stream),
      dispose: () => release(() => this.enter().cuGraphExecDestroy(executable)),
    };
  }

  override async idle(signal?: AbortSignal): Promise<void> {
    const event = this.spareEvents.pop() ?? result64((out) => this.enter().cuEventCreate(out, EVENT_DISABLE_TIMING));
    try {
      this.enter().cuEventRecord(event, this.stream);
      const start = performance.now();
      do {
        signal?.throwIfAborted();
        await (performance.now() - start < SPIN_MILLISECONDS ? setImmediate() : setTimeout(1));
      } while (this.enter().cuEventQuery(event) === NOT_READY);
    } finally {
      this.spareEvents.push(event);
    }
  }
}
