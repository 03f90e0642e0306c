"""How well each error model explains a column, or sibling columns, with the unknowns and the noise
levels integrated out.

The predictions are taken to be linear in the unknowns x, which are scaled so that all else, the
prior and the other columns, makes them N(centre, I). The errors are residual + slopes x.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.level import Level, log_levels, slices
from bpinn_cli.noise.likelihoods import ErrorModel, white_errors
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.problem.priors import Prior

GRID = np.linspace(-1, 1, 65)
UNFELT = 0.02
"""A direction in which a column says less than this, beside everything else, is left out."""
LEVEL_STEPS, LEVELS_SETTLED = 12, 0.1
"""The second is what another step would gain, in nats. The integrals make up for most of it."""


@dataclass(frozen=True)
class Verdict:
    """`z` are the noise levels' standard normals. `means` and `variances` are of `watched`."""

    log_evidence: float
    z: ndarray
    z_sd: ndarray
    x: ndarray
    means: ndarray
    variances: ndarray
    covariance: ndarray | None


@dataclass(frozen=True)
class Felt:
    """The (unknowns, x) `directions` that a column feels, which keeps many unknowns cheap."""

    directions: ndarray
    centre: ndarray
    watched: ndarray
    other_variances: ndarray

    @classmethod
    def of(cls, own: Tensor, others: Tensor, watched: ndarray) -> Felt:
        """From QR factors of [Jacobian, residual]: the column's, and that of all else."""
        size = others.shape[1] - 1
        identity = torch.eye(size, dtype=others.dtype)
        root = torch.linalg.solve_triangular(others[:size, :size], identity, upper=True).numpy()
        _, strengths, turn = np.linalg.svd(own[:, :size].numpy() @ root, full_matrices=False)
        directions = root @ (turn := turn[strengths > UNFELT].T)
        unfelt = root[watched] - directions[watched] @ turn.T
        centre = -others[:size, size].numpy() @ turn
        return cls(directions, centre, directions[watched], np.square(unfelt).sum(1))

    def linear(self, residual: ndarray, slopes: ndarray, levels: Sequence[Level]) -> Linear:
        return Linear(residual, slopes, self.centre, self.watched, self.other_variances, levels)


