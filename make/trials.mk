# Random problems against independent references. See docs/trials.md.
.PHONY: trials

trials: SEED = 1

trials: install
	$(BIN)/python -m trials --seed $(SEED) $(addprefix --only ,$(ONLY)) \
		$(addprefix --count ,$(COUNT)) $(addprefix --limit ,$(LIMIT)) \
		$(if $(REFERENCES_ONLY),--references-only) $(KEYS)
