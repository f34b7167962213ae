// Compiles kernels with NVRTC, several to a module, and keeps the modules on disk.

import { createHash, randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cacheRoot } from "../cache.js";
import { OutOfMemoryError, UnavailableError } from "../errors.js";
import { type Nvrtc, result32, result64, resultText, versionOf } from "./libraries.js";
import { type CudaKernel, PRELUDE } from "./print.js";
import { CudaError } from "./status.js";

/** Compiled code, and the kernels in it. */
export interface Module {
  readonly names: readonly string[];
  /** A cubin, or PTX with its closing zero. */
  readonly image: Buffer;
}

const digest = (content: Buffer | string): string => createHash("sha256").update(content).digest("hex");

/** `sm_` gives the GPU's own code. For one that is newer than NVRTC, `compute_` gives PTX, which the driver finishes. */
function targetOf(nvrtc: Nvrtc, architecture: number): string | undefined {
  const known = new Int32Array(result32((out) => nvrtc.nvrtcGetNumSupportedArchs(out)));
  nvrtc.nvrtcGetSupportedArchs(known);
  if (known.includes(architecture)) return `sm_${architecture}`;
  // Only the first of a generation is sure to stay: CUDA 13 renamed 10.1.
  const older = known.filter((own) => own < architecture && own % 10 === 0);
  return older.length > 0 ? `compute_${Math.max(...older)}` : undefined;
}

export class Compiler {
  readonly version: string;
  readonly isPtx: boolean;
  private readonly options: string[];
  private readonly folder: string;

  constructor(
    private readonly nvrtc: Nvrtc,
    architecture: number,
    cacheFolder = cacheRoot(),
  ) {
    const [major, minor] = versionOf(nvrtc);
    this.version = `${major}.${minor}`;
    const target = targetOf(nvrtc, architecture);
    if (!target) throw new UnavailableError(`NVRTC ${this.version} no longer compiles for sm_${architecture}`);
    this.isPtx = target.startsWith("compute");
    const since12 = (least: number): boolean => major > 12 || (major === 12 && minor >= least);
    this.options = [
      `--gpu-architecture=${target}`,
      // Without fused multiply-adds each operation rounds as it is written, which keeps symmetric matrices symmetric.
      "--fmad=false",
      // These leave out a header and the slowest passes of the optimiser. Neither changes the arithmetic.
      ...(since12(4) ? ["--minimal"] : []),
      ...(since12(9) ? ["--Ofast-compile=min"] : []),
    ];
    this.folder = join(cacheFolder, "kernels", digest(`${this.version} ${this.options} ${PRELUDE}`).slice(0, 16));
  }

  /** The cached module that holds kernel `name`. A module's file is named by its hash, so a damaged one is a miss. */
  find(name: string): Module | undefined {
    try {
      const { hash, names } = JSON.parse(readFileSync(join(this.folder, `${name}.json`), "utf8"));
      const image = readFileSync(join(this.folder, `${hash}.module`));
      return digest(image) === hash && names.includes(name) ? { names, image } : undefined;
    } catch {
      return undefined;
    }
  }

  async compile(kernels: readonly CudaKernel[]): Promise<Module> {
    const { nvrtc, options } = this;
    const source = PRELUDE + kernels.map((kernel) => kernel.source).join("");
    const program = result64((out) => nvrtc.nvrtcCreateProgram(out, source, "loops.cu", 0, null, null));
    try {
      await nvrtc.nvrtcCompileProgram.offThread(program, options.length, options);
      const [measure, read] = this.isPtx
        ? [nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX]
        : [nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN];
      const image = Buffer.alloc(Number(result64((out) => measure(program, out))));
      read(program, image);
      const module = { names: kernels.map(({ name }) => name), image };
      this.store(module);
      return module;
    } catch (cause) {
      if (cause instanceof OutOfMemoryError) throw cause;
      const size = Number(result64((out) => nvrtc.nvrtcGetProgramLogSize(program, out)));
      const log = resultText(size, (out) => nvrtc.nvrtcGetProgramLog(program, out));
      throw new CudaError(`NVRTC ${this.version} could not compile with ${options.join(" ")}: ${log}`, { cause });
    } finally {
      nvrtc.nvrtcDestroyProgram(BigUint64Array.of(program));
    }
  }

  private store({ names, image }: Module): void {
    const write = (file: string, content: Buffer | string): void => {
      const partial = join(this.folder, `${randomUUID()}.partial`);
      writeFileSync(partial, content);
      renameSync(partial, join(this.folder, file));
    };
    const hash = digest(image);
    try {
      mkdirSync(this.folder, { recursive: true, mode: 0o700 });
      write(`${hash}.module`, image);
      for (const name of names) write(`${name}.json`, JSON.stringify({ hash, names }));
    } catch {
      // A full or read-only disk only costs the next process a compilation.
    }
  }
}
