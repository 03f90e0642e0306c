"""The likelihood of a column of measurements, or of sibling columns, and its form as least squares.

Predictions are (rows, count), where `mean`, `scale` and `shape` pick out a column's own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy import ndarray

from bpinn_cli.noise.families import Family
from bpinn_cli.noise.level import slices

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class ErrorModel(Protocol):
    """A covariance K of errors of size one, as a matrix W with W'W = 1/K."""

    @property
    def log_determinant(self) -> float:
        """Of W."""

    @property
    def remainder(self) -> ndarray | None:
        """What leaves the errors with a mean of zero, once it is added."""

    def whiten(self, errors: ndarray, transposed: bool = False) -> ndarray:
        """Along the first axis."""


class Independent:
    log_determinant, remainder = 0.0, None

    def whiten(self, errors: ndarray, transposed: bool = False) -> ndarray:
        return errors


def white_errors(model: ErrorModel, errors: ndarray) -> ndarray:
    """Along the first axis."""
    return model.whiten(errors if model.remainder is None else (errors.T + model.remainder).T)


@dataclass(frozen=True)
class Working:
    """Minus the log likelihood is |residual + apply(change)|^2 / 2 plus a constant, to first order.

    `residual` is (N, count). `apply` takes changes of the predictions, (rows, A, count or any).
    """

    residual: ndarray
    apply: Callable[[ndarray], ndarray]


class Likelihood(Protocol):
    """`level` (levels, count) multiplies the scale. `shown` (rows, count) may hide some rows."""

    values: ndarray
    models: Sequence[ErrorModel]

    @property
    def mean(self) -> slice | ndarray: ...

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
    """Normal errors, under each of some error models.

    With several noise levels, `counts` has the rows of each. A `scale` goes with a single one.
    """

    values: ndarray
    mean: slice | ndarray
    scale: slice | ndarray | None = None
    models: Sequence[ErrorModel] = (Independent(),)
    counts: Sequence[int] = ()

    @cached_property
    def parts(self) -> list[slice]:
        return slices(self.counts or [len(self.values)])

    def shown_counts(self, shown: ndarray | None = None) -> ndarray:
        """(levels, count or 1)."""
        if shown is None:
            return np.array([[part.stop - part.start] for part in self.parts])
        return np.array([shown[part].sum(0) for part in self.parts])

    def _of_rows(self, level: ndarray) -> ndarray:
        return level.repeat(self.counts, 0) if len(level) > 1 else level

    def _log_scales(self, predicted: ndarray) -> ndarray:
        return np.zeros((1, 1)) if self.scale is None else np.log(predicted[self.scale])

    def errors(self, predicted: ndarray, shown: ndarray | None = None) -> ndarray:
        errors = predicted[self.mean] - self.values[:, None]
        return _only(shown, errors if self.scale is None else errors / predicted[self.scale])

    def squares(
        self, errors: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> tuple[ndarray, ndarray]:
        """The (levels, count) sums of squares at levels of one, and the error model's constant."""
        white, count = white_errors(self.models[model], errors), self.shown_counts(shown).sum(0)
        squares = [np.einsum("ij,ij->j", white[part], white[part]) for part in self.parts]
        return np.array(squares), self.models[model].log_determinant - count * LOG_ROOT_TWO_PI

    def log_scale(self, predicted: ndarray, shown: ndarray | None = None) -> ndarray:
        return _only(shown, self._log_scales(predicted)).sum(0)

    def log_likelihood(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> ndarray:
        squares, constant = self.squares(self.errors(predicted, shown), model, shown)
        each = squares / (2 * level**2) + self.shown_counts(shown) * np.log(level)
        return constant - self.log_scale(predicted, shown) - each.sum(0)

    def by_row(self, predicted: ndarray, level: ndarray, model: int = 0) -> ndarray:
        white = white_errors(self.models[model], self.errors(predicted)) / self._of_rows(level)
        return -np.square(white) / 2 - self._log_scales(predicted)

    def working(
        self, predicted: ndarray, level: ndarray, model: int = 0, shown: ndarray | None = None
    ) -> Working:
        whiten, errors = self.models[model].whiten, self.errors(predicted, shown)
        sizes = self._of_rows(level)
        white = white_errors(self.models[model], errors) / sizes
        if self.scale is None:
            return Working(
                white, lambda change: whiten(_only(shown, change[self.mean])) / sizes[:, None]
            )
        own, scale, errors = self.scale, predicted[self.scale][:, None], errors / sizes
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
