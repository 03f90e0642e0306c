"""The sweeps of `make reproduce`, turned into the two papers' tables and figures."""
