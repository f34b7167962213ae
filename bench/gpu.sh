#!/usr/bin/env bash
# On a machine with a GPU: the tests that run on it, then the timings. Arguments go to the benchmark.
# It needs a built tree and Node, but no npm, compiler or network.
set -uo pipefail
cd "$(dirname "$0")/.."

node dist/src/cli/main.js doctor --compare &&
  ZONOCERT_REQUIRE_GPU=1 node node_modules/vitest/vitest.mjs run test/kernels/conformance -t "cuda on a GPU" &&
  node node_modules/vitest/vitest.mjs run test/api/lifecycle test/api/robust test/api/edits test/api/safety test/domains/rounding &&
  node node_modules/vitest/vitest.mjs run test/domains/conformance -t "of a transformer"
tests=$?
node dist/bench/main.js --backend cuda "$@" &&
  node node_modules/vitest/vitest.mjs run --config bench/shapes.config.js --disableConsoleIntercept &&
  exit $tests
