"""Sums of weighted squared residuals: the one form of measurements, equations and conditions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import sympy
import torch
from sympy import Expr, Symbol
from torch import Tensor

from bpinn_cli.numerics.compression import Compression, compress
from bpinn_cli.numerics.polynomials import polynomial_count, varying_axes
from bpinn_cli.problem.language.calculus import Jet, inputs_in, jets_in
from bpinn_cli.problem.language.formula import Formula
from bpinn_cli.problem.schema import Observation, Problem, Relation, geometry

type Values = Mapping[str, Tensor]
"""Tensors by symbol name: jets as (B, N), and parameters as (B, 1)."""
type Rule = tuple[Tensor, Tensor]
"""Points, and weights that sum to one."""


class Operator:
    """An expression in jets and parameters, with its partial derivatives in them."""

    def __init__(self, expression: Expr, parameters: tuple[str, ...]) -> None:
        self.expression = expression
        self.jets = jets_in(expression)
        self.parameters = [name for name in parameters if expression.has(Symbol(name))]
        symbols = [jet.symbol for jet in self.jets] + [Symbol(name) for name in self.parameters]
        self.value = Formula([expression])
        self.partials = Formula([expression, *(expression.diff(symbol) for symbol in symbols)])


operator = cache(Operator)


@dataclass(frozen=True)
class Tangent:
    """An expression's values (B, N), and its partial derivatives, which broadcast to them."""

    value: Tensor
    by_jet: dict[Jet, Tensor]
    by_parameter: dict[str, Tensor]


@dataclass(frozen=True)
class Term:
    """|weigh(g) - target|^2 + rest, where g is the operator's value at the points.

    `weights` is a vector of square roots of quadrature weights, or a matrix that mixes points
    into rows.
    """

    operator: Operator
    points: Tensor
    geometry: Values = field(repr=False)
    weights: Tensor
    target: Tensor
    rest: float = 0.0

    def weigh(self, values: Tensor) -> Tensor:
        return values * self.weights if self.weights.dim() == 1 else values @ self.weights

    def value(self, values: Values) -> Tensor:
        (value,) = self.operator.value({**self.geometry, **values})
        assert isinstance(value, Tensor)
        return value

    def residual(self, values: Values) -> Tensor:
        return self.weigh(self.value(values)) - self.target

    def tangent(self, values: Values) -> Tangent:
        value, *partials = (
            torch.as_tensor(part, dtype=self.points.dtype, device=self.points.device)
            for part in self.operator.partials({**self.geometry, **values})
        )
        jets, names = self.operator.jets, self.operator.parameters
        return Tangent(
            value,
            dict(zip(jets, partials[: len(jets)], strict=True)),
            dict(zip(names, partials[len(jets) :], strict=True)),
        )

    def linearise(
        self,
        tangent: Tangent,
        slopes: Values,
        chain: Iterable[tuple[slice, Tensor, Tensor]] = (),
        out: Tensor | None = None,
    ) -> Tensor:
        """The (B, columns, rows) of least squares: slopes in the weights, then in z, then r.

        `slopes` are the parameters' own in z. Each (block, matrix, factor) in `chain` adds
        factor * matrix to g's slopes in that block of weights, such as dg/djet times the
        (block, N) djet/dweights. `out` is zeros, and is needed where there are weights.
        """
        if out is None:
            out = tangent.value.new_zeros(len(tangent.value), len(slopes) + 1, len(self.target))
        for block, matrix, factor in chain:
            factor = torch.atleast_2d(factor)[:, None]
            if self.weights.dim() == 1:
                out[:, block].addcmul_(matrix, factor * self.weights)
            else:
                out[:, block] += self.weigh(factor * matrix)
        for column, (name, slope) in enumerate(slopes.items(), -1 - len(slopes)):
            if name in tangent.by_parameter:
                by_z = slope * tangent.by_parameter[name]
                out[:, column] = self.weigh(by_z.expand(-1, len(self.points)))
        out[:, -1] = self.weigh(tangent.value) - self.target
        return out

    def scaled(self, factor: float) -> Term:
        return replace(
            self,
            weights=self.weights * factor,
            target=self.target * factor,
            rest=self.rest * factor**2,
        )

    def subset(self, rows: Tensor | slice) -> Term:
        """Some of the points of a term that does not mix them."""
        geometry = {name: values[rows] for name, values in self.geometry.items()}
        return Term(
            self.operator, self.points[rows], geometry, self.weights[rows], self.target[rows]
        )

    def to(self, device: str, dtype: torch.dtype = torch.float64) -> Term:
        return replace(
            self,
            points=self.points.to(device, dtype),
            geometry={name: part.to(device, dtype) for name, part in self.geometry.items()},
            weights=self.weights.to(device, dtype),
            target=self.target.to(device, dtype),
        )


def in_networks(problem: Problem, expression: Expr) -> Operator:
    """The expression in what the networks represent, which for a positive field is its log."""
    links = {name: sympy.exp(Jet(name).symbol) for name in problem.positive}
    return operator(problem.space.substitute(expression, links), tuple(problem.parameters))


def relation_term(problem: Problem, relation: Relation, points: Tensor, weights: Tensor) -> Term:
    """The mean square of an equation or condition, by a rule whose weights sum to one."""
    roots = weights.sqrt()
    if relation.twin is not None:
        mirror = points.clone()
        for axis, value in relation.twin.fixed:
            mirror[:, axis] = value
        points, roots = torch.cat([points, mirror]), torch.cat([roots.diag(), -roots.diag()])
    places = geometry(problem, points, relation.residual, relation.region)
    return Term(in_networks(problem, relation.residual), points, places, roots, 0 * weights)


def relation_terms(
    problem: Problem, rules: Sequence[Rule], strengths: Sequence[float], device: str
) -> list[Term]:
    """Each relation's mean square, by its rule, times its strength."""
    return [
        relation_term(problem, relation, points.cpu(), weights.cpu())
        .scaled(strength**0.5)
        .to(device)
        for relation, (points, weights), strength in zip(
            problem.relations, rules, strengths, strict=True
        )
    ]


def observation_term(
    problem: Problem, observation: Observation, packed: Compression | None = None
) -> Term:
    """The sum of squared errors, of the raw measurements unless they come `packed`."""
    expression = observation.link(observation.of)
    values = observation.additive
    rows = packed or Compression(observation.data.points, torch.ones_like(values), values, 0.0)
    places = geometry(problem, rows.nodes, expression)
    operator = in_networks(problem, expression)
    return Term(operator, rows.nodes, places, rows.mixing, rows.target, rows.rest)


def compressed_term(problem: Problem, observation: Observation, degree: int | None) -> Term:
    """The same, projected on the polynomials of a degree where that is shorter."""
    points = observation.data.points
    is_shorter = degree and 1.5 * polynomial_count(varying_axes(points), degree) < len(points)
    # An input can be as rough as its table, which no polynomial follows.
    is_shorter = is_shorter and not inputs_in(observation.of)
    packed = compress(points, observation.additive, degree) if degree and is_shorter else None
    return observation_term(problem, observation, packed)
