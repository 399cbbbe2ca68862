PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow test-gpu-image lint install gpu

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

# `make test` on Python 3.12 and torch 2.11, as on a ready-made GPU image, where the code runs from a checkout
PYTHON_312 ?= python3.12
IMAGE := .venv-gpu-image
test-gpu-image: export PIP_IGNORE_REQUIRES_PYTHON = 1
test-gpu-image: .venv/.dev
	test -x $(IMAGE)/bin/pip || $(PYTHON_312) -m venv $(IMAGE)
	grep -v '^torch' constraints.txt | $(BIN)/uv pip install --quiet --python $(IMAGE) -r - torch==2.11.0 torchvision==0.26.0
	$(IMAGE)/bin/pip install --quiet --no-deps --editable .
	$(IMAGE)/bin/python -m pytest --numprocesses 2 --dist worksteal -m "not slow" $(ARGS)
