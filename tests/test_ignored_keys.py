"""A key that the chosen method would ignore is refused, by name."""

import re

import pytest

from bpinn_cli.errors import InputError
from bpinn_cli.settings import GROUP_KEYS, keys, parse_settings

VALUES = {
    "network": {"depth": 1, "width": 3, "clip": 5},
    "prior": dict.fromkeys(
        ("u", "rho0", "lambda_w", "lambda_s", "lambda_b", "input_scale", "output_scale"), 3
    ),
    "sampler": dict.fromkeys(
        ("max_draws", "ess", "searches", "fit_steps", "burn_in", "thinning", "batch_size"), 500
    )
    | {"step_size": 0.1, "block_fraction": 0.1},
    "physics": dict.fromkeys(("weight", "alpha1", "alpha2", "points", "boundary_points"), 3),
}
ALL = [f"{group}.{key}" for group, own in VALUES.items() for key in own]
NETWORK = "ess max_draws depth width"
PHYSICS = f"{NETWORK} weight alpha1 alpha2"
METHODS = {
    "exact": ({"solver": "exact"}, "ess max_draws"),
    "network": ({"solver": "network"}, f"{PHYSICS} input_scale output_scale"),
    "paper 1": ({"model": "paper"}, f"{PHYSICS} clip u searches"),
    "paper 1, Monte Carlo": (
        {"model": "paper", "physics": {"collocation": "monte_carlo"}},
        f"{PHYSICS} clip u searches points boundary_points",
    ),
    "paper 1, Gaussian": (
        {"model": "paper", "prior": {"name": "gaussian"}},
        f"{PHYSICS} input_scale output_scale",
    ),
    "SA-SGLD": (
        {"model": "paper", "sampler": {"name": "sa_sgld"}},
        f"{PHYSICS} clip u rho0 fit_steps burn_in thinning step_size block_fraction batch_size",
    ),
    "paper 2": (
        {"model": "paper", "prior": {"name": "adaptive_sparse"}},
        f"{NETWORK} clip lambda_w lambda_s lambda_b searches",
    ),
}


def preset(given, key):
    group, name = key.split(".")
    own = given.get(group, {}) | {name: VALUES[group][name]}
    return parse_settings(given | {group: own}).with_preset(has_equations=True)


def test_every_key_is_tried():
    choices = (".name", ".enabled", ".collocation")
    assert set(ALL) == {k for k in keys() if k.startswith(GROUP_KEYS) and not k.endswith(choices)}


@pytest.mark.parametrize("method", METHODS)
def test_a_key_is_read_or_refused(method):
    given, read = METHODS[method]
    for key in ALL:
        if key.split(".")[1] in read.split():
            preset(given, key)
        else:
            with pytest.raises(InputError, match=re.escape(key)):
                preset(given, key)


def test_only_a_networks_key_selects_the_network():
    for key in ("network.width", "physics.weight", "prior.input_scale"):
        assert preset({}, key).solver == "network"
    assert preset({}, "sampler.ess").solver == "auto"
