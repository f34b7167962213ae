// Bounds whose products run in float32. Plain float64 evaluation stands in for the real numbers.

import { describe, expect, it } from "vitest";
import { openBackend } from "../../kernels/backends.js";
import { CpuDevice } from "../../kernels/cpu/device.js";
import { selfTest } from "../../kernels/selftest.js";
import { certify } from "../../src/index.js";
import { keepsFloat32 } from "../../src/options.js";
import { containment, DOMAINS, escapes } from "../support/containment.js";
import { ifAvailable } from "../support/cuda.js";
import { graphOf, noise } from "../support/run.js";
import { transformer, ZOO } from "../support/transformers.js";

const tensorflow = ifAvailable(() => openBackend("tensorflow"), Boolean(process.env.ZONOCERT_REQUIRE_TENSORFLOW));
const SPEC = { n: 3, d: 16, layers: 1 };
const around = { positions: [1], norm: 2, radius: 1e-5, narrowing: "charged", samples: 6, steps: 2 };

/** It rounds each float32 product to 8 bits, as bfloat16 would. */
class Careless extends CpuDevice {
  runGemm(gemm, operands) {
    super.runGemm(gemm, operands);
    const words = new Uint32Array(operands[2].buffer, operands[2].byteOffset, 2 * operands[2].length);
    if (gemm.isNarrow) words.set(words.map((word) => word & 0xffff0000));
  }
}

describe.each(Object.keys(DOMAINS).filter((name) => name !== "interval"))("%s", (domain) => {
  it("covers the rounding of float32", async () => {
    const spec = domain === "joint" ? ZOO["pre-norm, causal, packed projections"] : {};
    expect(escapes(await containment(await graphOf(transformer({ ...spec, ...SPEC }).bytes), domain, around))).toEqual(
      [],
    );
  });
});

it("fails on a device that rounds more than is charged, which is refused", async () => {
  const device = new Careless(undefined, 1);
  const results = await containment(await graphOf(transformer(SPEC).bytes), "zonotope", { ...around, device }).catch(
    () => [{}],
  );
  expect(escapes(results)).not.toEqual([]);
  await expect(selfTest(device, "float32")).rejects.toThrow(/fewer digits than float32/);
  const asGpu = (own) => Object.assign(own, { name: "cuda" });
  expect([await keepsFloat32(asGpu(device)), await keepsFloat32(asGpu(new CpuDevice()))]).toEqual([false, true]);
});

it.each([0, 1, 2])(
  "refuses a device that drops one element's last bit in a float64 product's operand %i",
  async (operand) => {
    const device = new CpuDevice(undefined, 1);
    const runGemm = device.runGemm.bind(device);
    device.runGemm = (gemm, operands) => {
      const words = new BigUint64Array(operands[operand].buffer, operands[operand].byteOffset);
      const kept = words[300];
      words[300] &= ~1n;
      runGemm(gemm, operands);
      // A product leaves its two factors as they were.
      words[300] = operand === 2 ? words[300] & ~1n : kept;
    };
    await expect(selfTest(device, "float64")).rejects.toThrow(/fewer digits than float64/);
  },
);

it.each(["auto", ...(tensorflow ? ["tensorflow"] : [])])(
  "certifies a little less than float64 does, on %s",
  async (backend) => {
    const property = { kind: "robustness", input: { data: noise(48, 1), shape: [3, 16] }, positions: [1], eps: 1e-3 };
    const run = (precision) =>
      certify({ model: transformer(SPEC).bytes, property, backend, precision, domain: "zonotope" });
    const [wide, narrow] = [await run("float64"), await run("float32")];
    expect([wide.verdict, narrow.verdict, narrow.scores]).toEqual(["certified", "certified", wide.scores]);
    expect(wide.margin.lower - narrow.margin.lower).toSatisfy((loss) => loss > 0 && loss < 1e-3);
  },
);
