"""All that an expression holds besides the states: coordinates, unknowns, inputs and functions.

Arrays are (points, stages, C, G), or broadcast to that. A batch has G groups of C columns. Each
group is solved on its own steps. Its first column leads, and the others, which must be close to it,
follow on the same steps with the same factorisations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from sympy import Expr, exp

from bpinn_cli.problem.language.calculus import Jet, inputs_in, jets_in
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.exact.series import Series, Surface, summed
from bpinn_cli.solvers.exact.structure import Structure

type Values = dict[str, Any]


@dataclass(frozen=True)
class Batch:
    """Unknown numbers as (C, G), and each function's coefficients as (J, C, G)."""

    values: dict[str, ndarray]
    columns: int
    groups: int

    def take(self, groups: ndarray | slice) -> Batch:
        values = {name: part[..., groups] for name, part in self.values.items()}
        return Batch(values, self.columns, len(np.arange(self.groups)[groups]))

    def select(self, columns: ndarray | slice) -> Batch:
        values = {name: part[..., columns, :] for name, part in self.values.items()}
        return Batch(values, len(np.arange(self.columns)[columns]), self.groups)

    @property
    def leaders(self) -> Batch:
        return self.select(slice(1))

    @property
    def apart(self) -> Batch:
        """Every column as a group of its own."""
        values = {name: part.reshape(*part.shape[:-2], 1, -1) for name, part in self.values.items()}
        return Batch(values, 1, self.columns * self.groups)


@dataclass(frozen=True)
class Setting:
    """One experiment, its structure, and the series of its unknown functions."""

    problem: Problem
    structure: Structure
    series: Mapping[str, Series | Surface]

    def interval(self, coordinate: str) -> tuple[float, float]:
        domain = self.problem.domain
        axis = domain.coordinates.index(coordinate)
        return domain.lower[axis], domain.upper[axis]

    def wavelength(self, function: str, coordinate: str) -> float:
        """The shortest in an unknown function along a coordinate, which it need not depend on."""
        series, along = self.series[function], self.structure.functions[function]
        if isinstance(series, Series):
            return series.wavelength if along == coordinate else math.inf
        return (
            series.factors[along.index(coordinate)].wavelength if coordinate in along else math.inf
        )

    def linked(self, expression: Expr) -> Expr:
        """In terms of the series, which for a positive function gives its logarithm."""
        positive = self.problem.positive & self.series.keys()
        return self.problem.space.substitute(expression, {f: exp(Jet(f).symbol) for f in positive})

    def state_jets(self, *expressions: Expr) -> list[Jet]:
        return [jet for jet in jets_in(*expressions) if jet.field not in self.series]


class Givens:
    def __init__(self, setting: Setting, expressions: Sequence[Expr]) -> None:
        inputs, self.setting = setting.problem.inputs, setting
        self.inputs = [(key, inputs[name], d) for key, (name, d) in inputs_in(*expressions).items()]
        self.functions = [
            (jet.symbol.name, jet) for jet in jets_in(*expressions) if jet.field in setting.series
        ]

    def basis(self, jet: Jet, coordinates: Mapping[str, ndarray]) -> ndarray:
        """The terms of an unknown function, or of its derivative, along a new last axis."""
        series, along = self.setting.series[jet.field], self.setting.structure.functions[jet.field]
        if isinstance(series, Series):
            return series.basis(coordinates[str(along)], len(jet.along))
        return series.basis([coordinates[x] for x in along], jet.order(tuple(along)))

    def __call__(
        self, batch: Batch, coordinates: Mapping[str, ndarray], bases: Mapping[Jet, ndarray] = {}
    ) -> Values:
        """`bases` are those that are known already at these coordinates."""
        values = {**batch.values, **coordinates}
        for key, table, along in self.inputs:
            values[key] = table(coordinates, along)
        for key, jet in self.functions:
            basis = bases[jet] if jet in bases else self.basis(jet, coordinates)
            values[key] = summed(basis, batch.values[jet.field])
        return values
