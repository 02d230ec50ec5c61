PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# ARGS goes to the demo, as in `make run ARGS='--time 1m'`, or to pytest.
ARGS ?=

.PHONY: run test test-gpu lint

run: $(VENV)/.base
	@if $(BIN)/python -c 'import ctypes; ctypes.CDLL("libcuda.so.1")' 2>/dev/null; then \
		$(MAKE) --no-print-directory $(VENV)/.cuda || echo "PyCUDA could not be installed, for the reason above."; fi
	@$(BIN)/ktui demo $(ARGS)

test: $(VENV)/.test $(VENV)/.cuda
	$(BIN)/python -m compileall -q ktui
	tests/fake_gpu/run true
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

# This makes its own environment, so that it also works offline.
test-gpu:
	scripts/test_gpu.sh

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ktui needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.base: pyproject.toml | $(BIN)/python
	@echo "Installing ktui into $(VENV); this takes a minute the first time."
	$(BIN)/pip install --quiet --editable .
	@$(BIN)/python -m compileall -q ktui
	@touch $@

$(VENV)/.cuda: $(VENV)/.nvrtc
	$(BIN)/python scripts/install_pycuda.py
	@touch $@

# One stamp for each extra in pyproject.toml, as in `make .venv/.ray`.
EXTRAS := $(addprefix $(VENV)/.,nvrtc opencl ray test lint bench)
$(EXTRAS): $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
