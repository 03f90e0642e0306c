"""Hydra's config files, shipped as `bpinn_cli.conf`."""
