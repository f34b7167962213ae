// A launch as plain data, cut into parts that any thread can run.

import { remembering } from "../cache.js";
import { batchOffsets, type Gemm } from "../gemm.js";
import type { Loop } from "../loop.js";
import { isInArena, type Workspace } from "./arena.js";
import type { Multiplier } from "./blas.js";
import { compileLoop, printLoop } from "./print.js";
import type { Exported } from "./wasm/encode.js";
import { GEMM_SCRATCH_BYTES } from "./wasm/gemm.js";
import { compileVectorLoop, isVectorisable, keyOf } from "./wasm/loop.js";

/** For a loop, each part is its parameters. */
export type Work =
  { readonly loop: Loop; readonly parts: readonly (readonly number[])[] } | { readonly parts: readonly Gemm[] };

export type Runner = (part: number, operands: readonly Float64Array[]) => void;

/** A thread runs one launch at a time, so a loop's arguments use the same scratch memory. */
export const SCRATCH_BYTES = GEMM_SCRATCH_BYTES;

export const asFloat32 = ({ buffer, byteOffset, length }: Float64Array): Float32Array =>
  new Float32Array(buffer, byteOffset, 2 * length);

/** One thread's compiled kernels. */
export class Kernels {
  private readonly vectorLoops = remembering<Exported>();
  private readonly arguments: Int32Array;

  constructor(readonly workspace: Workspace) {
    this.arguments = new Int32Array(workspace.memory.buffer, workspace.scratch, SCRATCH_BYTES / 4);
  }

  private vectorRunner(loop: Loop, parts: readonly Int32Array[]): Runner {
    const run = this.vectorLoops(keyOf(loop), () => compileVectorLoop(loop, this.workspace));
    return (part, operands) => {
      const { length } = parts[part];
      this.arguments.set(parts[part]);
      for (let i = 0; i < operands.length; i++) this.arguments[length + i] = operands[i].byteOffset;
      run(this.workspace.scratch);
    };
  }

  private scalarRunner(loop: Loop, parts: readonly Int32Array[]): Runner {
    const run = compileLoop(printLoop(loop));
    return (part, operands) =>
      run(
        operands.map((values, i) => (loop.narrow[i] ? asFloat32(values) : values)),
        parts[part],
      );
  }

  runnerOf(work: Work, { multiply }: Multiplier): Runner {
    if ("loop" in work) {
      const { loop } = work;
      const parts = work.parts.map((own) => Int32Array.from(own));
      const hasVectorForm = isVectorisable(loop);
      const runners: Runner[] = [];
      return (part, operands) => {
        const isVector = hasVectorForm && operands.every(isInArena);
        runners[Number(isVector)] ??= isVector ? this.vectorRunner(loop, parts) : this.scalarRunner(loop, parts);
        runners[Number(isVector)](part, operands);
      };
    }
    const offsets = work.parts.map(({ matrices, batch }) => batchOffsets(matrices, batch));
    return (part, operands) => {
      const gemm = work.parts[part];
      const typed = gemm.isNarrow ? operands.map(asFloat32) : operands;
      for (const own of offsets[part]) multiply(gemm, typed, own);
    };
  }
}
