PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint install gpu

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
