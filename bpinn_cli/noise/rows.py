"""Where measurements are: their sensors, their neighbours, and smooth functions across them."""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.spatial import KDTree

from bpinn_cli.noise.level import slices
from bpinn_cli.numerics.memory import batches
from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.problem.schema import Observation, Problem

NEIGHBOURS = 8
APART = 1e6
"""Stretches an axis so that different places on it are uncorrelated."""
REPEATS = 2.5
"""The mean number of rows at one place, from which on it counts as a sensor."""
MOST_SENSORS = 1000
SAME_TIME = 1e-9
ENOUGH_STEPS, TAME_STEPS = 20_000, 0.8
"""A column's noise is judged from so many steps, and of those from this share, the smallest."""
SPLINE_VARIANCE = 0.48
"""Of a sum of cubic B-splines with standard normal coefficients."""


class Rows:
    """Those of one column, or of sibling columns one after another, with `counts` rows each.

    Different experiments never share an error. A series is one column in one experiment.
    """

    def __init__(
        self,
        points: ndarray,
        experiments: ndarray | None,
        time: int | None,
        counts: Sequence[int] = (),
    ) -> None:
        self.spans = np.ptp(points, axis=0)
        self.unit = (points - points.min(0)) / np.where(self.spans > 0, self.spans, 1)
        self.count, self.axes = len(points), np.flatnonzero(self.spans > 0).tolist()
        self.counts = list(counts) or [self.count]
        self.parts = slices(self.counts)
        self.experiments = np.zeros(self.count, int) if experiments is None else experiments
        self.series = self.experiments
        if len(counts) > 1:
            keys = len(counts) * self.experiments + self.by_row(np.arange(len(counts)))
            self.series = np.unique(keys, return_inverse=True)[1]
        self.time = time if time in self.axes else None
        self.neighbours, self.basis = cache(self._neighbours), cache(self._basis)
        self.correlation = cache(self._correlation)

    @classmethod
    def of(cls, problem: Problem, *observations: Observation) -> Rows:
        data, coordinates = [o.data for o in observations], problem.domain.coordinates
        experiments = [own.experiment.numpy() for own in data if own.experiment is not None]
        return cls(
            np.concatenate([own.points.numpy() for own in data]),
            np.concatenate(experiments) if experiments else None,
            coordinates.index(TIME) if TIME in coordinates else None,
            [len(own.values) for own in data],
        )

    def by_row(self, values: ndarray) -> ndarray:
        """From a number for each column. That of a single column is left to broadcast."""
        return values.repeat(self.counts) if len(self.counts) > 1 else values

    def _labels(self, axes: list[int]) -> ndarray:
        """Of the rows that agree along these axes, and in their series."""
        keys = self.series + self.unit[:, axes] @ np.sqrt(np.arange(2.5, 2.5 + len(axes)))
        return np.unique(keys + math.pi * self.series, return_inverse=True)[1]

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
        """Columns of scattered rows are instruments too, which may each have an offset."""
        return len(self.parts) if self.sensors is None else int(self.sensors.max()) + 1

    @property
    def is_lone(self) -> bool:
        return self.sensor_count == 1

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
        if len(self.parts) == 1:
            return found
        within = [metric for metric in found if self.is_within_sensors(metric)]
        shared = [metric for metric in found if metric not in within]
        return shared + [(*metric, APART) for metric in within or found[:1]]

    def is_common(self, metric: tuple[float, ...]) -> bool:
        """Whether several sensors then have the same error at one time."""
        is_in_time = self.time is not None and sum(metric) == metric[self.time] == 1
        return is_in_time and self.sensor_count > self.experiments.max() + 1

    def is_within_sensors(self, metric: tuple[float, ...]) -> bool:
        return APART in metric and metric.index(1.0) == self.time

    @cached_property
    def in_series(self) -> list[tuple[ndarray, ndarray, ndarray]]:
        """Each sensor's rows, their distinct times, and the first of them at each."""
        labels = self.series if self.sensors is None else self.sensors
        order, found = np.lexsort([self.unit[:, self.time], labels]), []
        for own in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            times = self.unit[own, self.time]
            first = np.flatnonzero(np.diff(times, prepend=-1) > SAME_TIME)
            found.append((own, times[first], first))
        return found

    @property
    def may_lag(self) -> bool:
        return not self.is_lone and self.sensors is not None and self.time is not None

    def places(self, metric: tuple[float, ...]) -> ndarray:
        kept = [axis for axis in self.axes if metric[axis]]
        places = self.unit[:, kept] * np.array(metric)[kept]
        apart = self.series if len(metric) > len(self.spans) else self.experiments
        return np.column_stack([places, APART * apart]) if apart.any() or not kept else places

    def noise_ratios(self, errors: ndarray) -> ndarray:
        """Each column's noise, from the steps between its rows, over the columns' geometric mean.

        They are shrunk towards one as far as chance could explain their differences.
        """
        if len(self.parts) == 1:
            return np.ones(1)
        labels, sizes = self.series if self.sensors is None else self.sensors, []
        for part in self.parts:
            own = np.arange(part.start, min(part.stop, part.start + ENOUGH_STEPS))
            own = own[np.lexsort([*self.unit[own].T[::-1], labels[own]])]
            steps = np.sort(np.abs(np.diff(errors[own]) if len(own) > 1 else errors[own]))
            sizes.append(steps[: math.ceil(TAME_STEPS * len(steps))].mean())
        logs, chance = np.log(np.maximum(sizes, 1e-4 * max(sizes) or 1)), 1 / np.array(self.counts)
        spread = max(logs.var(ddof=1) - 2 * chance.mean(), 0)
        logs = (logs - logs.mean()) * spread / (spread + chance)
        return np.exp(logs - logs.mean())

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
        labels = self.series if self.sensors is None else self.sensors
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
