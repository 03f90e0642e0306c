PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/bpinn run pde=heat noise=0.1 n=5000

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

-include make/*.mk
