PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-slow lint bench gpu-check

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: $(READY)
	$(BIN)/pytest -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.cpu

# For a CUDA host. It installs nothing: it takes .venv if there is one, else $(PYTHON), which needs
# only torch, triton, numba, numpy and pytest. With pytest-xdist, kernels compile on every core.
GPU_PYTHON = $(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON))
GPU_WORKERS = $(shell $(GPU_PYTHON) -c 'import xdist; print("-n auto --maxprocesses 12")' 2>/dev/null)

gpu-check:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("No CUDA device.")'
	$(GPU_PYTHON) -m pytest tests/kernels -q -m cuda $(GPU_WORKERS)
	PYTHONPATH=kernels $(GPU_PYTHON) -m benchmarks.gpu

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
