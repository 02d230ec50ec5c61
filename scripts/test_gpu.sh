#!/bin/sh
# Test ktui on this machine's GPU, and leave a file of figures. --help says how.
set -eu
cd "$(dirname "$0")/.."
exec "${PYTHON:-python3}" scripts/prove_gpu.py "$@"
