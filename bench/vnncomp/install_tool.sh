#!/usr/bin/env bash
# VNN-COMP's install script, for Debian or Ubuntu. usage: install_tool.sh v1
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
cd "$(dirname "$0")/../.."

root=$([ "$(id -u)" = 0 ] || echo sudo)
if ! dpkg -s libopenblas0 >/dev/null 2>&1; then
  $root apt-get update -qq && $root apt-get install -y -qq libopenblas0
fi
command -v npm >/dev/null || { echo "install Node 20.9 or later first" >&2; exit 1; }
npm ci
node dist/src/cli/main.js doctor
