PYTHON ?= python3
BIN := .venv/bin
# ARGS goes to the demo, as in `make run ARGS='--time 1m'`, or to pytest.
ARGS ?=

.PHONY: run test test-gpu lint

run: .venv/.base
	@if $(BIN)/python -c 'import ctypes; ctypes.CDLL("libcuda.so.1")' 2>/dev/null; then \
		$(MAKE) --no-print-directory .venv/.cuda || echo "PyCUDA could not be installed, for the reason above."; fi
	@$(BIN)/ktui demo $(ARGS)

test: .venv/.test .venv/.cuda
	$(BIN)/python -m compileall -q ktui
	tests/fake_gpu/run true
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

# This makes its own environment, so that it also works offline.
test-gpu:
	scripts/test_gpu.sh

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ktui needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.base: pyproject.toml | $(BIN)/python
	@echo "Installing ktui into .venv; this takes a minute the first time."
	$(BIN)/pip install --quiet --editable .
	@$(BIN)/python -m compileall -q ktui
	@touch $@

.venv/.cuda: .venv/.nvrtc
	$(BIN)/python scripts/install_pycuda.py
	@touch $@

# One stamp for each extra in pyproject.toml, as in `make .venv/.ray`.
EXTRAS := $(addprefix .venv/.,nvrtc opencl ray test lint bench)
$(EXTRAS): .venv/.%: .venv/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
