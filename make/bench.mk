# The peers live in an environment of their own, so that bpinn never depends on them.
.PHONY: bench

BENCHMARKS = paths direct samplers accuracy coverage reference workers paper2

.venv-peers/installed: benchmarks/peers/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

bench: install .venv-peers/installed
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done
