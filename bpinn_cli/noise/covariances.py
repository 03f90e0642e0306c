"""Error models: covariances of a column's errors, which can whiten any number of rows.

    K = D [(1 - share) I + share exp(-distance / length) + size^2 Z Z'] D / (1 + size^2)

D lets the errors grow with the signal, and inflates wild rows. Z holds smooth splines, or for each
sensor an offset or a lag, which is what a misplaced sensor shows. Apart from wild rows, the errors'
mean variance is one. Splines are not divided out, since they may stand for a wrong equation.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.spatial import KDTree

from bpinn_cli.numerics.memory import batches
from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.problem.schema import Observation, Problem

NEIGHBOURS = 8
APART = 1e6
"""Stretches an axis so that different places on it are uncorrelated."""
REPEATS = 2.5
"""The mean number of rows at one place, from which on it counts as a sensor."""
MOST_SENSORS = 1000
SPLINE_VARIANCE = 0.48
"""Of a sum of cubic B-splines with standard normal coefficients."""


@dataclass(frozen=True)
class ErrorForm:
    """The numbers in K. `metric` multiplies each coordinate's range, and `length` is in those
    units.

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


class Rows:
    """Where a column's measurements are. Different experiments never share an error.

    `columns` counts the columns that measure the same thing, this one among them.
    """

    def __init__(
        self, points: ndarray, experiments: ndarray | None, time: int | None, columns: int = 1
    ) -> None:
        self.columns = columns
        self.spans = np.ptp(points, axis=0)
        self.unit = (points - points.min(0)) / np.where(self.spans > 0, self.spans, 1)
        self.count, self.axes = len(points), np.flatnonzero(self.spans > 0).tolist()
        self.experiments = np.zeros(self.count, int) if experiments is None else experiments
        self.time = time if time in self.axes else None
        self.neighbours, self.basis = cache(self._neighbours), cache(self._basis)
        self.correlation = cache(self._correlation)

    @classmethod
    def of(cls, observation: Observation, problem: Problem) -> Rows:
        data, coordinates = observation.data, problem.domain.coordinates
        experiments = None if data.experiment is None else data.experiment.numpy()
        return cls(
            data.points.numpy(),
            experiments,
            coordinates.index(TIME) if TIME in coordinates else None,
            sum(other.of == observation.of for other in problem.observations),
        )

    def _labels(self, axes: list[int]) -> ndarray:
        """Of the rows that agree along these axes, and in their experiment."""
        keys = self.experiments + self.unit[:, axes] @ np.sqrt(np.arange(2.5, 2.5 + len(axes)))
        return np.unique(keys + math.pi * self.experiments, return_inverse=True)[1]

    def repeats(self, axes: list[int]) -> bool:
        sample = self.unit[:: 1 + self.count // 50_000, axes]
        return len(sample) >= REPEATS * len(np.unique(sample, axis=0))

    @cached_property
    def sensors(self) -> ndarray | None:
        """Each row's sensor, where rows come in series from fixed places."""
        places = [axis for axis in self.axes if axis != self.time]
        if not self.repeats(places):
            return None
        labels = self._labels(places)
        return labels if labels.max() < min(MOST_SENSORS, self.count / REPEATS) else None

    @property
    def sensor_count(self) -> int:
        return self.columns * (1 if self.sensors is None else int(self.sensors.max()) + 1)

    @property
    def is_lone(self) -> bool:
        return self.sensors is None or self.sensor_count == 1

    @cached_property
    def metrics(self) -> list[tuple[float, ...]]:
        """Correlation along all the axes, and along each alone, shared or not across the others."""
        axes = range(len(self.spans))
        found = [tuple(1.0 * (axis in self.axes) for axis in axes)] * bool(self.axes)
        for own in self.axes if len(self.axes) > 1 else ():
            across = (
                [0.0, APART] if self.repeats([axis for axis in self.axes if axis != own]) else [0.0]
            )
            found += [tuple(1.0 if axis == own else other for axis in axes) for other in across]
        return found

    def slopes(self, signal: ndarray) -> ndarray:
        """In time, along each sensor's series, with a mean square of one."""
        assert self.sensors is not None
        order, slopes = np.lexsort([self.unit[:, self.time], self.sensors]), np.zeros(self.count)
        for own in np.split(order, np.flatnonzero(np.diff(self.sensors[order])) + 1):
            times, first, back = np.unique(
                self.unit[own, self.time], return_index=True, return_inverse=True
            )
            if len(times) > 1:
                slopes[own] = np.gradient(signal[own][first], times)[back]
        return slopes / (np.sqrt(np.square(slopes).mean()) or 1.0)

    def places(self, metric: tuple[float, ...]) -> ndarray:
        kept = [axis for axis in self.axes if metric[axis]]
        places = self.unit[:, kept] * np.array(metric)[kept]
        return (
            np.column_stack([places, APART * self.experiments])
            if self.experiments.any()
            else places
        )

    def _neighbours(self, metric: tuple[float, ...]) -> ndarray:
        """For each row, its nearest among those before it in a random order, padded with -1."""
        order = np.random.default_rng(0).permutation(self.count)
        places, found = self.places(metric)[order], np.full((self.count, NEIGHBOURS), -1)
        start = 0
        while start < self.count:
            stop = min(max(64, start + start // 2), self.count)
            tree = KDTree(places[:stop], balanced_tree=False, compact_nodes=False)
            near = tree.query(
                places[start:stop],
                list(range(1, 1 + min(stop, 64 if start == 0 else 2 * NEIGHBOURS))),
            )[1]
            is_later = near >= np.arange(start, stop)[:, None]
            first = np.argsort(is_later, axis=1, stable=True)[:, :NEIGHBOURS]
            near = np.take_along_axis(np.where(is_later, -1, order[near]), first, 1)
            found[order[start:stop], : near.shape[1]], start = near, stop
        return found

    def _correlation(
        self, share: float, length: float, metric: tuple[float, ...]
    ) -> sparse.csr_array | None:
        if not share:
            return None
        own, near = np.arange(self.count), self.neighbours(metric)
        slopes, sds = conditionals(self.places(metric), own, near, share, length)
        values = np.column_stack([np.ones(len(own)), -slopes]) / sds[:, None]
        columns = np.column_stack([own, np.where(near < 0, own[:, None], near)])
        return sparse.csr_array(
            (values.ravel(), columns.ravel(), np.arange(len(own) + 1) * (NEIGHBOURS + 1)),
            (len(own),) * 2,
        )

    def _basis(self, pieces: int) -> sparse.csr_array:
        """Z: an offset for each sensor, or splines along what varies within a sensor."""
        labels = self.experiments if self.sensors is None else self.sensors
        basis = sparse.csr_array((np.ones(self.count), labels, np.arange(self.count + 1)))
        along = self.axes if self.sensors is None or self.time is None else [self.time]
        if pieces and (self.time is None or labels.max() > 40):
            basis = sparse.csr_array(np.ones((self.count, 1)))
        for axis in along[:3] if pieces else ():
            knots = np.arange(-3, pieces + 4) / pieces
            own = BSpline.design_matrix(self.unit[:, axis], knots, 3) / math.sqrt(SPLINE_VARIANCE)
            width = basis.nnz // self.count
            columns = basis.indices.reshape(-1, width, 1) * own.shape[1] + own.indices.reshape(
                -1, 1, 4
            )
            values = basis.data.reshape(-1, width, 1) * own.data.reshape(-1, 1, 4)
            starts, shape = (
                np.arange(self.count + 1) * 4 * width,
                (self.count, basis.shape[1] * own.shape[1]),
            )
            basis = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)
        return basis


def conditionals(
    places: ndarray, own: ndarray, near: ndarray, share: float, length: float
) -> tuple[ndarray, ndarray]:
    """Each row's regression on its neighbours, and the sd that is left (Vecchia, 1988)."""
    slopes, sds = np.empty(near.shape), np.empty(len(near))
    for some in batches(len(near), near.shape[1] ** 2 * places.shape[1]):
        at, is_there = places[near[some]] - places[own[some], None], near[some] >= 0
        between = np.sqrt(np.square(at[:, None] - at[:, :, None]).sum(3))
        among = share * np.exp(-between / length) * (is_there[:, None] & is_there[..., None])
        among[:, *np.diag_indices(near.shape[1])] = 1.0
        to_own = share * np.exp(-np.linalg.norm(at, axis=2) / length) * is_there
        slopes[some] = np.linalg.solve(among, to_own[..., None])[..., 0]
        sds[some] = np.sqrt(1 - (slopes[some] * to_own).sum(1))
    return slopes, sds


class Covariances:
    """Builds error models for one column, sharing what they have in common."""

    def __init__(self, rows: Rows, signal: ndarray) -> None:
        self.rows, self.signal = rows, signal
        self.low_rank = cache(self._low_rank)

    def _low_rank(
        self, pieces: int, lags: bool, *correlation: object
    ) -> tuple[sparse.csr_array, ndarray, ndarray]:
        """The whitened Z, and the eigenvalues and eigenvectors of its Gram matrix."""
        basis, whiten = self.rows.basis(pieces), self.rows.correlation(*correlation)
        basis = sparse.diags_array(self.rows.slopes(self.signal)) @ basis if lags else basis
        basis = basis if whiten is None else whiten @ basis
        eigenvalues, vectors = np.linalg.eigh((basis.T @ basis).toarray())
        return basis, eigenvalues.clip(1e-12), vectors

    def __call__(self, form: ErrorForm) -> Covariance:
        return Covariance(self, form)


class Covariance:
    def __init__(self, maker: Covariances, form: ErrorForm) -> None:
        self.count = count = maker.rows.count
        self.scales = np.full(
            count if form.wild else 1, 1.0 if form.pieces else (1 + form.size**2) ** -0.5
        )
        if form.floor < 1:
            self.scales = self.scales * form.growth(maker.signal, maker.signal)
        self.scales[list(form.wild)] *= form.inflations
        self.log_determinant = -count * float(np.log(self.scales).mean())
        self.correlation = maker.rows.correlation(form.share, form.length, form.metric)
        if self.correlation is not None:
            self.log_determinant += float(np.log(self.correlation.diagonal()).sum())
        self.basis = None
        if form.size:
            self.basis, eigenvalues, vectors = maker.low_rank(
                form.pieces, form.lags, form.share, form.length, form.metric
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
        if self.basis is not None:
            white = white - self.basis @ (self.core @ (self.basis.T @ white))
        if transposed:
            white = (white if self.correlation is None else self.correlation.T @ white) / scales
        return white.reshape(errors.shape)

    def precisions(self) -> ndarray:
        """The diagonal of 1/K: one over each error's variance, given all the others."""
        whiten = sparse.eye_array(self.count) if self.correlation is None else self.correlation
        diagonal = whiten.multiply(whiten).sum(0)
        if self.basis is not None:
            across = whiten.T @ self.basis
            core = 2 * self.core - self.core @ (self.basis.T @ self.basis) @ self.core
            diagonal = diagonal - across.multiply(across @ core).sum(1)
        return diagonal / self.scales**2
