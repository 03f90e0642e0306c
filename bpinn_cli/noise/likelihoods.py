"""The likelihood of one column of measurements, and its local form as least squares.

Predictions are (rows, count), where `mean`, `scale` and `shape` pick out a column's own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy import ndarray

from bpinn_cli.noise.families import Family

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class ErrorModel(Protocol):
    """A covariance K of errors of size one, as a matrix W with W'W = 1/K."""

    @property
    def log_determinant(self) -> float:
        """Of W."""

    def whiten(self, errors: ndarray, transposed: bool = False) -> ndarray:
        """Along the first axis."""


class Independent:
    log_determinant = 0.0

    def whiten(self, errors: ndarray, transposed: bool = False) -> ndarray:
        return errors


@dataclass(frozen=True)
class Working:
    """Minus the log likelihood is |residual + apply(change)|^2 / 2 plus a constant, to first order.

    `residual` is (N, count). `apply` takes changes of the predictions, (rows, A, count or any).
    """

    residual: ndarray
    apply: Callable[[ndarray], ndarray]


class Likelihood(Protocol):
    """`level` multiplies the scale. `shown` (rows, count) may hide some measurements."""

    values: ndarray
    mean: slice
    models: Sequence[ErrorModel]

    def log_likelihood(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> ndarray: ...

    def working(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> Working: ...

    def by_row(self, predicted: ndarray, level: ndarray, model: int = 0) -> ndarray:
        """Terms that add up to the log likelihood, but for what the predictions do not change."""


def _only(shown: ndarray | None, rows: ndarray) -> ndarray:
    if shown is None:
        return rows
    return np.where(shown if rows.ndim == 2 else shown[:, None], rows, 0.0)


@dataclass
class Gaussian:
    """Normal errors, under each of some error models."""

    values: ndarray
    mean: slice
    scale: slice | None = None
    models: Sequence[ErrorModel] = (Independent(),)

    def errors(self, predicted: ndarray, shown: ndarray | None = None) -> ndarray:
        errors = predicted[self.mean] - self.values[:, None]
        return _only(shown, errors / predicted[self.scale] if self.scale else errors)

    def squares(
        self, predicted: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> tuple[ndarray, ndarray | float]:
        """The sum of squares at a level of one, and the part of the log likelihood that has no
        level.
        """
        white = self.models[model].whiten(self.errors(predicted, shown))
        scales = _only(shown, np.log(predicted[self.scale])).sum(0) if self.scale else 0.0
        count = len(self.values) if shown is None else shown.sum(0)
        return np.einsum("ij,ij->j", white, white), self.models[
            model
        ].log_determinant - scales - count * LOG_ROOT_TWO_PI

    def log_likelihood(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> ndarray:
        squares, rest = self.squares(predicted, model, shown)
        return (
            rest
            - squares / (2 * level**2)
            - (len(self.values) if shown is None else shown.sum(0)) * np.log(level)
        )

    def by_row(self, predicted: ndarray, level: ndarray, model: int = 0) -> ndarray:
        white = self.models[model].whiten(self.errors(predicted)) / level
        return -np.square(white) / 2 - (np.log(predicted[self.scale]) if self.scale else 0.0)

    def working(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> Working:
        whiten, errors = self.models[model].whiten, self.errors(predicted, shown) / level
        white = whiten(errors)
        if not self.scale:
            return Working(white, lambda change: whiten(_only(shown, change[self.mean]) / level))
        own, scale = self.scale, predicted[self.scale][:, None]
        # Fisher's information on a log scale is 2. The observed one is safer where it is larger.
        root = np.sqrt(2 * np.maximum(errors**2 / 4, 1))
        pull = _only(shown, (1 - errors * whiten(white, True)) / root)

        def apply(change: ndarray) -> ndarray:
            of_mean = whiten(_only(shown, change[self.mean] / (scale * level)))
            return np.concatenate([of_mean, _only(shown, root[:, None] * change[own] / scale)])

        return Working(np.concatenate([white, pull]), apply)


@dataclass
class General:
    """Independent errors of any family, which may be censored."""

    values: ndarray
    mean: slice
    scale: slice
    shape: slice
    family: Family
    censored: ndarray | None
    models: Sequence[ErrorModel] = (Independent(),)

    def _rows(self, mean: ndarray, scale: ndarray, shape: ndarray) -> ndarray:
        return self.family.log_density(self.values, self.censored, mean, scale, shape)

    def log_likelihood(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> ndarray:
        return _only(shown, self.by_row(predicted, level)).sum(0)

    def by_row(self, predicted: ndarray, level: ndarray, model: int = 0) -> ndarray:
        return self._rows(predicted[self.mean], predicted[self.scale], predicted[self.shape])

    def working(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> Working:
        """The curvature in the mean is that of the deviance residual, which is never negative."""
        mean, scale, shape = predicted[self.mean], predicted[self.scale], predicted[self.shape]
        step, nudge = 1e-3 * (np.maximum(mean, 1e-9) if self.family.counts else scale), 1e-5
        here, up, down = (self._rows(mean + side * step, scale, shape) for side in (0, 1, -1))
        best = self._rows(self.values[:, None] + 0 * mean, scale, shape)
        if self.censored is not None:
            best[self.censored != 0] = 0.0
        score, deviance = (up - down) / (2 * step), 2 * (best - here)
        information = np.where(
            deviance > 1e-4, score**2 / deviance, (2 * here - up - down) / step**2
        )
        of_scale = (self._rows(mean, scale * math.exp(nudge), shape) - here) / nudge
        of_shape = (self._rows(mean, scale, shape * math.exp(nudge)) - here) / nudge
        parts = [
            (self.mean, 1.0, score, information),
            (self.scale, scale, of_scale, np.maximum(of_scale**2 / 2 + 1, of_scale)),
            (self.shape, shape, of_shape, of_shape**2),
        ]
        roots = [np.sqrt(np.maximum(information, 1e-300)) for *_, information in parts]

        def apply(change: ndarray) -> ndarray:
            return np.concatenate(
                [
                    _only(shown, (root / unit)[:, None] * change[own])
                    for (own, unit, *_), root in zip(parts, roots, strict=True)
                ]
            )

        pulls = [_only(shown, -part[2] / root) for part, root in zip(parts, roots, strict=True)]
        return Working(np.concatenate(pulls), apply)
