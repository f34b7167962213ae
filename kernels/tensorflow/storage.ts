// A buffer that is read and written with strides, on top of tensors that cannot change.

import { isRowMajor, type Layout, positionsOf, range, sizeOf } from "../shape.js";
import { type Eager, FLOAT, type Handle } from "./binding.js";

export class Storage {
  /** Flat. It may be shorter than the capacity. */
  private tensor?: Handle;

  constructor(
    private readonly eager: Eager,
    private readonly capacity: number,
  ) {}

  private replace(tensor?: Handle): void {
    if (this.tensor) this.eager.free(this.tensor);
    this.tensor = tensor && this.eager.keep(tensor);
  }

  clear(): void {
    this.replace();
  }

  gather(index: Handle): Handle {
    const { eager } = this;
    return eager.op("GatherV2", [this.tensor as Handle, index, eager.integers([0], [])]);
  }

  read(layout: Layout): Handle {
    const [{ eager }, { shape, strides, offset }] = [this, layout];
    const order = range(shape.length).sort((a, b) => strides[b] - strides[a]);
    const stored = { shape: order.map((axis) => shape[axis]), strides: order.map((axis) => strides[axis]), offset };
    if (!isRowMajor(stored)) return this.gather(eager.integers(positionsOf(layout), shape));
    const run = eager.op("Slice", [this.tensor as Handle, eager.integers([offset]), eager.integers([sizeOf(shape)])]);
    const back = range(shape.length).map((axis) => order.indexOf(axis));
    return eager.op("Transpose", [eager.reshape(run, stored.shape), eager.integers(back)]);
  }

  scatter(index: Handle, values: Handle): void {
    const { eager, tensor } = this;
    // A narrow buffer holds two values in the place of each.
    const length = this.capacity * (values.dtype === FLOAT ? 2 : 1);
    const old = tensor?.dtype === values.dtype ? tensor : eager.cast(eager.doubles([0]), values.dtype);
    const whole = eager.op("Pad", [old, eager.integers([0, length - old.shape[0]], [1, 2])]);
    this.replace(eager.op("TensorScatterUpdate", [whole, eager.reshape(index, [-1, 1]), eager.reshape(values, [-1])]));
  }

  /** A run from the start is the first of a result's parts, so nothing before it is still needed. */
  write(layout: Layout, values: Handle): void {
    const { eager } = this;
    if (layout.offset === 0 && isRowMajor(layout)) this.replace(eager.reshape(values, [sizeOf(layout.shape)]));
    else this.scatter(eager.integers(positionsOf(layout)), values);
  }
}
