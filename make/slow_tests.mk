# Tests that need more than `make test` may assume.
.PHONY: test-slow test-slurm test-install test-browser

test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The daemons that
# the test starts see no network but their own loopback.
test-slurm: install
	unshare --net $(BIN)/pytest -m slurm

test-install: install
	$(BIN)/pytest -m install

# Needs Debian's chromium.
test-browser: install
	$(BIN)/pytest -m browser
