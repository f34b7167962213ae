// Checks that a device keeps the digits that the rounding bounds assume.

import type { Device, Precision } from "./device.js";
import { einsum } from "./einsum.js";
import { UnavailableError } from "./errors.js";
import { compile } from "./plan.js";
import { Program } from "./program.js";
import { finish } from "./task.js";
import { Tensor } from "./tensor.js";

/** Large enough for a library to choose its tensor cores. */
const SIZE = 256;

/** Products, a loop and a reduction, run plainly and then replayed. The entry needs every bit, and passes through both operands. */
export async function selfTest(device: Device, precision: Precision): Promise<void> {
  const entry = 1 + (precision === "float32" ? 2 ** -23 : 2 ** -52);
  const [x, identity] = [Tensor.input("x", [SIZE, SIZE]), Tensor.eye(SIZE)];
  const times = (a: Tensor, b: Tensor): Tensor => einsum("ij,jk->ik", a, b, { isCharged: true });
  // A change in any one element is at least the last bit of the entry that it is added to.
  const lost = times(identity, times(x, identity)).sub(x).abs().sum(0, 1);
  const y = lost.add(x.reduce("max", [0, 1]));
  const program = new Program(finish(compile({ y }, precision === "float32" ? "charged" : undefined)), device);
  try {
    for (const scale of [1, 2]) {
      const { y } = await program.run({ x: new Float64Array(SIZE * SIZE).fill(scale * entry) });
      if (y[0] !== scale * entry)
        throw new UnavailableError(`its products keep fewer digits than ${precision} has; turn TF32 and the like off`);
    }
  } finally {
    program.dispose();
  }
}
