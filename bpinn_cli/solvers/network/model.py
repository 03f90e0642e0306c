"""The posterior with Gaussian weights, as least squares in the free weights c and the unknowns z.

    -log density = |c|^2/2 + |z|^2/2 + |physics(c, z)|^2/2 + |data(c, z)|^2/2 + n log sigma + log Z.

The equations determine the *states*, as many fields as there are equations. Any other field is a
coefficient. Z normalises the physics as a prior on the states' weights, given z and the
coefficients. Paper 1 leaves Z out, and it then acts as a hidden prior on those. Where the physics
is nonlinear in the states, Z is that of its linearisation.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Literal

import torch
from torch import Tensor

from bpinn_cli.numerics.compression import Compression
from bpinn_cli.problem.language.calculus import Jet, is_affine, jets_in
from bpinn_cli.problem.priors import independent
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.base import probe_points
from bpinn_cli.solvers.network.basis import Basis
from bpinn_cli.solvers.network.fields import Ensemble
from bpinn_cli.solvers.network.terms import Rule, Term, compressed_term, observation_term
from bpinn_cli.solvers.network.weight_prior import FieldModel
from bpinn_cli.solvers.unknowns import Numbers

type Normalisation = Literal["full", "determinant", "none"]


@dataclass(frozen=True)
class Model:
    """One discretisation of the posterior, with a point (c, z) in it.

    Each relation has a quadrature rule, and a strength that multiplies its mean square. `degree`
    is that of the measurements' compression, unless they are averaged over `cells`.
    """

    fields: tuple[FieldModel, ...]
    standard: Tensor
    rules: tuple[Rule, ...]
    strengths: tuple[float, ...]
    degree: int | None
    normalisation: Normalisation
    cells: tuple[Compression | None, ...] = ()

    @property
    def free(self) -> Tensor:
        return torch.cat([field.free for field in self.fields])

    @property
    def blocks(self) -> list[slice]:
        """Each field's part of c."""
        ends = accumulate((len(field.free) for field in self.fields), initial=0)
        return [slice(start, end) for start, end in pairwise(ends)]

    @property
    def width(self) -> int:
        return max(field.form.network.sizes[-2] for field in self.fields)

    @property
    def basis(self) -> Basis:
        """The kind that every field has."""
        return self.fields[0].basis

    def at(self, free: Tensor, standard: Tensor) -> Model:
        parts = zip(self.fields, self.blocks, strict=True)
        fields = tuple(field.with_free(free[block]) for field, block in parts)
        return replace(self, fields=fields, standard=standard)

    def ensembles(self, free: Tensor) -> list[Ensemble]:
        return [f.ensemble(free[:, b]) for f, b in zip(self.fields, self.blocks, strict=True)]

    def values(self, points: Tensor, jets: Sequence[Jet]) -> dict[str, Tensor]:
        """The networks' own jets, as (1, N)."""
        values: dict[str, Tensor] = {}
        for field in self.fields:
            if any(jet.field == field.form.name for jet in jets):
                values |= field.form(field.weights[None], points, jets).values()
        return values


def state_fields(problem: Problem) -> tuple[str, ...]:
    """One field for each equation: those most differentiated, and then with most arguments."""
    equations = [relation.residual for relation in problem.relations if not relation.is_condition]
    orders: dict[str, int] = {}
    for jet in jets_in(*equations):
        orders[jet.field] = max(orders.get(jet.field, 0), len(jet.along))
    ranked = sorted(orders, key=lambda f: (-orders[f], -len(problem.space.arguments[f])))
    return tuple(name for name in problem.fields if name in ranked[: len(equations)])


@dataclass(frozen=True)
class Reshaped:
    """Rows that stand for a column whose errors are not independent, and count as so many."""

    packed: Compression
    count: float


class GaussianPosterior:
    """What every model of one problem shares."""

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        self.problem, self.device = problem, device
        self.unknowns = independent(problem.unknowns)
        self.count = len(problem.parameters)
        self.probes = probe_points(problem.domain).to(device)
        self.data_terms = cache(self._data_terms)
        self.reshaped: dict[int, Term] = {}
        self.row_counts: list[float] = [len(o.data.values) for o in problem.observations]
        self.states = state_fields(problem)
        self.fields = (*self.states, *(name for name in problem.fields if name not in self.states))

    def _data_terms(self, degree: int | None) -> list[Term]:
        problem = self.problem
        return [compressed_term(problem, o, degree).to(self.device) for o in problem.observations]

    def with_reshaped(self, columns: Mapping[int, Reshaped]) -> GaussianPosterior:
        other, problem = copy(self), self.problem
        other.row_counts = [
            columns[index].count if index in columns else count
            for index, count in enumerate(self.row_counts)
        ]
        other.reshaped = {
            i: observation_term(problem, problem.observations[i], own.packed).to(self.device)
            for i, own in columns.items()
        }
        return other

    def measured(self, model: Model) -> list[Term]:
        return [self.reshaped.get(i, term) for i, term in enumerate(self.independent(model))]

    def independent(self, model: Model) -> list[Term]:
        """The measurements' terms under independent errors."""
        if not model.cells:
            return self.data_terms(model.degree)
        pairs = zip(self.problem.observations, model.cells, strict=True)
        return [observation_term(self.problem, *pair).to(self.device) for pair in pairs]

    @cached_property
    def is_linear(self) -> bool:
        """Whether every residual is affine in the fields, whatever the parameters."""
        problem = self.problem
        expressions = [relation.residual for relation in problem.relations]
        expressions += [observation.link(observation.of) for observation in problem.observations]
        return not problem.positive and all(
            is_affine(e, [jet.symbol for jet in jets_in(e)]) for e in expressions
        )

    def numbers(self, standard: Tensor) -> Numbers:
        return Numbers.of(self.problem, standard)
