// Compiles kernels with NVRTC, several to a module, and keeps the modules on disk.

import { createHash, randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cacheRoot } from "../cache.js";
import { CudaError, type Nvrtc, result64, resultText } from "./libraries.js";
import type { CudaKernel } from "./print.js";

/** Compiled code, and the kernels in it. */
export interface Module {
  readonly names: readonly string[];
  readonly cubin: Buffer;
}

const digest = (content: Buffer | string): string => createHash("sha256").update(content).digest("hex");

export class Compiler {
  readonly version: string;
  private readonly options: string[];
  private readonly folder: string;

  constructor(
    private readonly nvrtc: Nvrtc,
    architecture: number,
    cacheFolder = cacheRoot(),
  ) {
    const [major, minor] = [new Int32Array(1), new Int32Array(1)];
    nvrtc.nvrtcVersion(major, minor);
    this.version = `${major[0]}.${minor[0]}`;
    // Without fused multiply-adds each operation rounds as it is written, which keeps symmetric matrices symmetric.
    this.options = [`--gpu-architecture=sm_${architecture}`, "--fmad=false"];
    this.folder = join(cacheFolder, "kernels", digest(`${this.version} ${this.options}`).slice(0, 16));
  }

  /** The cached module that holds kernel `name`. A module's file is named by its hash, so a damaged one is a miss. */
  find(name: string): Module | undefined {
    try {
      const { hash, names } = JSON.parse(readFileSync(join(this.folder, `${name}.json`), "utf8"));
      const cubin = readFileSync(join(this.folder, `${hash}.cubin`));
      return digest(cubin) === hash && names.includes(name) ? { names, cubin } : undefined;
    } catch {
      return undefined;
    }
  }

  async compile(kernels: readonly CudaKernel[]): Promise<Module> {
    const { nvrtc, options } = this;
    const source = kernels.map((kernel) => kernel.source).join("");
    const program = result64((out) => nvrtc.nvrtcCreateProgram(out, source, "loops.cu", 0, null, null));
    try {
      await nvrtc.nvrtcCompileProgram.offThread(program, options.length, options);
      const cubin = Buffer.alloc(Number(result64((out) => nvrtc.nvrtcGetCUBINSize(program, out))));
      nvrtc.nvrtcGetCUBIN(program, cubin);
      const module = { names: kernels.map(({ name }) => name), cubin };
      this.store(module);
      return module;
    } catch (cause) {
      const size = Number(result64((out) => nvrtc.nvrtcGetProgramLogSize(program, out)));
      const log = resultText(size, (out) => nvrtc.nvrtcGetProgramLog(program, out));
      throw new CudaError(`NVRTC ${this.version} could not compile with ${options.join(" ")}: ${log}`, { cause });
    } finally {
      nvrtc.nvrtcDestroyProgram(BigUint64Array.of(program));
    }
  }

  private store({ names, cubin }: Module): void {
    const write = (file: string, content: Buffer | string): void => {
      const partial = join(this.folder, `${randomUUID()}.partial`);
      writeFileSync(partial, content);
      renameSync(partial, join(this.folder, file));
    };
    const hash = digest(cubin);
    try {
      mkdirSync(this.folder, { recursive: true, mode: 0o700 });
      write(`${hash}.cubin`, cubin);
      for (const name of names) write(`${name}.json`, JSON.stringify({ hash, names }));
    } catch {
      // A full or read-only disk only costs the next process a compilation.
    }
  }
}
