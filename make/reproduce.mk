# Each experiment is a sweep from conf/experiment. Run a target again to go on where it stopped.
.PHONY: reproduce reproduce-full

reproduce: EXPERIMENTS = paper1 paper1_u paper1_calibrated paper2 paper1_sa_sgld
reproduce: LAUNCHER = joblib

reproduce-full: EXPERIMENTS = paper1 paper1_u paper1_calibrated paper2_full paper1_sa_sgld_full
reproduce-full: LAUNCHER = $(if $(shell command -v sbatch),slurm,joblib)
reproduce-full: REPLICATES = seed=0,1,2,3,4

OUT = outputs/$@

# Status 1 means that some jobs failed. The page still shows the others, and then make fails.
reproduce reproduce-full: install
	for experiment in $(EXPERIMENTS); do \
		$(BIN)/bpinn run -m experiment=$$experiment hydra/launcher=$(LAUNCHER) \
			out="$(OUT)/$$experiment" $(REPLICATES) $(KEYS) || test $$? = 1 || exit; \
	done
	$(BIN)/python -m reproduce "$(OUT)"
