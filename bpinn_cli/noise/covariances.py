"""Error models: covariances of a column's errors, which can whiten any number of rows.

    K = D [(1 - share) I + share exp(-distance / length) + size^2 Z Z'] D / (1 + size^2)

D lets the errors grow with the signal, and inflates wild rows. Z holds smooth splines, or for each
sensor an offset or a lag, which is what a misplaced sensor shows. Apart from wild rows, the errors'
mean variance is one. Splines are not divided out, since they may stand for a wrong equation.
An offset grows with the errors, which makes it a wrong gain, but a lag does not.

Sibling columns have one K for all their rows. The first two terms are then in proportion to each
column's noise, but Z is not: a quiet sensor is as easily misplaced as a noisy one. Each column's
noise level divides its rows after whitening, so that the levels stay apart in the likelihood.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy import ndarray
from scipy import sparse

from bpinn_cli.noise.curves import Curves, root_mean_square
from bpinn_cli.noise.rows import Rows

DENSE = 20_000
"""Entries, below which a sparse matrix costs more than it saves."""


@dataclass(frozen=True)
class ErrorForm:
    """The numbers in K. `metric` multiplies each coordinate's range, and `length` is in those
    units. With one more entry, it also keeps sibling columns apart.

    `pieces` is 0 where Z is offsets, or with `lags` the signal's slope. The variance grows as
    `floor` + (1 - floor) |signal|^(2 power).
    """

    share: float = 0.0
    length: float = 0.0
    metric: tuple[float, ...] = ()
    size: float = 0.0
    pieces: int = 0
    lags: bool = False
    floor: float = 1.0
    power: float = 1.0
    wild: tuple[int, ...] = ()
    inflations: tuple[float, ...] = ()

    def growth(self, signal: ndarray, typical: ndarray) -> ndarray:
        """The errors' sd at these signals. Its mean square over the `typical` ones is one."""
        mean = np.mean(np.abs(typical) ** (2 * self.power)) or 1.0
        return np.sqrt(self.floor + (1 - self.floor) * np.abs(signal) ** (2 * self.power) / mean)


@dataclass(frozen=True)
class Lagging:
    """What lags add to each row: a multiple of `slopes`, whose mean square is one, and the rest."""

    slopes: ndarray
    remainder: ndarray


class Covariances:
    """Builds error models for some rows, sharing what they have in common.

    `ratios` are the rough sizes of the columns' noise, with a geometric mean of one. Without
    `lagging`, a lag is taken to first order.
    """

    def __init__(
        self,
        rows: Rows,
        signal: ndarray,
        ratios: ndarray | None = None,
        lagging: Lagging | None = None,
    ) -> None:
        self.rows, self.signal, self._lagging = rows, signal, lagging
        self.ratios = np.ones(len(rows.parts)) if ratios is None else ratios
        self.low_rank = cache(self._low_rank)

    @cached_property
    def lagging(self) -> Lagging:
        if self._lagging:
            return self._lagging
        slopes = Curves(self.rows, self.signal).slopes()
        return Lagging(slopes / root_mean_square(slopes), np.zeros(self.rows.count))

    def scales(self, form: ErrorForm) -> ndarray:
        """Of the noise in each row, or one number for all."""
        scales = self.rows.by_row(self.ratios)
        if form.floor < 1:
            signals = (self.signal[part] for part in self.rows.parts)
            scales = scales * np.concatenate([form.growth(own, own) for own in signals])
        if form.wild:
            scales = scales * np.ones(self.rows.count)
            scales[list(form.wild)] *= form.inflations
        return scales

    def sizes(self, form: ErrorForm) -> ndarray:
        """Of Z in each column, over that column's noise."""
        if not form.lags:
            return form.size / self.ratios
        squares = [np.square(self.lagging.slopes[part]).mean() for part in self.rows.parts]
        return form.size * np.sqrt(squares) / self.ratios

    def of_column(self, form: ErrorForm, column: int, alone: Rows) -> ErrorForm:
        """The form that one column's errors have, taken `alone`."""
        part, spans = self.rows.parts[column], self.rows.spans
        stretches = (alone.spans / np.where(spans > 0, spans, 1)).tolist()
        wild = {
            row - part.start: inflation
            for row, inflation in zip(form.wild, form.inflations, strict=True)
            if part.start <= row < part.stop
        }
        return replace(
            form,
            metric=tuple(m * s for m, s in zip(form.metric, stretches, strict=False)),
            size=float(self.sizes(form)[column]),
            lags=form.lags and alone.time is not None,
            wild=tuple(wild),
            inflations=tuple(wild.values()),
        )

    def _low_rank(self, form: ErrorForm) -> tuple[sparse.csr_array | ndarray, ndarray, ndarray]:
        """The whitened Z, and the eigenvalues and eigenvectors of its Gram matrix."""
        basis = self.rows.basis(form.pieces).copy()
        whiten = self.rows.correlation(form.share, form.length, form.metric)
        by_row = basis.data.reshape(self.rows.count, -1)
        by_row *= ((self.lagging.slopes if form.lags else 1.0) / self.scales(form))[:, None]
        white = basis.toarray() if math.prod(basis.shape) < DENSE else basis
        white = white if whiten is None else whiten @ white
        gram = white.T @ white
        eigenvalues, vectors = np.linalg.eigh(gram if isinstance(gram, ndarray) else gram.toarray())
        return white, eigenvalues.clip(1e-12), vectors

    def __call__(self, form: ErrorForm) -> Covariance:
        return Covariance(self, form)


