"""Paper 1's prior on the weights (section 1.5), seen from a small workspace.

Each of the q weights is on with probability 1 / (1 + q^(u+1)), and is then N(0, 1). So few are on
that they fit in a narrow network. One pattern there stands for all its placements in the full one.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from bpinn_cli.numerics.network import Network

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class SpikeSlab:
    network: Network
    u: float = 1.0
    rho0: float = 1e4

    @property
    def cost(self) -> float:
        """Minus the log odds that a weight is on."""
        return (self.u + 1) * math.log(self.network.count)

    @property
    def width(self) -> int:
        return self.network.sizes[1]

    def log_copies(self, neurons: Iterable[int]) -> float:
        """How many placements and sign flips give the same function, for these layer sizes."""
        flip = math.log(2) if self.network.activation == "tanh" else 0.0
        return sum(math.log(math.perm(self.width, count)) + flip * count for count in neurons)

    def log_slab(self, weights: Tensor) -> Tensor:
        return -weights.square() / 2 - LOG_ROOT_TWO_PI

    def log_density(self, workspace: Network, weights: Tensor) -> Tensor:
        """The log prior of (B, P) weights of the workspace, in which zero means off."""
        on = weights != 0
        density = ((self.log_slab(weights) - self.cost) * on).sum(1)
        layers = workspace.layers(on)
        for into, out_of in pairwise(layers):
            room = into.shape[1]
            touched = (into.any(2) | out_of[..., :-1].any(1)).sum(1)
            placements = [math.comb(self.width, k) / math.comb(room, k) for k in range(room + 1)]
            density = density + torch.log(weights.new_tensor(placements))[touched]
        return density
