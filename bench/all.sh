#!/usr/bin/env bash
# Prints the figures of docs/benchmarks.md, but for the competition's and those of the largest models.
# usage: all.sh FOLDER SENTENCES [MODEL...]
#
# FOLDER keeps the pretrained exports, SENTENCES is SST-2's dev set, and each MODEL is a small classifier beside the embedded one.
# PEER_BOUND, PEER_EDITS, PEER_SAMPLING and PEER_SCREEN may each hold a peer's command.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=${1:?usage: all.sh FOLDER SENTENCES [MODEL...]} sentences=${2:?usage: all.sh FOLDER SENTENCES [MODEL...]}
shift 2
example=$root/fixtures/sst-3

bench() {
  printf '\n## %s\n' "$*"
  node "$root/dist/bench/$1.js" "${@:2}"
}

bench main "$example" "$@" --peer "${PEER_BOUND:-}"
bench pretrained "$folder" distil toxic SmolLM2 t5-small
bench text edits "$folder/distilbert-base-uncased-finetuned-sst-2-english" --peer "${PEER_EDITS:-}"
bench text sampling "$folder/distilgpt2" --peer "${PEER_SAMPLING:-}"
for precision in float64 float32; do
  bench screen "$folder/SmolLM2-135M-Instruct" --precision $precision --peer "${PEER_SCREEN:-}"
done
bench screen "$folder/SmolLM2-135M-Instruct" --precision float32 --calibrate 0.5
bench suite 100000
for model in "$example" "$@"; do bench sentences "$model" "$sentences"; done
bench sentences "$example" "$sentences" --norm inf
bench sentences "$example" "$sentences" --words 3
