#!/bin/sh
# Test ktui on this machine's GPU: the device contract, real faults, the stopwatch, and every CUDA example.
#
#   scripts/test_gpu.sh --download    on a machine with a network: fetch every package into build/wheels
#   scripts/test_gpu.sh [PYTEST...]   set up and test; offline if build/wheels exists
#
# VENV and WHEELS name other folders than .venv and build/wheels.
set -eu
cd "$(dirname "$0")/.."
venv=${VENV:-.venv}
wheels=$(realpath -m "${WHEELS:-build/wheels}")
python=$venv/bin/python
extras='.[nvrtc,test]'
started=$(date +%s)

if [ "${1:-}" != --download ] && [ -d "$wheels" ]; then
    echo "Offline: packages come from $wheels"
    export PIP_NO_INDEX=1 PIP_FIND_LINKS="$wheels"
fi
[ -x "$python" ] || "${PYTHON:-python3}" -m venv "$venv"
"$python" -I -c 'import ktui, pytest_timeout, cuda.bindings' 2>/dev/null || "$python" -m pip install --quiet -e "$extras"

if [ "${1:-}" = --download ]; then
    "$python" -m pip download --quiet --dest "$wheels" "$extras" hatchling editables
    "$python" scripts/install_pycuda.py --download "$wheels"
    echo "Copy this folder, with $wheels, to a machine that has the same Python and architecture."
    exit
fi

"$python" scripts/install_pycuda.py
"$python" -m ktui doctor
# Stops here, with the remedy, where there is no working GPU.
"$python" -m ktui check examples/affine_cuda.py --run --shape N=1000 >/dev/null
KTUI_TEST_GPU=real "$python" -m pytest -q -s tests/gpu 'tests/devices/test_contract.py::test_contract[cuda]' "$@"
echo "Passed in $(($(date +%s) - started)) s${KTUI_EMULATED:+, on an emulated GPU}."