@dataclass(frozen=True)
class Linear:
    """`watched` (quantities, x) are combinations whose posterior is wanted, such as parameters.

    They have `other_variances` besides, from directions that the column does not feel.
    """

    residual: ndarray
    slopes: ndarray
    centre: ndarray
    watched: ndarray
    other_variances: ndarray
    levels: Sequence[Level]

    def verdict(self, model: ErrorModel, with_covariance: bool = False) -> Verdict:
        count, size = self.slopes.shape
        white = np.empty((count, size + 1))
        white[:, -1] = white_errors(model, self.residual)
        for some in batches(size, count, BUDGET) if size else ():
            white[:, some] = model.whiten(self.slopes[:, some])
        parts = slices(level.count for level in self.levels)
        grams = np.array([white[part].T @ white[part] for part in parts])
        integrate = self._one_level if len(grams) == 1 else self._several_levels
        total, z, sd, x, covariance = integrate(grams)
        total += model.log_determinant
        return Verdict(
            -math.inf if math.isnan(total) else total,
            z,
            sd,
            x,
            self.watched @ x,
            (self.watched @ covariance * self.watched).sum(1).clip(1e-300) + self.other_variances,
            covariance if with_covariance else None,
        )

    def _one_level(self, grams: ndarray) -> tuple[float, ndarray, ndarray, ndarray, ndarray]:
        """The log evidence, z and its sd, and x and its covariance."""
        (gram,), (level,) = grams, self.levels
        strengths, vectors = np.linalg.eigh(gram[:-1, :-1])
        strengths = strengths.clip(1e-15 * strengths.max(initial=0) + 1e-300)
        pulls, centre = vectors.T @ gram[:-1, -1], vectors.T @ self.centre
        rest = max(gram[-1, -1] - (pulls**2 / strengths).sum(), 1e-12 * gram[-1, -1])
        conflicts = (pulls + strengths * centre) ** 2 / strengths

        def log_likelihood(logs: ndarray) -> ndarray:
            variance = np.exp(2 * logs)[:, None]
            each = np.log1p(strengths / variance) + conflicts / (variance + strengths)
            return -level.count * logs - (rest / variance[:, 0] + each.sum(1)) / 2

        total, z, sd, variance = _integrated(level.size, log_likelihood)
        x = vectors @ ((variance * centre - pulls) / (variance + strengths))
        covariance = vectors * (variance / (variance + strengths)) @ vectors.T
        return total, np.array([z]), np.array([sd]), x, covariance

    @cached_property
    def _log_laws(self) -> ndarray:
        """Each level's logarithm a priori: its least, its median, its most, and its variance."""
        laws = []
        for size in (level.size for level in self.levels):
            if isinstance(size, Prior):
                grid, logs, slopes = log_levels(size)
                laws.append([*np.interp([-5, 0, 5], grid, logs), np.interp(0, grid, slopes) ** 2])
            else:
                laws.append([math.log(size)] * 3 + [0.0])
        return np.array(laws).T

    def _given(self, grams: ndarray, logs: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray]:
        """At these log levels: x, its covariance, and each level's sum of squares and freedom."""
        weights, size = np.exp(-2 * logs), len(self.centre)
        gram = (weights @ grams.reshape(len(grams), -1)).reshape(grams.shape[1:])
        covariance = np.linalg.inv(gram[:-1, :-1] + np.eye(size))
        b = np.append(covariance @ (self.centre - gram[:-1, -1]), 1.0)
        used = weights * np.einsum("pij,ij->p", grams[:, :-1, :-1], covariance)
        squares = np.maximum(grams @ b @ b, 1e-12 * grams[:, -1, -1] + 1e-300)
        return b[:-1], covariance, squares, np.maximum(self._counts - used, 1e-3)

    @cached_property
    def _counts(self) -> ndarray:
        return np.array([level.count for level in self.levels])

    def _several_levels(self, grams: ndarray) -> tuple[float, ndarray, ndarray, ndarray, ndarray]:
        """The same, by MacKay's steps to the best levels, and then an integral over each alone."""
        least, median, most, variance = self._log_laws

        def best(squares: ndarray, freedom: ndarray) -> ndarray:
            pulled = median + variance * freedom * np.log(squares / freedom)
            return (pulled / (1 + 2 * freedom * variance)).clip(least, most)

        better = best(grams[:, -1, -1] + 1e-300, self._counts)
        for _ in range(LEVEL_STEPS):
            x, covariance, squares, freedom = self._given(grams, logs := better)
            better = best(squares, freedom)
            if np.square(better - logs) @ freedom < LEVELS_SETTLED:
                break
        totals, z, sd, variances = np.array(
            [
                _integrated(level.size, partial(_of_squares, *own))
                for level, *own in zip(self.levels, squares, freedom, strict=True)
            ]
        ).T
        total = (np.linalg.slogdet(covariance)[1] - np.square(x - self.centre).sum()) / 2
        total += totals.sum() - (self._counts - freedom) @ logs
        return float(total), z, sd, *self._given(grams, np.log(variances) / 2)[:2]


def _of_squares(squares: float, freedom: float, logs: ndarray) -> ndarray:
    return -freedom * logs - squares * np.exp(-2 * logs) / 2


def _integrated(
    level: float | Prior, log_likelihood: Callable[[ndarray], ndarray]
) -> tuple[float, float, float, float]:
    """Over a level, given the likelihood of its logarithm: the log of the integral, the mean and sd
    of its z, and its mean square.
    """
    if not isinstance(level, Prior):
        return float(log_likelihood(np.log([level]))[0]), 0.0, 0.0, level**2
    grid, logs, _ = log_levels(level)
    z, width = 0.0, 6.0
    for _ in range(4):
        points = z + width * GRID
        own = np.interp(points, grid, logs)
        terms = log_likelihood(own) - points**2 / 2
        weights, step = np.exp(terms - (top := terms.max())), points[1] - points[0]
        weights /= (mass := weights.sum())
        z = float(weights @ points)
        sd = math.sqrt(weights @ (points - z) ** 2)
        if sd > 0.7 * step:
            break
        width = 4 * step
    return float(top + math.log(mass * step)), z, sd, float(weights @ np.exp(2 * own))
