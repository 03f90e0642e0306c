"""The Metropolis moves of the hidden weights, and which one suits a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.posteriors.network.hamiltonian import suits_hmc, trajectory
from bpinn_cli.posteriors.network.swaps import can_swap, swapped
from bpinn_cli.solvers.network.system import System


@dataclass(frozen=True)
class HiddenMove:
    """`propose(system, hidden, z, step, random)` gives each field's new hidden weights.

    With them comes what to take off the gain in log density, to make the log Metropolis ratio.
    """

    propose: Callable[[System, list[Tensor], Tensor, float, Random], tuple[list[Tensor], float]]
    wanted_acceptance: float = 0.3

    def adapted(self, step: float, chance: float) -> float:
        return min(1.0, max(0.01, step * math.exp(chance - self.wanted_acceptance)))


def hidden_move(system: System) -> HiddenMove:
    """Paper 1's unnormalised prior holds the hidden weights too tightly for plain redrawing."""
    if can_swap(system):
        return HiddenMove(swapped)
    return HiddenMove(trajectory, 0.7) if suits_hmc(system) else HiddenMove(_redrawn)


def _redrawn(
    system: System, hidden: list[Tensor], standard: Tensor, share: float, random: Random
) -> tuple[list[Tensor], float]:
    """With this share of the neurons drawn again from their prior."""
    offers = []
    for field, own in zip(system.model.fields, hidden, strict=True):
        chosen = [
            (random.uniform(neurons) < share).repeat_interleave(inputs + 1)
            for inputs, neurons in pairwise(field.form.network.sizes[:-1])
        ]
        offers.append(torch.where(torch.cat(chosen), random.normal(len(own)), own))
    return offers, 0.0
