#!/usr/bin/env bash
# Usage: prepare_instance.sh v1 CATEGORY NETWORK PROPERTY
# Fails, which makes the competition skip the instance, if the network is not a BNN.
set -euo pipefail
[ $# -eq 4 ] && [ "$1" = v1 ] || { echo "usage: $0 v1 CATEGORY NETWORK PROPERTY" >&2; exit 1; }
PATH="$(dirname "$0")/../.venv/bin:$PATH"
bnnverify inspect -- "$3"
