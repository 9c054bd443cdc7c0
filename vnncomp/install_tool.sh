#!/usr/bin/env bash
# Usage: install_tool.sh v1
# Needs make, and Python 3.11 or later with its venv module.
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "usage: $0 v1" >&2; exit 1; }
cd "$(dirname "$0")/.."
make .venv/installed
.venv/bin/bnnverify warm
