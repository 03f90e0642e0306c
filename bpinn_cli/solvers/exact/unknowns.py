"""Every unknown of a problem as a standard normal variable z, with the priors of what is missing.

Unknown functions and pooled parameters are *inner*: Gaussian given the other, *outer*, unknowns.
The solver sees them centred, as w = location(z) + scale(z) z, so that its predictions do not depend
on their hyperparameters. For every other unknown w is z.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.problem.priors import DependentPrior, Prior, values_of
from bpinn_cli.problem.schema import FunctionPrior, Problem
from bpinn_cli.solvers.exact.series import Series, Surface
from bpinn_cli.solvers.exact.structure import Along, Missing, Structure
from bpinn_cli.solvers.exact.typical import Typical

SMOOTHNESS = 2.5
"""Matérn's nu: twice differentiable, and far less sure of itself than a squared exponential."""
BROAD = 10.0
"""A level that nothing states may be this many times the field's variation away from the data."""
FEW_EXPERIMENTS = 8
CONDITION_FEATURES, FIELD_FEATURES = 5, 10
"""A coefficient is seen only through the equation, which smooths it. So the data say less of its
roughness than of a condition's, and its prior must allow for more."""


def _lognormal(median: float, sd: float) -> Prior:
    return Prior(
        f"lognormal(log({median:.3g}), {sd:g})", "normal", math.log(median), sd, logarithmic=True
    )


@dataclass(frozen=True)
class Vague:
    """centre + width sinh(z): all but flat within `width`, with tails a hundred times as long."""

    centre: float
    width: float

    @property
    def text(self) -> str:
        return f"nearly flat within {self.centre:.3g} ± {self.width:.3g}, with long tails"

    def value(self, standard: Tensor) -> Tensor:
        return self.centre + self.width * standard.sinh()


@dataclass(frozen=True)
class Function:
    """A Gaussian process with Matérn's kernel, by its spectrum (Solin and Särkkä, 2020).

    `mean_sd` is the spread of a mean that is left to be inferred. For a positive function all this
    describes the logarithm, except that `mean` is the typical value itself. `form` is its series,
    of any length.
    """

    form: Series | Surface
    positive: bool
    mean: float | Prior
    mean_sd: float
    sd: float | Prior
    length: float | Prior
    unit: float

    def series(self, terms: int) -> Series | Surface:
        return _lengthened(self.form, terms)

    @property
    def settings(self) -> dict[str, float | Prior]:
        return {"mean": self.mean, "sd": self.sd, "length": self.length}

    @property
    def text(self) -> str:
        parts = [
            f"{k} ~ {v.text}" if isinstance(v, Prior) else f"{k} = {v:.3g}"
            for k, v in self.settings.items()
        ]
        if self.mean_sd:
            parts[0] += f" give or take {self.mean_sd:.3g}{' in its logarithm' * self.positive}"
        return f"smooth (Matérn {SMOOTHNESS:g}), with {', '.join(parts)}"

    def law(
        self, terms: int, mean: ndarray, sd: ndarray, length: ndarray
    ) -> tuple[ndarray, ndarray]:
        """The coefficients' means and sds (..., terms), from hyperparameters (..., 1)."""
        nu, rate = SMOOTHNESS, math.sqrt(2 * SMOOTHNESS) / length
        series, is_first = self.series(terms), np.arange(terms) == 0
        half = 1.0 if isinstance(series, Surface) else 0.5
        spectrum = (4 * math.pi / rate**2) ** half * math.gamma(nu + half) / math.gamma(nu)
        spectrum = spectrum * (1 + (series.frequencies / rate) ** 2) ** -(nu + half)
        variance = sd**2 * spectrum * series.densities + self.mean_sd**2 * is_first
        return (np.log(mean) if self.positive else mean) * is_first, np.sqrt(variance)


@lru_cache(32)
def _lengthened(form: Series | Surface, terms: int) -> Series | Surface:
    return replace(form, size=terms)


def qualified(name: str, experiment: str) -> str:
    return f"{name} in {experiment}" if experiment else name


