"""A problem's posterior density, over positions of shape (draws, unknowns)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from trials.arrays import Array, Fields
from trials.problem import Problem

BATCH = 2**17
"""Predictions at a time: 1 MB an array, which stays in the processor's cache."""


@dataclass(frozen=True)
class Target:
    """Where a solution overflows or a lognormal mean is negative, the likelihood is zero."""

    problem: Problem

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        return np.column_stack([prior.draw(count, rng) for prior in self.problem.priors.values()])

    def log_prior(self, positions: Array) -> Array:
        pairs = zip(self.problem.priors.values(), positions.T, strict=True)
        return _finite(np.sum([prior.log_density(column) for prior, column in pairs], axis=0))

    def unknowns(self, positions: Array) -> dict[str, Array]:
        pairs = zip(self.problem.priors.items(), positions.T, strict=True)
        return {name: prior.value(column) for (name, prior), column in pairs}

    def position(self, values: Mapping[str, float]) -> Array:
        priors = self.problem.priors
        return np.array([prior.position(np.array(values[name])) for name, prior in priors.items()])

    def residuals(self, positions: Array) -> Array:
        columns = self.problem.columns
        return np.vstack(
            [
                np.hstack([column.residuals(fields[column.name]) for column in columns])
                for fields in self._predictions(positions)
            ]
        )

    def log_likelihood(self, positions: Array) -> Array:
        """With the errors' unknowns integrated out roughly: good for exploring only."""
        columns = self.problem.columns
        batches = [
            np.sum([column.log_likelihood(fields[column.name]) for column in columns], axis=0)
            for fields in self._predictions(positions)
        ]
        return _finite(np.concatenate(batches))

    def complete(self, positions: Array, rng: np.random.Generator) -> tuple[Array, Fields]:
        """Exact log weights against the prior, and draws of the errors' unknowns."""
        log_weights, drawn = [], []
        for fields in self._predictions(positions):
            parts = [column.complete(fields[column.name], rng) for column in self.problem.columns]
            log_weights.append(np.sum([log_weight for log_weight, _ in parts], axis=0))
            drawn.append({name: draws for _, own in parts for name, draws in own.items()})
        joined = {name: np.concatenate([batch[name] for batch in drawn]) for name in drawn[0]}
        return _finite(np.concatenate(log_weights)), joined

    def _predictions(self, positions: Array) -> Iterator[Fields]:
        problem, size = self.problem, max(1, BATCH // self.problem.rows)
        for start in range(0, len(positions), size):
            values = problem.values(self.unknowns(positions[start : start + size]))
            yield problem.solve(values, **problem.points)


def _finite(log_density: Array) -> Array:
    return np.where(np.isfinite(log_density), log_density, -np.inf)
