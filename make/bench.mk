# The peers live in an environment of their own, so that bpinn never depends on them.
.PHONY: bench bench-exact

# Each fills its tables in docs/. To repeat some: make bench BENCHMARKS="lines exact:cases"
BENCHMARKS = examples startup exact lines textbook maps direct samplers paths workers

BPINN_PEERS ?= .venv-peers
BPINN_STAN ?= .stan
export BPINN_PEERS BPINN_STAN

PEERS = $(BPINN_PEERS)/installed-$(VERSION)
STAN = $(BPINN_STAN)/bin/cmdstan

$(PEERS): benchmarks/peers/requirements.txt constraints.txt | $(UV)
	test -x "$(BPINN_PEERS)/bin/python$(VERSION)" || $(UV) venv --quiet --clear "$(BPINN_PEERS)"
	$(INSTALL) --python "$(BPINN_PEERS)" --requirement $<
	touch $@

$(STAN):
	micromamba create --quiet --yes --prefix "$(abspath $(BPINN_STAN))" --channel conda-forge cmdstan

# Stan has nothing to run on without the reference data.
bench: install $(PEERS) $(if $(BPINN_REFERENCE_DATA),$(STAN))
	for name in $(BENCHMARKS); do \
		BPINN_BENCH_WRITES_MANUAL=1 $(BIN)/python -m benchmarks.$$(echo $$name | tr : ' ') || exit; \
	done

bench-exact: PARTS = cases stan deepxde scaling

bench-exact: install $(if $(BPINN_REFERENCE_DATA),$(PEERS) $(STAN))
	$(BIN)/python -m benchmarks.exact $(PARTS) $(if $(ONLY),--only $(ONLY)) \
		$(addprefix --seeds ,$(SEEDS)) $(addprefix --limit ,$(LIMIT))