class Priors:
    """Of missing numbers and all the unknown functions, by their names across experiments."""

    def __init__(self, problem: Problem, structures: Sequence[Structure], typical: Typical) -> None:
        self.problem, self.typical = problem, typical
        self.numbers: dict[str, Prior | Vague] = {}
        self.functions: dict[str, Function] = {}
        self.aliases: list[dict[str, str]] = []
        labels = list(problem.experiments) or [""]
        for label, part, structure in zip(labels, problem.parts, structures, strict=True):
            own = {missing.name: qualified(missing.name, label) for missing in structure.missing}
            self.aliases.append({**part.aliases, **own})
            for missing in structure.missing:
                self._add_missing(own[missing.name], missing, part, structure)
            for name, along in structure.functions.items():
                if name not in own:
                    level, size = typical.level(name), typical.scales[name][1]
                    stated = problem.functions.get(name, FunctionPrior(None, None, None))
                    is_positive = name in problem.positive
                    self.functions[name] = _function(
                        problem, structure, along, level, size, is_positive, stated, FIELD_FEATURES
                    )
        self.local = {name for own in self.aliases for name in own.values()}
        """What belongs to one experiment."""

    def _add_missing(
        self, name: str, missing: Missing, part: Problem, structure: Structure
    ) -> None:
        jet, typical = missing.jet, self.typical
        level, size = typical.level(jet.field), typical.variation(jet.field)
        if jet.along:
            index = [state.name for state in structure.states].index(jet.field)
            state, along = structure.states[index], jet.along[0]
            order = state.time_order if along == structure.time else state.space_order
            rate = typical.rate(structure.equations[index].residual, jet.field, along, order)
            level, size = 0.0, size * rate ** len(jet.along)
        if missing.along:
            free = FunctionPrior(None, None, None)
            self.functions[name] = _function(
                part, structure, missing.along, level, size, False, free, CONDITION_FEATURES
            )
        elif jet.field in part.positive and not jet.along:
            self.numbers[name] = _lognormal(level, 3)
        else:
            self.numbers[name] = Vague(level, BROAD * size)


def _form(problem: Problem, structure: Structure, along: Along) -> Series | Surface:
    """Two coordinates that are not those of a plane count in proportion to their ranges."""
    planar, domain = structure.planar, problem.domain

    def series(x: str) -> Series:
        if planar and (path := planar.paths.get(x)):
            return Series(0.0, path.length, 0, path.is_closed)
        axis = domain.coordinates.index(x)
        is_periodic = structure.is_periodic and x == structure.space
        return Series(domain.lower[axis], domain.upper[axis], 0, is_periodic)

    if isinstance(along, str):
        return series(along)
    a, b = map(series, along)
    is_plane = planar and set(along) == set(planar.coordinates)
    return Surface(a, b, 0, 1.0 if is_plane else (a.upper - a.lower) / (b.upper - b.lower))


def _function(
    problem: Problem,
    structure: Structure,
    along: Along,
    level: float,
    size: float,
    positive: bool,
    stated: FunctionPrior,
    features: int,
) -> Function:
    """By default, the length scale is expected to fit into the domain `features` times."""
    is_free, form = stated.mean is None, _form(problem, structure, along)
    first = form.first if isinstance(form, Surface) else form
    span = first.upper - first.lower
    if isinstance(form, Surface):
        # As many features along each of two coordinates would be more than most data could show.
        other = form.stretch * (form.second.upper - form.second.lower)
        span, features = math.sqrt(span * other), min(features, CONDITION_FEATURES)
    return Function(
        form,
        positive,
        level if stated.mean is None else stated.mean,
        is_free * (3.0 if positive else BROAD * size),
        stated.sd or (_lognormal(0.5, 0.7) if positive else _lognormal(size, 1.2)),
        stated.length or _lognormal(span / features, 1),
        size,
    )


