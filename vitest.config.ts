import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The conformance suites are short files that run long. Left to the end, they would have one core. */
class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isLong = ({ moduleId }: TestSpecification): number => Number(moduleId.includes("conformance"));
    return (await super.sort(files)).sort((a, b) => isLong(b) - isLong(a));
  }
}

/** These mock a module or load stand-in libraries. The others share a process, and so its compiled kernels. */
const APART = ["test/domains/coarse.test.ts", "test/kernels/{conformance,cuda,nvrtc}.test.ts"];

export default defineConfig({
  test: {
    projects: [
      { extends: true, test: { name: "apart", include: APART } },
      { extends: true, test: { name: "together", include: ["test/**/*.test.ts"], exclude: APART, isolate: false } },
    ],
    // The files already run side by side.
    env: { ZONOCERT_THREADS: "1" },
    // Planning makes graphs that outlive a small young generation, and no core is spare to help copy them.
    execArgv: ["--min-semi-space-size=128", "--max-semi-space-size=128", "--single-threaded-gc"],
    // One more fills the time in which a test waits for a process or a server.
    maxWorkers: availableParallelism() + 1,
    sequence: { sequencer: LongestFirst },
    testTimeout: 180_000,
    hookTimeout: 180_000,
  },
});
