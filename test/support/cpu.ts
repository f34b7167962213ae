import { CpuDevice } from "../../kernels/cpu/device.js";

/** A device whose arena has no room for one buffer in `period`, as in a job of over 4 GiB. */
export function overflowing(period) {
  let count = 0;
  return new (class extends CpuDevice {
    allocateMemory(capacity) {
      return ++count % period === 0 ? new Float64Array(capacity) : super.allocateMemory(capacity);
    }
  })("none");
}
