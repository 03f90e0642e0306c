"""The random choices that all families share: units, priors, sizes and where to measure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trials.arrays import Array, Fields, Points, Values, all_rounded, rounded
from trials.columns import Column, Measurement
from trials.priors import Prior, broad, normal
from trials.problem import DATA_FILE, Problem, Solver

type Family = Callable[[Draft], Problem]

AMOUNTS = (1e-6, 1e-3, 1, 1, 100, 1e6)
DURATIONS = (1e-6, 1e-3, 1, 1, 60, 3600, 86400)
LENGTHS = (1e-5, 1e-2, 1, 1, 100)

FLAT = 20
"""A missing initial value has a normal prior this many times wider than the motion: as good as
flat over any posterior that the data allow."""
COORDINATE_DIGITS = 6
HELD_OUT = 20


class Draft:
    """A problem in the making. A method that declares a name returns its rounded true value."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self._truth: dict[str, float] = {}
        self._priors: dict[str, Prior] = {}
        self._missing: dict[str, Prior] = {}
        self._each: dict[str, dict[str, object]] = {}

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        """Loguniform."""
        return low * (high / low) ** self.rng.random()

    def amount(self) -> float:
        return self._size(AMOUNTS)

    def duration(self) -> float:
        return self._size(DURATIONS)

    def length(self) -> float:
        return self._size(LENGTHS)

    def known(self, name: str, value: float, digits: int = 3) -> float:
        self._truth[name] = rounded(value, digits)
        return self._truth[name]

    def unknown(
        self, name: str, value: float, width: float = 1, prior: Prior | None = None
    ) -> float:
        """Without a prior it is positive, and known to about a factor of exp(width)."""
        self._priors[name] = prior or broad(value, width, self.rng)
        return self.known(name, value)

    def signed(self, name: str, value: float, sd: float) -> float:
        return self.unknown(name, value, prior=normal(value + sd * self.rng.uniform(-1, 1), sd))

    def either(self, name: str, value: float, width: float = 1) -> float:
        return self.unknown(name, value, width) if self.chance() else self.known(name, value)

    def missing(self, name: str, value: float, size: float) -> float:
        """An initial value, of about this size, that the problem file leaves out."""
        self._missing[name] = normal(0, FLAT * size)
        return self.known(name, value)

    def each(self, name: str, stated: str, values: Array, prior: Prior) -> None:
        """One for each experiment. The reference samples `name[0]` and so on, under `prior`."""
        self._each[name] = {"prior": stated, "each": True}
        for run, value in enumerate(values.tolist()):
            self._missing[f"{name}[{run}]"] = prior
            self.known(f"{name}[{run}]", value)

    def rows(self, least: int = 8, most: int = 3000) -> int:
        """Mostly few, as in practice: the median is a quarter of the way up a log scale."""
        return round(least * (most / least) ** (self.rng.random() ** 2))

    def spread(self, low: float, high: float, count: int) -> Array:
        """Evenly spaced or scattered over (low, high], in order."""
        offsets = 0 if self.chance() else self.rng.random(count)
        return low + (high - low) * (np.arange(1, count + 1) - offsets) / count

    def record(self, end: float, span: tuple[float, float], rows: int) -> Points:
        """A few sensors that log at the same times, or points scattered over time and space."""
        if self.chance(0.3):
            return {"t": self.spread(0, end, rows), "x": self.rng.uniform(*span, rows)}
        sensors = int(self.rng.integers(2, 6))
        times, places = np.meshgrid(
            self.spread(0, end, rows // sensors), self.spread(*span, sensors)
        )
        return {"t": times.ravel(), "x": places.ravel()}

    def horizon(self, last: float) -> float:
        """The end of a domain that leaves room to forecast past the last measurement."""
        return rounded(last * self.rng.uniform(1.2, 1.6))

    def problem(
        self,
        *,
        domain: Mapping[str, tuple[float, float]],
        fields: Sequence[str],
        equations: Sequence[str],
        conditions: Mapping[str, str | list[str]],
        solve: Solver,
        points: Points,
        measured: Sequence[Measurement],
        probes: Points | None = None,
        twins: Sequence[Mapping[str, float]] = (),
        tables: Mapping[str, Points] | None = None,
        reported: Callable[[Values], Fields] | None = None,
        **sections: object,
    ) -> Problem:
        """Simulate the data. Other keywords, such as `definitions`, are sections of the file."""
        points = _written(points)
        signals = self._signals(solve, points)
        columns = [plan.simulate(signals[plan.name][0], self.rng) for plan in measured]
        priors = self._priors | self._missing
        sections = {
            "domain": {name: list(interval) for name, interval in domain.items()},
            "fields": {name: list(domain) for name in fields},
            "constants": {name: v for name, v in self._truth.items() if name not in priors},
            "parameters": {name: prior.text for name, prior in self._priors.items()} | self._each,
            **sections,
            "equations": list(equations),
            "conditions": [{"at": place, "holds": holds} for place, holds in conditions.items()],
            "observations": [{"file": DATA_FILE, **column.entry()} for column in columns],
        }
        stated = {name: section for name, section in sections.items() if section}
        probes = _written(probes or self._probes(domain))
        # Any other coordinate, such as the experiment, is that of some measurement.
        probes = {x: self.rng.choice(points[x], 4) for x in points if x not in probes} | {**probes}
        problem = Problem(stated, priors, self._truth, twins, solve, points, columns, probes)
        later = self._held_out(domain, solve, points, columns)
        return replace(problem, tables=tables or {}, reported=reported, held_out=later)

    def _signals(self, solve: Solver, points: Points) -> Fields:
        return solve({name: np.array([[v]]) for name, v in self._truth.items()}, **points)

    def _held_out(
        self,
        domain: Mapping[str, tuple[float, float]],
        solve: Solver,
        points: Points,
        columns: Sequence[Column],
    ) -> Points:
        """Measurements after the last one, at its places, if the domain leaves time for them."""
        if "t" not in domain or (last := points["t"].max()) > 0.95 * domain["t"][1]:
            return {}
        rows = self.rng.integers(points["t"].size, size=HELD_OUT)
        times = np.sort(self.rng.uniform(last, domain["t"][1], HELD_OUT))
        later = _written({name: values[rows] for name, values in points.items()} | {"t": times})
        signals = self._signals(solve, later)
        return {**later, **{c.name: c.again(signals[c.name][0], self.rng) for c in columns}}

    def _size(self, units: Sequence[float]) -> float:
        return rounded(self.rng.choice(units) * self.between(1, 10), 2)

    def _probes(self, domain: Mapping[str, tuple[float, float]]) -> Points:
        """Four points. In time the last is a forecast, and the third often is."""
        probes = {}
        for name, (low, high) in domain.items():
            shares = np.array([0.05, 0.35, 0.7, 0.9]) + 0.1 * self.rng.random(4)
            probes[name] = low + (high - low) * (
                shares if name == "t" else self.rng.permutation(shares)
            )
        return probes


def _written(points: Points) -> Points:
    """Labels are whole numbers, and stay so."""
    return {
        name: all_rounded(values, COORDINATE_DIGITS) if values.dtype.kind == "f" else values
        for name, values in points.items()
    }
