"""A validated problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from sympy import Expr, log
from torch import Tensor

from bpinn_cli.problem.clock import Clock
from bpinn_cli.problem.geometry.domain import Domain, Region
from bpinn_cli.problem.interpolation import Input
from bpinn_cli.problem.language.calculus import Jet, Space, inputs_in, normal_symbol
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.priors import DependentPrior, Prior, Priors, uniform, values_of

type Noise = Literal["normal", "lognormal", "student_t", "poisson", "negative_binomial"]

NOISE_FLOOR = 1e-4
COUNTS = ("poisson", "negative_binomial")
SHAPES = {
    "student_t": ("df", Prior("gamma(2, 10)", "gamma", 0.0, 10.0, shape=(2.0,))),
    "negative_binomial": (
        "dispersion",
        Prior("lognormal(log(10), 2)", "normal", math.log(10), 2.0, logarithmic=True),
    ),
}
"""The noise families that have a shape: its key, and its prior where none is stated."""


@dataclass(frozen=True)
class Relation:
    """An equation or a condition: `residual` is zero on `region`.

    With a `twin`, the residual instead takes the same value there as on the region.

    Where a coefficient jumps, the residual holds piece by piece and each of the `fluxes` is
    continuous. They are in order of rising derivative, one for each order of delta. `marked` is
    the residual with the derivatives of its fluxes still marked, from which a balance is read.
    """

    residual: Expr
    region: Region
    twin: Region | None = None
    fluxes: tuple[Expr, ...] = ()
    marked: Expr | None = field(default=None, compare=False)

    @property
    def is_condition(self) -> bool:
        return self.region != self.region.domain.interior


@dataclass(frozen=True)
class FunctionPrior:
    """What is stated of an unknown function. None is left to be inferred.

    For a positive field, `mean` is its typical value and `sd` is that of its logarithm.
    """

    mean: float | Prior | None = None
    sd: float | Prior | None = None
    length: float | Prior | None = None


@dataclass(frozen=True)
class Event:
    """At `time`, `jet` becomes `value`, which is taken on the state just before."""

    time: Expr
    jet: Jet
    value: Expr


@dataclass(frozen=True)
class Design:
    """How to simulate an observation. A `count` or `sigma` here is not changed by a run's keys."""

    regions: tuple[Region, ...]
    layout: Literal["random", "grid"]
    count: int | None
    sigma: float | None


@dataclass(frozen=True)
class Measurements:
    """Each tensor has a row for each measurement.

    `columns` has the file's other columns that `of` or `sigma` use, by symbol name. `censored` is
    -1 below the limit in `values`, 1 above it, and else 0. `experiment` indexes `Problem.parts`.
    """

    points: Tensor
    values: Tensor
    file: str | None = None
    missing: int = 0
    columns: Mapping[str, Tensor] = field(default_factory=dict)
    censored: Tensor | None = None
    lines: np.ndarray | None = None
    experiment: Tensor | None = None

    @property
    def simulated(self) -> bool:
        return self.file is None


@dataclass(frozen=True)
class Observation:
    """Noisy values of an expression. `name` is the column's, numbered if it is used twice.

    `shape` is Student's degrees of freedom, or the negative binomial's dispersion, with which the
    variance is mean + mean^2/dispersion.
    """

    name: str
    column: str
    of: Expr
    sigma: float | Prior | Expr | None
    noise: Noise
    source: Measurements | Design
    shape: float | Prior | None = None

    @property
    def lognormal(self) -> bool:
        return self.noise == "lognormal"

    @property
    def data(self) -> Measurements:
        assert isinstance(self.source, Measurements), "simulate the problem first"
        return self.source

    @property
    def sigma_name(self) -> str:
        return f"sigma_{self.name}"

    @property
    def shape_name(self) -> str:
        return f"{SHAPES[self.noise][0]}_{self.name}"

    @property
    def infers_sigma(self) -> bool:
        return self.noise not in COUNTS and (self.sigma is None or isinstance(self.sigma, Prior))

    @property
    def unknowns(self) -> dict[str, Prior]:
        """Its noise level and its shape, where they are inferred."""
        unknowns = {self.sigma_name: self.sigma_prior} if self.infers_sigma else {}
        return unknowns | ({self.shape_name: self.shape} if isinstance(self.shape, Prior) else {})

    @property
    def expressions(self) -> list[Expr]:
        return [self.of, self.sigma] if isinstance(self.sigma, Expr) else [self.of]

    @property
    def stated_sigma(self) -> float | None:
        """None unless the noise level is one known number."""
        return self.sigma if isinstance(self.sigma, float) else None

    def link(self, expression: Expr) -> Expr:
        """The expression, on the scale where the noise is added."""
        return log(expression) if self.lognormal else expression

    @cached_property
    def additive(self) -> Tensor:
        """The measurements, on the scale where the noise is added."""
        return self.data.values.log() if self.lognormal else self.data.values

    @cached_property
    def spread(self) -> float:
        """The size of their variation."""
        values = self.additive
        return float(values.std(correction=0)) or float(values.abs().max()) or 1.0

    @property
    def sigma_prior(self) -> Prior:
        """Without a stated one, any noise level from far below the data's spread to far above."""
        if isinstance(self.sigma, Prior):
            return self.sigma
        low, high = NOISE_FLOOR * self.spread, 10 * self.spread
        return uniform(f"loguniform({low:.3g}, {high:.3g})", low, high, logarithmic=True)

    def errors(self, fitted: Tensor) -> Tensor:
        return (self.data.values / fitted).log() if self.lognormal else self.data.values - fitted


