"""The measurements, split into what one panel can show: a column, an experiment and a sensor."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.problem.schema import Observation, Problem

MOST_SENSORS = 24
FEWEST_READINGS = 4
"""A sensor has at least this many on average. Otherwise the measurements are scattered."""


@dataclass(frozen=True)
class Series:
    """Some `rows` of the experiment `part`'s own observation, which vary only along `axis`.

    Scattered measurements have no axis. `merged` are the same rows in the whole column.
    """

    part: int
    observation: Observation
    rows: ndarray
    merged: ndarray
    axis: int | None
    title: str

    @property
    def values(self) -> ndarray:
        return self.observation.data.values.numpy()[self.rows]

    @property
    def points(self) -> ndarray:
        return self.observation.data.points.numpy()[self.rows]


def split(problem: Problem) -> list[Series]:
    starts = {o.name: 0 for o in problem.observations}
    found = []
    for index, (name, part) in enumerate((problem.experiments or {"": problem}).items()):
        where = f"{problem.split_by} {name}" if problem.split_by else name
        for o in part.observations:
            for rows, axis, sensor in _sensors(part, o):
                title = ", ".join(filter(None, [o.name, where, sensor]))
                found.append(Series(index, o, rows, starts[o.name] + rows, axis, title))
            starts[o.name] += len(o.data.values)
    return found


def _sensors(part: Problem, o: Observation) -> Iterator[tuple[ndarray, int | None, str]]:
    coordinates, points = part.domain.coordinates, o.data.points.numpy()
    used = [i for i, x in enumerate(coordinates) if x in part.space.varies_along(o.of)]
    distinct = {i: len(np.unique(points[:, i])) for i in used}
    axis = max(used, key=lambda i: (distinct[i], coordinates[i] == TIME), default=None)
    held = [i for i in used if i != axis]
    most = min(MOST_SENSORS, max(len(points) // FEWEST_READINGS, 1))
    if axis is not None and all(distinct[i] <= most for i in held):
        keys = np.zeros(len(points), int)
        for i in held:
            keys = np.unique(keys, return_inverse=True)[1] * distinct[i]
            keys += np.unique(points[:, i], return_inverse=True)[1]
        if len(sensors := np.unique(keys)) <= most:
            for key in sensors:
                rows = np.flatnonzero(keys == key)
                places = (place(part, i, points[rows[0], i]) for i in held)
                yield rows[points[rows, axis].argsort(kind="stable")], axis, ", ".join(places)
            return
    yield np.arange(len(points)), None, ""


def place(part: Problem, axis: int, value: float) -> str:
    coordinate = part.domain.coordinates[axis]
    if part.clock and coordinate == TIME:
        return part.clock.show(value).removesuffix(":00")
    return f"{coordinate} = {value:.4g}"
