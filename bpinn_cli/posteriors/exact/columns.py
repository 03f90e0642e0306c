"""A likelihood with its noise levels and its error models: one factor of the exact density."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.noise.level import Level, near_best_level
from bpinn_cli.noise.likelihoods import ErrorModel, Gaussian, Independent, Likelihood
from bpinn_cli.problem.priors import Prior


@dataclass(frozen=True)
class Alternatives:
    """A column's error models, with their log prior weights, and their shares of the posterior.

    Each has its own best noise levels. `shifts` (models, levels) are their z, less that under the
    first model.
    """

    models: Sequence[ErrorModel] = (Independent(),)
    log_priors: Sequence[float] = (0.0,)
    shares: Sequence[float] = (1.0,)
    shifts: ndarray | None = None


type ErrorModels = Mapping[tuple[str, ...], Alternatives]
"""By the names of the sibling columns that share them."""


@dataclass(frozen=True)
class Column:
    """The likelihood of the observations `names`, which are several if they share error models.

    `noise` are its levels, and `indices` their places among the unknowns, where they have any.
    """

    likelihood: Likelihood
    noise: Sequence[Level]
    names: tuple[str, ...] = ()
    indices: Sequence[int | None] = (None,)
    alternatives: Alternatives = Alternatives()

    @cached_property
    def inferred(self) -> list[tuple[int, Prior, int]]:
        """Each inferred level's place in `noise`, its prior, and its place among the unknowns."""
        return [
            (part, level.size, index)
            for part, (level, index) in enumerate(zip(self.noise, self.indices, strict=True))
            if isinstance(level.size, Prior) and index is not None
        ]

    def levels(self, z: ndarray) -> ndarray:
        """(levels, count)."""
        return np.array(
            [
                level.size.value(torch.from_numpy(z[:, index])).numpy()
                if isinstance(level.size, Prior)
                else np.full(len(z), level.size)
                for level, index in zip(self.noise, self.indices, strict=True)
            ]
        )

    def shifted(self, z: ndarray, models: ndarray) -> ndarray:
        """With the noise levels that suit these models as z suits the first."""
        z = z.copy()
        if (shifts := self.alternatives.shifts) is not None:
            for part, _, index in self.inferred:
                z[:, index] += shifts[models, part]
        return z

    def collapsed(self, v: ndarray, predicted: ndarray) -> tuple[ndarray, dict[int, ndarray]]:
        """The (models, count) log densities, with the levels' priors; and each level's z in them.

        In v, a noise level is counted in sds from its best value given the residuals, so that it is
        nearly a standard normal whatever the other unknowns and the error model are.
        """
        own, models, levels = self.likelihood, range(len(self.likelihood.models)), self.levels(v)
        terms, standard = np.array(self.alternatives.log_priors)[:, None], {}
        if not isinstance(own, Gaussian):
            return terms + own.log_likelihood(predicted, levels), {}
        errors = own.errors(predicted)
        squares, constants = map(
            np.array, zip(*(own.squares(errors, m) for m in models), strict=True)
        )
        sizes = np.broadcast_to(levels, squares.shape).copy()
        for part, prior, index in self.inferred:
            best, sd = near_best_level(prior, squares[:, part], self.noise[part].count)
            standard[index] = best + sd * v[:, index]
            sizes[:, part] = prior.value(torch.from_numpy(standard[index])).numpy()
            terms = terms + np.log(sd) - standard[index] ** 2 / 2
        each = squares / (2 * sizes**2) + own.shown_counts() * np.log(sizes)
        return terms + constants - own.log_scale(predicted) - each.sum(1), standard
