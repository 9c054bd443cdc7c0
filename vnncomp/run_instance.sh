#!/usr/bin/env bash
# Usage: run_instance.sh v1 CATEGORY NETWORK PROPERTY RESULTS TIMEOUT
# RESULTS gets sat and a witness, unsat, timeout, unknown or error.
set -euo pipefail
[ $# -eq 6 ] && [ "$1" = v1 ] || { echo "usage: $0 v1 CATEGORY NETWORK PROPERTY RESULTS TIMEOUT" >&2; exit 1; }
PATH="$(dirname "$0")/../.venv/bin:$PATH"
bnnverify verify --network="$3" --results="$5" --timeout="$6" -- "$4" > /dev/null || echo error > "$5"
