# The peers live in an environment of their own, so that bpinn never depends on them.
.PHONY: bench bench-exact

BENCHMARKS = paths direct samplers accuracy coverage reference workers paper2 exact maps textbook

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
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

bench-exact: PARTS = cases stan deepxde scaling

bench-exact: install $(if $(BPINN_REFERENCE_DATA),$(PEERS) $(STAN))
	$(BIN)/python -m benchmarks.exact $(PARTS) $(if $(ONLY),--only $(ONLY)) \
		$(addprefix --seeds ,$(SEEDS)) $(addprefix --limit ,$(LIMIT))
