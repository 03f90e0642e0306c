"""A proposal for the error model of each column.

A column's shares hold while the others have their likeliest models. But a pattern that one column
explains, another need not. So later draws are mutations of weighted earlier ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from bpinn_cli.samplers.importance import Estimate, resample

PARENTS = 256
INHERITED = 0.7
"""The chance that a column keeps its parent's model, and does not draw one by the shares."""


@dataclass(frozen=True)
class Choices:
    """`laws` has, for each column, the (parents, models) chances. Parents are equally likely."""

    laws: Sequence[ndarray]

    @classmethod
    def of(
        cls,
        shares: Sequence[Sequence[float]],
        earlier: Estimate | None,
        generator: np.random.Generator,
    ) -> Choices:
        laws = [np.array([own]) for own in shares]
        if not (earlier and earlier.ess and sum(len(own) > 1 for own in shares) > 1):
            return cls(laws)
        parents = earlier.kept(resample(earlier.log_weights, PARENTS, generator))["models"]
        return cls(
            [
                INHERITED * np.eye(law.size)[models] + (1 - INHERITED) * law
                for law, models in zip(laws, parents.T, strict=True)
            ]
        )

    def draw(self, count: int, generator: np.random.Generator) -> tuple[ndarray, ndarray]:
        """(count, columns) models, and their log probability."""
        parents = generator.integers(len(self.laws[0]), size=count)
        drawn = [generator.multinomial(1, law[parents]).argmax(1) for law in self.laws]
        chances = np.ones((len(self.laws[0]), count))
        for law, models in zip(self.laws, drawn, strict=True):
            chances *= law[:, models]
        return np.array(drawn).T, np.log(chances.mean(0))
