# Random problems against independent references. See docs/trials.md.
.PHONY: trials coverage

trials: SEED = 1

trials: install
	$(BIN)/python -m trials --seed $(SEED) $(addprefix --only ,$(ONLY)) \
		$(addprefix --count ,$(COUNT)) $(addprefix --limit ,$(LIMIT)) \
		$(if $(REFERENCES_ONLY),--references-only) $(KEYS)

# Intervals under errors that are not plain. Run it again to go on where it stopped.
coverage: SEED = 1
coverage: SETS = 200

coverage: install
	$(BIN)/python -m trials.coverage --seed $(SEED) --sets $(SETS) $(addprefix --only ,$(ONLY)) \
		$(addprefix --workers ,$(WORKERS)) $(if $(SUMMARY),--summary)
