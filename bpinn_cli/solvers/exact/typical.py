"""Typical values of expressions, before anything is solved: for signs, sizes and first guesses."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy import ndarray
from sympy import Expr

from bpinn_cli.problem.language.calculus import Jet, inputs_in, jets_in
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.scales import field_scales

SAMPLES = 32


class Typical:
    """Parameters from the middle of their priors, and fields as large as the data suggest."""

    def __init__(
        self, problem: Problem, scales: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        self.problem, self.scales = problem, scales or field_scales(problem)
        domain, generator = problem.domain, np.random.default_rng(0)
        self.spans = dict(zip(domain.coordinates, (2 * domain.half_width).tolist(), strict=True))
        # Off centre, so that a speed with a prior around zero has a sign.
        standard = generator.uniform(-0.5, 1, (SAMPLES, len(problem.parameters)))
        drawn = problem.values(torch.from_numpy(standard))
        self.values = {name: values.numpy() for name, values in drawn.items()}
        self.values |= {own: self.values[name] for own, name in problem.parts[0].aliases.items()}
        self.values |= dict(
            zip(domain.coordinates, domain.interior.sobol(SAMPLES).T.numpy(), strict=True)
        )
        self.swing = generator.uniform(-0.5, 1, SAMPLES)

    def level(self, field: str) -> float:
        """A value that the field is likely to pass near."""
        offset = self.scales[field][0]
        return math.exp(offset) if field in self.problem.positive else offset

    def variation(self, field: str) -> float:
        return self.level(field) if field in self.problem.positive else self.scales[field][1]

    def size(self, jet: Jet) -> float:
        if not jet.along:
            return abs(self.level(jet.field)) + self.variation(jet.field)
        return self.variation(jet.field) / math.prod(self.spans[x] for x in jet.along)

    def __call__(self, expression: Expr, **places: float) -> ndarray:
        """At some points of the domain, with any coordinates held at `places`."""
        values = self.values | {x: np.full(SAMPLES, place) for x, place in places.items()}
        for jet in jets_in(expression):
            if jet.along:
                values[jet.symbol.name] = self.size(jet) * self.swing
            else:
                values[jet.symbol.name] = (
                    self.level(jet.field) + self.variation(jet.field) * self.swing
                )
        for symbol, (name, along) in inputs_in(expression).items():
            values[symbol] = self.problem.parts[0].inputs[name](values, along)
        # What is left, such as a component of the normal, is of size one.
        values |= {s.name: np.ones(1) for s in expression.free_symbols if s.name not in values}
        with np.errstate(all="ignore"):
            return ArrayFormula([expression])(values)[0] + np.zeros(SAMPLES)

    def has_pole(self, expression: Expr, coordinate: str, place: float) -> bool:
        inward = math.copysign(self.spans[coordinate], self.values[coordinate][0] - place)
        near, nearer = (
            np.nanmedian(np.abs(self(expression, **{coordinate: place + gap * inward})))
            for gap in (1e-7, 1e-10)
        )
        return bool(nearer > 100 * near > 0)

    def rate(self, equation: Expr, field: str, coordinate: str, order: int) -> float:
        """How fast a field changes along a coordinate when its equation is left to itself."""
        value, top = Jet(field).symbol, Jet(field, (coordinate,) * order).symbol
        with np.errstate(all="ignore"):
            ratios = np.abs(self(equation.diff(value)) / self(equation.diff(top)))
        ratios = ratios[np.isfinite(ratios)]
        natural = float(np.quantile(ratios, 0.9)) ** (1 / order) if len(ratios) else 0.0
        return max(natural, 1 / self.spans[coordinate])
