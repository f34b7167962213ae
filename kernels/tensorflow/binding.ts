// TensorFlow's eager operations, through the native binding of @tensorflow/tfjs-node-gpu.
//
// That package's JavaScript has no float64, and makes itself the application's tfjs backend. Its binding runs any
// operation on any type, so it is loaded alone, and doubles cross it as pairs of floats.

import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { OutOfMemoryError, UnavailableError } from "../errors.js";
import type { Shape } from "../shape.js";

const PACKAGE = "@tensorflow/tfjs-node-gpu";

/** TF_DataType and TF_AttrType, from TensorFlow's C interface. */
export const [FLOAT, DOUBLE, INT32] = [1, 2, 3];
const [BOOLEAN_ATTRIBUTE, TYPE_ATTRIBUTE] = [3, 4];

export interface Handle {
  readonly id: number;
  readonly shape: Shape;
  readonly dtype: number;
}

interface Binding {
  readonly TF_Version: string;
  isUsingGpuDevice(): boolean;
  createTensor(shape: Shape, dtype: number, values: Float32Array | Int32Array): number;
  deleteTensor(id: number): void;
  tensorDataSync(id: number): Float32Array;
  executeOp(name: string, attributes: object[], inputs: number[], outputs: number): Handle[];
}

function load(): Binding {
  const require = createRequire(import.meta.url);
  try {
    const folder = join(dirname(require.resolve(`${PACKAGE}/package.json`)), "lib");
    // CUDA's libraries read it when they start. The self-test finds out if that was earlier.
    process.env.NVIDIA_TF32_OVERRIDE = "0";
    process.env.TF_CPP_MIN_LOG_LEVEL ??= "2";
    const built = readdirSync(folder).find((name) => name.startsWith("napi-v"));
    return require(join(folder, `${built}`, "tfjs_binding.node"));
  } catch (cause) {
    const [problem] = (cause as Error).message.split("\n");
    throw new UnavailableError(`${PACKAGE} is not installed with a binding that loads: ${problem}`, { cause });
  }
}

export class Eager {
  private readonly binding = load();
  readonly version = this.binding.TF_Version;
  readonly hasGpu = this.binding.isUsingGpuDevice();
  private readonly temporaries = new Set<Handle>();

  private track(handle: Handle): Handle {
    this.temporaries.add(handle);
    return handle;
  }

  /** An attribute that is a number is a type. */
  op(name: string, inputs: readonly Handle[], attributes: Record<string, number | boolean> = {}): Handle {
    const listed = Object.entries(attributes).map(([own, value]) => ({
      name: own,
      type: typeof value === "boolean" ? BOOLEAN_ATTRIBUTE : TYPE_ATTRIBUTE,
      value,
    }));
    try {
      const ids = inputs.map(({ id }) => id);
      return this.track(this.binding.executeOp(name, listed, ids, 1)[0]);
    } catch (cause) {
      throw /\bOOM\b/.test(`${cause}`) ? new OutOfMemoryError("TensorFlow is out of memory", { cause }) : cause;
    }
  }

  /** The tensor may share `values`, so they must not change. */
  private create(shape: Shape, values: Float32Array | Int32Array): Handle {
    const dtype = values instanceof Int32Array ? INT32 : FLOAT;
    return this.track({ id: this.binding.createTensor(shape, dtype, values), shape, dtype });
  }

  integers(values: ArrayLike<number>, shape: Shape = [values.length]): Handle {
    return this.create(shape, new Int32Array(values));
  }

  doubles(values: ArrayLike<number>, shape: Shape = [values.length]): Handle {
    const pairs = this.create([...shape, 2], new Float32Array(new Float64Array(values).buffer));
    return this.op("Bitcast", [pairs], { type: DOUBLE });
  }

  cast(x: Handle, dtype: number): Handle {
    return x.dtype === dtype ? x : this.op("Cast", [x], { DstT: dtype });
  }

  reshape(x: Handle, shape: Shape): Handle {
    return this.op("Reshape", [x, this.integers(shape)]);
  }

  read(x: Handle): Float64Array {
    const pairs = this.op("Bitcast", [this.cast(x, DOUBLE)], { type: FLOAT });
    return new Float64Array(this.binding.tensorDataSync(pairs.id).buffer);
  }

  /** It then outlives `tidy`, until it is freed. */
  keep(x: Handle): Handle {
    this.temporaries.delete(x);
    return x;
  }

  free({ id }: Handle): void {
    this.binding.deleteTensor(id);
  }

  /** Frees every tensor that has not been kept, but for those that are `needed`. */
  sweep(needed: readonly Handle[] = []): void {
    for (const x of this.temporaries) if (!needed.includes(x)) this.free(this.keep(x));
  }

  tidy<T>(work: () => T): T {
    try {
      return work();
    } finally {
      this.sweep();
    }
  }
}
