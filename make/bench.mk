# The peers live in an environment of their own, so that bpinn never depends on them.
.PHONY: bench

BENCHMARKS = paths direct samplers accuracy coverage reference workers paper2

.venv-peers/installed-$(VERSION): benchmarks/peers/requirements.txt constraints.txt | $(UV)
	$(UV) venv --quiet --clear .venv-peers
	$(INSTALL) --python .venv-peers --requirement $<
	touch $@

bench: install .venv-peers/installed-$(VERSION)
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done
