#!/usr/bin/env bash
# usage: run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT
[ "${1:-}" = v1 ] && [ $# = 6 ] || { echo "expected: v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT" >&2; exit 1; }
exec node "$(dirname "$0")/../../dist/src/cli/main.js" verify --network "$3" --result-file "$5" --timeout "$6" -- "$4"
