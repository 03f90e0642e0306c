"""Paper 2's prior (section 2.4), on networks whose hidden layers all have one width W.

    W ~ Poisson(lambda_W) given W >= 1,      B ~ Exponential(lambda_B),
    each of the T weights is on with probability 1 / (1 + T^lambda_S), and is then U(-B, B).

A network lies in the first W neurons of each layer of a workspace, and a weight of zero is off.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expn
from torch import Tensor

from bpinn_cli.numerics.network import Network

BISECTIONS = 44


@dataclass(frozen=True)
class Networks:
    """(B, P) weights of a workspace, and the (B,) widths that they have there."""

    workspace: Network
    weights: Tensor
    widths: Tensor

    @property
    def room(self) -> int:
        return self.workspace.sizes[1]

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Networks:
        return Networks(self.workspace, self.weights[rows], self.widths[rows])

    def with_room(self, room: int) -> Networks:
        """The same networks in a workspace of this width, which must hold them."""
        if room == self.room:
            return self
        workspace = self.workspace.with_widths([room] * self.workspace.depth)
        weights = self.weights.new_zeros(len(self.weights), workspace.count)
        layers = zip(workspace.layers(weights), self.workspace.layers(self.weights), strict=True)
        for new, old in layers:
            rows, columns = min(new.shape[1], old.shape[1]), min(new.shape[2], old.shape[2]) - 1
            new[:, :rows, :columns] = old[:, :rows, :columns]
            new[:, :rows, -1] = old[:, :rows, -1]
        return Networks(workspace, weights, self.widths)

    @staticmethod
    def join(parts: list[Networks]) -> Networks:
        widths = torch.cat([part.widths for part in parts])
        parts = [part.with_room(int(widths.max())) for part in parts]
        return Networks(parts[0].workspace, torch.cat([part.weights for part in parts]), widths)

    def slots(self, widths: Tensor) -> Tensor:
        """Which of the (B, P) weights exist in networks of these widths."""
        exists = torch.ones_like(self.weights, dtype=torch.bool)
        within = torch.arange(self.room, device=widths.device) < widths[:, None]
        layers = self.workspace.layers(exists)
        for into, out_of in pairwise(layers):
            into &= within[:, :, None]
            out_of[..., :-1] &= within[:, None]
        return exists


@dataclass(frozen=True)
class AdaptivePrior:
    inputs: int
    depth: int = 1
    lambda_w: float = 1.0
    lambda_s: float = 2.0
    lambda_b: float = 1.0

    def count(self, widths: Tensor) -> Tensor:
        """T, counted from the layers. The paper's formula has one hidden block too many."""
        w = widths.double()
        return w * (self.inputs + 1) + (self.depth - 1) * w * (w + 1) + w + 1

    def log_odds(self, widths: Tensor) -> Tensor:
        """That a weight is on."""
        return -self.lambda_s * self.count(widths).log()

    def log_architecture(self, widths: Tensor, active: Tensor) -> Tensor:
        """The log probability of a width, and of one pattern of `active` weights in it."""
        w, odds = widths.double(), self.log_odds(widths)
        normaliser = self.lambda_w + math.log(-math.expm1(-self.lambda_w))
        width = w * math.log(self.lambda_w) - (w + 1).lgamma() - normaliser
        pattern = active * odds - self.count(widths) * odds.exp().log1p()
        return (width + pattern).masked_fill(widths < 1, -math.inf)

    def log_density(self, networks: Networks) -> Tensor:
        """With B integrated out."""
        weights = networks.weights
        slab = weights.new_tensor(self._log_tail(*_active_and_largest(weights)))
        return self.log_architecture(networks.widths, (weights != 0).sum(1)) + slab

    def bound(self, weights: Tensor, uniform: Tensor) -> Tensor:
        """B given the weights, by inverting its distribution function at uniform numbers."""
        active, largest = _active_and_largest(weights)
        wanted = self._log_tail(active, largest) + np.log1p(-uniform.cpu().numpy())
        low, high = np.log(largest), np.log(largest + 40 / self.lambda_b)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            further = self._log_tail(active, np.exp(middle)) > wanted
            low, high = np.where(further, middle, low), np.where(further, high, middle)
        return weights.new_tensor(np.exp(high))

    def _log_tail(self, active: np.ndarray, start: np.ndarray) -> np.ndarray:
        """log of the integral of lambda exp(-lambda b) (2b)^-S over b > start.

        That is lambda start (2 start)^-S E_S(lambda start), with E the exponential integral.
        """
        x = self.lambda_b * start
        # E underflows near 700. From 500 on, its expansion is good to eight digits.
        far = -x - np.log(x + active) + np.log1p(active / (x + active) / (x + active))
        integral = np.where(x < 500, np.log(expn(active, np.minimum(x, 500))), far)
        tail: np.ndarray = np.log(x) - active * np.log(2 * start) + integral
        return tail


def _active_and_largest(weights: Tensor) -> tuple[np.ndarray, np.ndarray]:
    largest = weights.abs().amax(1).clamp(1e-100, 1e100)
    return (weights != 0).sum(1).cpu().numpy(), largest.cpu().numpy()
