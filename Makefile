PYTHON ?= python3
VENV ?= .venv
MODEL ?= runs/addition
BIN := $(VENV)/bin

.PHONY: run test lint benchmark install

# Train the addition model, unless it is there already, and ask it some sums.
run: $(MODEL)/model.safetensors | install
	$(BIN)/maskdec predict $(MODEL) 7+8 "12 + 345" 999+1
	$(BIN)/python scripts/quickstart.py $(MODEL) 1+100

$(MODEL)/model.safetensors: | install
	$(BIN)/maskdec train addition --output $(MODEL)

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The checks in scripts/, which need downloads or take minutes.
check-%: install
	VENV=$(VENV) bash scripts/check_$(subst -,_,$*).sh

# For example: make benchmark ARGS="generate --rounds 9"
benchmark: install
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[benchmark]"
	$(BIN)/python scripts/benchmark.py $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	touch $@
