import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The conformance suites are short files that run long. Left to the end, they would have one core. */
class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isLong = ({ moduleId }: TestSpecification): number => Number(moduleId.includes("conformance"));
    return (await super.sort(files)).sort((a, b) => isLong(b) - isLong(a));
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // The files already run side by side.
    env: { ZONOCERT_THREADS: "1" },
    // Planning makes graphs that outlive a small young generation, and copying them took a quarter of the time.
    execArgv: ["--min-semi-space-size=128", "--max-semi-space-size=128"],
    maxWorkers: "100%",
    sequence: { sequencer: LongestFirst },
    testTimeout: 180_000,
    hookTimeout: 180_000,
  },
});
