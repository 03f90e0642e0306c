"""Random streams that a resumed run can repeat."""

import numpy as np
import torch
from torch import Tensor


class Random:
    """A random stream named by integers. It is drawn on the CPU, so every device sees the same."""

    def __init__(self, *key: int, device: str = "cpu") -> None:
        self.key, self.device = key, device
        self.numpy = np.random.default_rng(np.random.SeedSequence(key[0], spawn_key=key[1:]))

    def branch(self, index: int) -> Random:
        return Random(*self.key, index, device=self.device)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return self.tensor(self.numpy.standard_normal(shape))

    def uniform(self, *shape: int) -> Tensor:
        return self.tensor(self.numpy.random(shape))

    def integers(self, high: int, *shape: int) -> Tensor:
        return self.tensor(self.numpy.integers(high, size=shape))

    def choice(self, shares: Tensor, *shape: int) -> Tensor:
        """Indices, drawn with these probabilities."""
        return self.tensor(self.numpy.choice(len(shares), shape, p=shares.cpu().numpy()))

    def accepts(self, log_ratio: Tensor) -> Tensor:
        """Metropolis decisions. A NaN ratio is a rejection."""
        return self.uniform(*log_ratio.shape).log() < log_ratio


def spread(count: int, kept: int) -> Tensor:
    """The indices of up to `kept` evenly spaced items among `count`."""
    return torch.linspace(0, count - 1, min(kept, count)).round().long()
