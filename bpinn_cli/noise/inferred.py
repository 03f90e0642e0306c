"""A column whose errors are inferred, as any solver meets it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.special import chdtr

from bpinn_cli.noise.covariances import Covariances, Rows
from bpinn_cli.noise.families import FAMILIES, NORMAL
from bpinn_cli.noise.findings import Findings
from bpinn_cli.noise.likelihoods import ErrorModel, Independent
from bpinn_cli.noise.patterns import has_pattern, too_large
from bpinn_cli.noise.selection import PLAIN, Selection
from bpinn_cli.problem.priors import Prior
from bpinn_cli.problem.schema import Observation, Problem

FEWEST_ROWS = 6
ROUGH_FIT = 1.1
"""The error models lie on a grid, so the best may leave errors this much too large."""


@dataclass(frozen=True)
class InferredColumn:
    """`index` is its place among the problem's observations."""

    problem: Problem
    index: int

    @classmethod
    def all_of(cls, problem: Problem) -> dict[str, InferredColumn]:
        return {
            o.name: cls(problem, index)
            for index, o in enumerate(problem.observations)
            if FAMILIES[o.noise] is NORMAL
            and o.data.censored is None
            and not o.data.simulated
            and len(o.data.values) >= FEWEST_ROWS
        }

    @property
    def observation(self) -> Observation:
        return self.problem.observations[self.index]

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.observation, self.problem)

    @property
    def is_additive(self) -> bool:
        return bool(self.observation.link(self.observation.of) == self.observation.of)

    def is_overstated(self, errors: ndarray, level: float | Prior) -> bool:
        """Whether the errors are far smaller than the least level that is allowed.

        A correlated model would then win just by having a small independent part. That is so with
        data that have no noise, and with a cautious sigma.
        """
        least = level.bounds[0] if isinstance(level, Prior) else level
        ratio = float(np.square(errors).mean()) / least**2 if least else np.inf
        is_small = chdtr(len(errors), ratio * len(errors)) < 0.01
        return (
            ratio < 0.01
            or (is_small and not has_pattern(self.rows.unit, errors))
            or (isinstance(level, Prior) and ratio < 0.25)
        )

    def models(self, selection: Selection) -> list[ErrorModel]:
        maker = Covariances(self.rows, selection.signal)
        return [Independent() if form == PLAIN else maker(form) for form in selection.forms]

    def findings(self, selection: Selection, shares: ndarray, watched: Sequence[str]) -> Findings:
        return Findings(self.problem, self.observation, self.rows, selection, shares, watched)

    def excess(self, white: ndarray) -> list[tuple[str, str]]:
        """The doubts about a stated sigma, from the errors whitened by the likeliest model."""
        return [("misfit", why) for why in too_large(self.observation.name, white, ROUGH_FIT)]
