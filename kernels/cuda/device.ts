// The cuda backend. All work goes to one stream, so a freed buffer can be reused at once.

import { setImmediate, setTimeout } from "node:timers/promises";
import koffi from "koffi";
import { type Block, BYTES_PER_VALUE, Device, type Replay } from "../device.js";
import { UnavailableError } from "../errors.js";
import { batchOffsets, type Gemm } from "../gemm.js";
import { type Loop, parametersOf } from "../loop.js";
import type { Values } from "../tensor.js";
import { Compiler, type Module } from "./compiler.js";
import {
  type Cublas,
  type Driver,
  loadCublas,
  loadDriver,
  loadNvrtc,
  NOT_READY,
  result32,
  result64,
  resultText,
} from "./libraries.js";
import { type CudaKernel, printKernel } from "./print.js";

const [CAPABILITY_MAJOR, CAPABILITY_MINOR] = [75, 76];
const STREAM_NON_BLOCKING = 1;
const CAPTURE_THREAD_LOCAL = 1;
const BLOCK_THREADS = 256;
const WORKSPACE_BYTES = 32 << 20;
const ARGUMENT_BYTES = 4096;
/** One call into NVRTC has a fixed cost, and cannot be interrupted. */
const KERNELS_PER_MODULE = 16;
/** The size of Node's thread pool. */
const COMPILER_THREADS = 4;
/** How long to poll without sleeping. A timer's granularity would add a millisecond to a short pass. */
const SPIN_MILLISECONDS = 50;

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
  readonly flops = 2.5e13;
  protected readonly poolLimit = 4 * 2 ** 30;
  private readonly driver: Driver;
  private readonly cublas: Cublas;
  private readonly compiler: Compiler;
  private readonly context: bigint;
  private readonly stream: bigint;
  private readonly handle: bigint;
  private readonly functions = new Map<string, bigint>();
  private readonly kernels = new WeakMap<Loop, Omit<CudaKernel, "source">>();
  /** The one struct that a kernel takes. The driver copies it during the launch. */
  private readonly argument = new ArrayBuffer(ARGUMENT_BYTES);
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
    this.compiler = new Compiler(loadNvrtc(searchPath, major), architecture, cacheFolder);
    this.cublas = loadCublas(searchPath, major);

    this.context = result64((out) => driver.cuDevicePrimaryCtxRetain(out, gpu));
    this.enter();
    this.stream = result64((out) => driver.cuStreamCreate(out, STREAM_NON_BLOCKING));
    this.handle = result64((out) => this.cublas.cublasCreate_v2(out));
    this.cublas.cublasSetStream_v2(this.handle, this.stream);
    // Setting the stream resets the workspace. With its own, cuBLAS allocates nothing during a capture.
    this.cublas.cublasSetWorkspace_v2(
      this.handle,
      this.allocateMemory(WORKSPACE_BYTES / BYTES_PER_VALUE),
      WORKSPACE_BYTES,
    );
    this.description = `${resultText(255, (out) => driver.cuDeviceGetName(out, 255, gpu))}, NVRTC ${this.compiler.version}`;
  }

  /** Another GPU, or the application, may have changed this thread's context since the last call. */
  private enter(): Driver {
    this.driver.cuCtxSetCurrent(this.context);
    return this.driver;
  }

  protected allocateMemory(capacity: number): bigint {
    return result64((out) => this.enter().cuMemAlloc_v2(out, capacity * BYTES_PER_VALUE));
  }

  protected freeMemory(address: bigint): void {
    this.enter().cuStreamSynchronize(this.stream);
    this.driver.cuMemFree_v2(address);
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
    this.enter().cuMemcpyDtoHAsync_v2(values, memory, values.byteLength, this.stream);
    this.driver.cuStreamSynchronize(this.stream);
    return values;
  }

  private load({ names, cubin }: Module): void {
    const module = result64((out) => this.enter().cuModuleLoadData(out, cubin));
    for (const name of names)
      this.functions.set(
        name,
        result64((out) => this.driver.cuModuleGetFunction(out, module, name)),
      );
  }

  override async prepare(loops: readonly Loop[], signal?: AbortSignal): Promise<void> {
    const missing = new Map<string, CudaKernel>();
    for (const loop of loops) {
      const kernel = printKernel(loop);
      this.kernels.set(loop, { name: kernel.name, threads: kernel.threads });
      if (this.functions.has(kernel.name) || missing.has(kernel.name)) continue;
      const cached = this.compiler.find(kernel.name);
      if (cached) this.load(cached);
      else missing.set(kernel.name, kernel);
    }
    const queue = [...missing.values()];
    const work = async (): Promise<void> => {
      while (queue.length > 0) {
        signal?.throwIfAborted();
        this.load(await this.compiler.compile(queue.splice(0, KERNELS_PER_MODULE)));
      }
    };
    await Promise.all(Array.from({ length: COMPILER_THREADS }, work));
  }

  runLoop(loop: Loop, operands: readonly bigint[]): void {
    const { name, threads } = this.kernels.get(loop) as CudaKernel;
    new BigUint64Array(this.argument).set(operands);
    new Int32Array(this.argument, operands.length * BigUint64Array.BYTES_PER_ELEMENT).set(parametersOf(loop));
    const blocks = Math.ceil(threads / BLOCK_THREADS);
    this.enter().cuLaunchKernel(
      this.functions.get(name),
      blocks,
      1,
      1,
      BLOCK_THREADS,
      1,
      1,
      0,
      this.stream,
      this.argumentTable,
      null,
    );
  }

  /** cuBLAS is column-major, where C = AB reads Cᵀ = BᵀAᵀ. It takes one batch axis; the host loops over the others. */
  runGemm({ m, n, k, matrices, batch, isNarrow }: Gemm, operands: readonly bigint[]): void {
    const [{ extent, strides } = { extent: 1, strides: [0, 0, 0] }, ...outer] = batch;
    const [opA, opB] = matrices.map(({ transposed }) => Number(transposed));
    const [Type, multiply] = isNarrow
      ? [Float32Array, this.cublas.cublasSgemmStridedBatched]
      : [Float64Array, this.cublas.cublasDgemmStridedBatched];
    const [one, zero] = [Type.of(1), Type.of(0)];
    this.enter();
    for (const offsets of batchOffsets(matrices, outer)) {
      const [a, b, c] = matrices.map(({ leading }, i) => [
        operands[i] + BigInt(offsets[i] * Type.BYTES_PER_ELEMENT),
        leading,
        strides[i],
      ]);
      multiply(this.handle, opB, opA, n, m, k, one, ...b, ...a, zero, ...c, extent);
    }
  }

  override record(launch: () => void): Replay {
    const { driver, stream } = this;
    this.enter().cuStreamBeginCapture_v2(stream, CAPTURE_THREAD_LOCAL);
    const end = (): bigint => result64((out) => driver.cuStreamEndCapture(stream, out));
    try {
      launch();
    } catch (error) {
      try {
        driver.cuGraphDestroy(end());
      } catch {
        // A failed launch spoils the capture, and is the error to report.
      }
      throw error;
    }
    const graph = end();
    try {
      const executable = result64((out) => driver.cuGraphInstantiateWithFlags(out, graph, 0));
      return {
        run: () => this.enter().cuGraphLaunch(executable, stream),
        dispose: () => this.enter().cuGraphExecDestroy(executable),
      };
    } finally {
      driver.cuGraphDestroy(graph);
    }
  }

  override async idle(): Promise<void> {
    const start = performance.now();
    do {
      await (performance.now() - start < SPIN_MILLISECONDS ? setImmediate() : setTimeout(1));
    } while (this.enter().cuStreamQuery(this.stream) === NOT_READY);
  }
}
