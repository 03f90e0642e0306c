"""The Gaussian law that a linear least-squares problem defines."""

from dataclasses import dataclass

from torch import Tensor

from bpinn_cli.numerics.qr import log_determinant, solve


@dataclass(frozen=True)
class LinearGaussian:
    """B laws of M numbers x, each with density in proportion to exp(-|J'x + r|^2 / 2).

    `factor` is the (B, M + 1, M + 1) `qr_factor` of the rows [J, r], a prior's among them. So

        |J'x + r|^2 / 2 = |upper x + pull|^2 / 2 + misfit.

    Where r is a residual that was linearised at some point, x is the step from that point.
    """

    factor: Tensor

    @property
    def upper(self) -> Tensor:
        """upper' upper is the precision."""
        return self.factor[:, :-1, :-1]

    @property
    def pull(self) -> Tensor:
        return self.factor[:, :-1, -1]

    @property
    def misfit(self) -> Tensor:
        """The least value of |J'x + r|^2 / 2."""
        return self.factor[:, -1, -1].square() / 2

    @property
    def decrement(self) -> Tensor:
        """The Newton decrement: how far that is below the value at x = 0."""
        return self.pull.square().sum(1) / 2

    @property
    def energy(self) -> Tensor:
        """The value at x = 0."""
        return self.misfit + self.decrement

    @property
    def log_mass(self) -> Tensor:
        """The log of the integral over x, less M log(2 pi) / 2."""
        return -self.misfit - log_determinant(self.upper)

    @property
    def mean(self) -> Tensor:
        return self.draw(0.0)

    def draw(self, noise: Tensor | float) -> Tensor:
        """From (B, M) standard normal noise. A single law serves any number of draws."""
        return solve(self.upper, noise - self.pull)