class Unknowns:
    """The vector z: the problem's unknowns, missing numbers, hyperparameters, and coefficients."""

    def __init__(self, priors: Priors, terms: Mapping[str, int]) -> None:
        self.priors, self.problem, self.terms = priors, priors.problem, terms
        self.stated = self.problem.unknowns
        self.own: dict[str, Prior | Vague] = priors.numbers | {
            f"{key} of {name}": prior
            for name, function in priors.functions.items()
            for key, prior in function.settings.items()
            if isinstance(prior, Prior)
        }
        self.index = {name: index for index, name in enumerate([*self.stated, *self.own])}
        self.size, self.coefficients = len(self.index), {}
        for name in priors.functions:
            self.coefficients[name] = slice(self.size, self.size + terms[name])
            self.size += terms[name]
        each = {name: prior for name, prior in self.stated.items() if name in self.problem.each}
        self.pooled = {
            n: p for n, p in each.items() if isinstance(p, DependentPrior) and p.is_located
        }
        self._pools: dict[DependentPrior, list[int]] = {}
        for name, prior in self.pooled.items():
            self._pools.setdefault(prior, []).append(self.index[name])
        is_many = len(self.problem.experiments) > FEW_EXPERIMENTS
        many = [*each, *priors.numbers] if is_many else self.pooled
        self.inner = np.array(
            [*(self.index[name] for name in many), *range(len(self.index), self.size)], int
        )
        self.outer = np.setdiff1d(np.arange(self.size), self.inner)
        self._shared = [name for name in self.index if name not in priors.local]
        parts = (self.problem, *self.problem.parts)
        used = {s.name for p in parts for e in p.all_expressions for s in e.free_symbols}
        for name, stated in self.stated.items():
            if isinstance(stated, DependentPrior) and name not in self.pooled:
                used.update(stated.parents)
        unused = {name for prior in self._pools for name in prior.parents} - used
        self._felt = [name for name in self._shared if name not in unused]

    def _numbers(self, z: ndarray, names: Sequence[str]) -> dict[str, Tensor]:
        """None of these may be pooled, and they must include whatever their priors use."""
        given, index = torch.from_numpy(z), self.index
        stated = {name: self.stated[name] for name in names if name in self.stated}
        own = {n: self.own[n].value(given[..., index[n]]) for n in names if n in self.own}
        return values_of(stated, given[..., [index[name] for name in stated]]) | own

    def law(self, z: ndarray) -> tuple[ndarray, ndarray]:
        """The location and the scale of w, which depend on the outer unknowns alone."""
        location, scale = np.zeros_like(z), np.ones_like(z)
        numbers = self._numbers(z, self._shared) if len(self.inner) else {}
        for prior, columns in self._pools.items():
            given = prior.given(numbers)
            location[..., columns] = np.asarray(given.location)[..., None]
            scale[..., columns] = np.asarray(given.scale)[..., None]
        for name, function in self.priors.functions.items():
            settings = [
                np.asarray(numbers[f"{key} of {name}"] if isinstance(value, Prior) else value)[
                    ..., None
                ]
                for key, value in function.settings.items()
            ]
            own = self.coefficients[name]
            location[..., own], scale[..., own] = function.law(self.terms[name], *settings)
        return location, scale

    def centred(self, z: ndarray) -> ndarray:
        location, scale = self.law(z)
        return location + scale * z

    def standardised(self, w: ndarray) -> ndarray:
        location, scale = self.law(w)
        return (w - location) / scale

    def values(self, w: ndarray, part: int | None = None) -> dict[str, ndarray]:
        """Numbers as (...), and coefficients as (terms, ...), from w of shape (..., size).

        With a `part`, the other experiments' numbers, and their population's, are left out.
        """
        names = list(self.index)
        if part is not None:
            own = [name for name in self.priors.aliases[part].values() if name in self.index]
            names = self._felt + own
        numbers = self._numbers(w, [name for name in names if name not in self.pooled])
        values = {name: value.numpy() for name, value in numbers.items()}
        for name in filter(self.pooled.__contains__, names):
            column = w[..., self.index[name]]
            values[name] = np.exp(column) if self.pooled[name].family == "lognormal" else column
        return values | {
            name: np.moveaxis(w[..., own], -1, 0) for name, own in self.coefficients.items()
        }

    def differences(self, w: ndarray) -> ndarray:
        """Steps in w for derivatives: small beside both the prior's width and the value itself."""
        steps = np.full_like(w, 1e-6)
        here, there = self.values(w), self.values(w + steps)
        for name, index in self.index.items():
            own = np.nan_to_num(
                np.abs(1e-6 * here[name] / (there[name] - here[name])), nan=1.0, posinf=1.0
            )
            steps[..., index] = np.clip(1e-4 * own, 1e-9, 1e-6) + 1e-10 * np.minimum(own, 1e8)
        for name, terms in self.coefficients.items():
            steps[..., terms] *= self.priors.functions[name].unit
        return steps

    def adopt(self, z: ndarray, other: Unknowns) -> ndarray:
        """Points of `other`, whose series are no longer than these."""
        longer = np.zeros((*z.shape[:-1], self.size))
        longer[..., : len(self.index)] = z[..., : len(self.index)]
        for name, own in self.coefficients.items():
            longer[..., own.start : own.start + other.terms[name]] = z[
                ..., other.coefficients[name]
            ]
        return longer
