PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow test-oldest lint install gpu

run: install
	$(BIN)/python -m study.launch --n-trials 200 $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow" $(ARGS)

test-slow: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The CUDA tests and the GPU rows of the speed table: make gpu DATA=folder-with-fashion-mnist
gpu: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 4 -m cuda
	$(BIN)/python -m benchmarks.speed --device cuda $(if $(DATA),--data-dir $(DATA))

# `make test` on Python 3.12, with the lowest version of each dependency that pyproject.toml allows
PYTHON_312 ?= python3.12
OLDEST := .venv-oldest
test-oldest: .venv/.dev
	test -x $(OLDEST)/bin/pip || $(PYTHON_312) -m venv $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable .
	grep -E '^(hypothesis|lightning|playwright|prodigyopt|pytest|schedulefree|timm|transformers)' constraints.txt | $(BIN)/uv pip install --quiet --python $(OLDEST) -r -
	$(OLDEST)/bin/python -m pytest --numprocesses 2 --dist worksteal -m "not slow" $(ARGS)
