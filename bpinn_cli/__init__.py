"""Bayesian physics-informed neural networks. For notebooks, see `bpinn_cli.api`."""
