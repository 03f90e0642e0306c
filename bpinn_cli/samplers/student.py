"""Student's t in several dimensions, whose tails keep a proposal's importance weights tame."""

import math
from dataclasses import dataclass

from torch import Tensor

from bpinn_cli.numerics.random import Random


@dataclass(frozen=True)
class Student:
    """Centred, and of unit scale."""

    size: int
    freedom: float

    def draw(self, count: int, random: Random) -> Tensor:
        precision = random.tensor(random.numpy.chisquare(self.freedom, (count, 1))) / self.freedom
        return random.normal(count, self.size) / precision.sqrt()

    def log_density(self, squares: Tensor) -> Tensor:
        """At points with these squared lengths."""
        size, freedom = self.size, self.freedom
        constant = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
        constant -= size / 2 * math.log(freedom * math.pi)
        return constant - (freedom + size) / 2 * (squares / freedom).log1p()
