PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo quick test lint benchmark

demo: $(VENV)/.with-pocl
	$(BIN)/strop bench
	$(BIN)/python -m benchmarks.demo

# The compiler's core and the API, without emulators, oracles' models or the GPU.
QUICK := tests/ir tests/kernel tests/passes tests/plan tests/runtime tests/importers/test_network.py \
	tests/cli/test_main.py

quick: $(VENV)/.with-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal -k 'not GpuAcc' $(QUICK) $(PYTEST_FLAGS)

test: $(VENV)/.with-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal $(PYTEST_FLAGS)

lint: $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.cpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs Strop in place, with the extras that the name lists.
$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
