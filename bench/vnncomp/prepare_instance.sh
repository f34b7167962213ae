#!/usr/bin/env bash
# No instance needs preparing. usage: prepare_instance.sh v1 CATEGORY ONNX VNNLIB
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