class Covariance:
    def __init__(self, maker: Covariances, form: ErrorForm) -> None:
        rows = maker.rows
        self.count, self.scales = rows.count, maker.scales(form)
        self.remainder = maker.lagging.remainder if form.lags else None
        gains = maker.ratios * (1.0 if form.pieces else np.hypot(1, maker.sizes(form)))
        self.log_determinant = float(
            np.log(gains) @ rows.counts - rows.count * np.log(self.scales).mean()
        )
        self.gains = rows.by_row(gains)[:, None] if len(gains) > 1 else None
        if self.gains is None:
            self.scales = self.scales / gains
        self.correlation = rows.correlation(form.share, form.length, form.metric)
        if self.correlation is not None:
            self.log_determinant += float(np.log(self.correlation.diagonal()).sum())
        self.basis = None
        if form.size:
            shape = replace(form, size=1.0, wild=(), inflations=())
            self.basis, eigenvalues, vectors = maker.low_rank(
                shape if form.lags else replace(shape, floor=1.0, power=1.0)
            )
            shrunk = (1 + form.size**2 * eigenvalues) ** -0.5
            self.core = vectors * ((1 - shrunk) / eigenvalues) @ vectors.T
            self.log_determinant += float(np.log(shrunk).sum())

    def whiten(self, errors: ndarray, transposed: bool = False) -> ndarray:
        white, scales = errors.reshape(len(errors), -1), self.scales[:, None]
        if not transposed:
            white = (
                white / scales if self.correlation is None else self.correlation @ (white / scales)
            )
        elif self.gains is not None:
            white = white * self.gains
        if self.basis is not None:
            white = white - self.basis @ (self.core @ (self.basis.T @ white))
        if transposed:
            white = (white if self.correlation is None else self.correlation.T @ white) / scales
        elif self.gains is not None:
            white *= self.gains
        return white.reshape(errors.shape)

    def precisions(self) -> ndarray:
        """The diagonal of 1/K: one over each error's variance, given all the others."""
        assert self.gains is None, "take one column at a time"
        own = self.correlation
        diagonal = np.ones(self.count) if own is None else np.bincount(own.indices, own.data**2)
        if self.basis is not None:
            across = self.basis if own is None else own.T @ self.basis
            core = 2 * self.core - self.core @ (self.basis.T @ self.basis) @ self.core
            diagonal -= (across * (across @ core)).sum(1)
        return diagonal / self.scales**2
