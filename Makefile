PYTHON ?= python3
VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --constraint constraints.txt

.PHONY: install demo lint test

install: .venv/installed-$(VERSION)

# From another folder, since here pyenv's python3 would insist on the version that may be missing.
$(UV):
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

# uv finds or fetches the Python that .python-version names.
.venv/installed-$(VERSION): pyproject.toml constraints.txt | $(UV)
	test -x $(BIN)/python$(VERSION) || $(UV) venv --quiet --clear .venv
	$(INSTALL) --python .venv --editable '.[dev]'
	$(BIN)/python -m compileall -q bpinn_cli
	touch $@

demo: install
	$(BIN)/bpinn run pde=heat noise=0.1 n=5000

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

-include make/*.mk
