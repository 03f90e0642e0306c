"""Metropolis moves on one weight at a time, which can reach any network in the workspace."""

from collections.abc import Callable

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.spike_slab import LOG_ROOT_TWO_PI


def local_move(weights: Tensor, log_density: Callable[[Tensor], Tensor], random: Random) -> Tensor:
    """One step for each of B chains, in whose (B, P) weights zero means off.

    A random weight is switched on with a N(0, 1) value if it is off. Otherwise it is switched off
    or, as often, moved by a step of random size.
    """
    count = len(weights)
    index = random.integers(weights.shape[1], count, 1)
    old, noise = weights.gather(1, index)[:, 0], random.normal(count)
    switch = random.uniform(count) < 0.5
    walked = old + noise * 10 ** (0.5 - 3 * random.uniform(count) ** 2)
    new = torch.where(old == 0, noise * switch, walked * ~switch)
    proposal = weights.scatter(1, index, new[:, None])

    def log_birth(value: Tensor) -> Tensor:
        return (value != 0) * (-value.square() / 2 - LOG_ROOT_TWO_PI)

    before, after = log_density(torch.cat([weights, proposal])).split(count)
    accepted = random.accepts(after - before + switch * (log_birth(old) - log_birth(new)))
    return torch.where(accepted[:, None], proposal, weights)