@dataclass(frozen=True)
class Truth:
    """Known answers, for simulation and error metrics. Fields may depend on parameters.

    With experiments, each has its own in `experiments`, and the whole has only parameters.
    """

    parameters: Mapping[str, float]
    fields: Mapping[str, Expr]
    experiments: Mapping[str, Truth] = field(default_factory=dict)


@dataclass(frozen=True)
class Problem:
    """All that inference may see. The truth travels apart from it.

    Each of the `experiments` is a whole problem, whose `aliases` give the names that its own
    parameters have here, such as `CL[cold]`. Those names are in `each`. The whole then has the
    first experiment's relations, no inputs or events, and the observations merged by name.
    `split_by` is the column that names the experiments, if one does.
    """

    domain: Domain
    space: Space
    positive: frozenset[str]
    parameters: Priors
    relations: tuple[Relation, ...]
    observations: tuple[Observation, ...]
    functions: Mapping[str, FunctionPrior] = field(default_factory=dict)
    inputs: Mapping[str, Input] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    derived: Mapping[str, Expr] = field(default_factory=dict)
    clock: Clock | None = None
    experiments: Mapping[str, Problem] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    each: frozenset[str] = frozenset()
    split_by: str | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.space.arguments)

    @property
    def parts(self) -> tuple[Problem, ...]:
        return tuple(self.experiments.values()) or (self,)

    @property
    def interfaces(self) -> bool:
        return any(relation.fluxes for part in self.parts for relation in part.relations)

    @property
    def unknowns(self) -> dict[str, Prior | DependentPrior]:
        """The parameters, and then what is inferred of each observation's noise."""
        noise = {name: prior for o in self.observations for name, prior in o.unknowns.items()}
        return {**self.parameters, **noise}

    def values(self, standard: Tensor) -> dict[str, Tensor]:
        """Each unknown's value (...) from standard normals (..., len(unknowns)).

        Fewer columns give the first unknowns, and must cover the parameters.
        """
        return values_of(dict([*self.unknowns.items()][: standard.shape[-1]]), standard)

    @property
    def expressions(self) -> list[Expr]:
        return [r.residual for r in self.relations] + [o.of for o in self.observations]

    @property
    def all_expressions(self) -> list[Expr]:
        """Also those of fluxes, noise levels, events and derived values."""
        return [
            *(e for relation in self.relations for e in (relation.residual, *relation.fluxes)),
            *(e for observation in self.observations for e in observation.expressions),
            *(e for event in self.events for e in (event.time, event.value)),
            *self.derived.values(),
        ]

    @property
    def size(self) -> int:
        return sum(len(observation.data.values) for observation in self.observations)

    @property
    def features(self) -> set[str]:
        """The forms in use that a method must either treat or refuse, in plain words."""
        observations = [o for part in self.parts for o in part.observations]
        data = [(o, o.source) for o in observations if isinstance(o.source, Measurements)]
        reported = [e for o in observations for e in o.expressions]
        reported += [e for part in (self, *self.parts) for e in part.derived.values()]
        in_use = {
            "events": any(part.events for part in self.parts),
            "experiments": self.experiments,
            "coefficients that jump": self.interfaces,
            "shapes or a mesh": any(part.domain.plane for part in self.parts),
            "at() or integral()": any(e.has(at, integral) for e in set(reported)),
            "censored measurements": any(rows.censored is not None for _, rows in data),
            "a sigma that is an expression": any(isinstance(o.sigma, Expr) for o in observations),
            "a data column in 'of'": any(
                symbol.name in rows.columns for o, rows in data for symbol in o.of.free_symbols
            ),
            "priors that depend on parameters": any(
                isinstance(prior, DependentPrior) for prior in self.parameters.values()
            ),
            "a stated prior on a function": self.functions,
        }
        families = {o.noise for o in observations} - {"normal", "lognormal"}
        return {name for name, used in in_use.items() if used} | {f"{n} noise" for n in families}


def geometry(
    problem: Problem, points: Tensor, expression: Expr, region: Region | None = None
) -> dict[str, Tensor]:
    """The coordinates' values at the points, and those of the normal and inputs that are used."""
    domain = problem.domain
    values = dict(zip(domain.coordinates, points.T.contiguous(), strict=True))
    if used := inputs_in(expression):
        places = {name: value.detach().cpu().numpy() for name, value in values.items()}
        for symbol, (name, along) in used.items():
            known = torch.from_numpy(problem.inputs[name](places, along))
            values[symbol] = known.to(points).expand(len(points))
    symbols = [normal_symbol(name) for name in domain.coordinates]
    if expression.has(*symbols):
        normals = (region or domain).normals(points)
        values |= {symbol.name: normal for symbol, normal in zip(symbols, normals.T, strict=True)}
    return values
