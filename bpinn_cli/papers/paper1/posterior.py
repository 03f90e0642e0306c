"""Paper 1's posterior (4.2), apart from its prior on the weights.

    -log density = sum((y - u(s))^2) / (2 sigma^2) + lambda/2 * loss(theta, W) + |z|^2 / 2,

where the loss (4.3) is a sum of mean squares and z is theta in units of its Gaussian prior. Every
residual is affine in theta, so theta given the weights is the Gaussian (4.4), and integrating it
out leaves (2.3).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.polynomials import degree_for
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.numerics.random import Random
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.schema import Problem, Relation
from bpinn_cli.settings import Physics
from bpinn_cli.solvers.base import probe_points
from bpinn_cli.solvers.network.fields import Form
from bpinn_cli.solvers.network.terms import Term, Values, compressed_term, relation_terms
from bpinn_cli.solvers.resolution import reweighting_shift
from bpinn_cli.solvers.unknowns import Numbers

FINEST_LEVEL = 4
COLLOCATION_STREAM = 2**31
"""A branch of the seed that no sampler's step reaches."""


@dataclass(frozen=True)
class ParameterLaw(LinearGaussian):
    """For B networks: the Gaussian (4.4) of z, and the potential of (2.3)."""

    potential: Tensor


@dataclass(frozen=True)
class PaperPosterior:
    """Each `level` has about twice the quadrature nodes and data nodes of the one before."""

    problem: Problem
    physics: Physics
    seed: int = 0
    device: str = "cpu"
    level: int = 0
    is_raw: bool = False
    """Whether the measurements are left uncompressed."""

    def at_level(self, level: int) -> PaperPosterior:
        return self if level == self.level else replace(self, level=level)

    @property
    def degree(self) -> int | None:
        dimension = len(self.problem.domain.coordinates)
        return None if self.is_raw else degree_for(dimension, self._nodes(dimension))

    @cached_property
    def rules(self) -> tuple[tuple[Tensor, Tensor], ...]:
        return tuple(map(self._rule, self.problem.relations))

    @property
    def strengths(self) -> tuple[float, ...]:
        relations = self.problem.relations
        return tuple(self.physics.strength(self.problem.size, r.is_condition) for r in relations)

    @cached_property
    def data_terms(self) -> list[Term]:
        terms = []
        for observation in self.problem.observations:
            assert observation.stated_sigma is not None
            term = compressed_term(self.problem, observation, self.degree)
            terms.append(term.scaled(1 / observation.stated_sigma).to(self.device))
        return terms

    @cached_property
    def physics_terms(self) -> list[Term]:
        return relation_terms(self.problem, self.rules, self.strengths, self.device)

    @property
    def terms(self) -> list[Term]:
        """The terms that the weights' posterior feels."""
        return self.data_terms + (self.physics_terms if self.physics.enabled else [])

    def _nodes(self, dimension: int) -> int:
        if dimension <= 1:
            return int(24 * 2 ** (self.level / 2))
        return int((144 if dimension == 2 else 512) * 2**self.level)

    def _rule(self, relation: Relation) -> tuple[Tensor, Tensor]:
        """Monte Carlo points are independent of the sensors. Opposite faces share them (4.3)."""
        region = relation.region
        if self.physics.collocation == "quadrature":
            return region.quadrature(self._nodes(region.dimension))
        count = self.physics.boundary_points if relation.is_condition else self.physics.points
        random = Random(self.seed, COLLOCATION_STREAM, *sorted(axis for axis, _ in region.fixed))
        points = region.place(random.uniform(count, region.inputs))
        return points, torch.full_like(points[:, 0], 1 / count)

    def form(self, network: Network) -> Form:
        return Form.raw(self.problem.fields[0], self.problem.space, network)

    def jets(self, network: Network, weights: Tensor, terms: list[Term]) -> list[Values]:
        """Each term's, from one pass through the network for all that need the same ones."""
        form = self.form(network)
        found: dict[int, Values] = {}
        for jets in dict.fromkeys(tuple(term.operator.jets) for term in terms):
            alike = {i: t.points for i, t in enumerate(terms) if tuple(t.operator.jets) == jets}
            values = form(weights, torch.cat([*alike.values()]), jets).values()
            parts = {
                name: own.split([*map(len, alike.values())], 1) for name, own in values.items()
            }
            found |= {i: {name: own[k] for name, own in parts.items()} for k, i in enumerate(alike)}
        return [found[index] for index in range(len(terms))]

    def parameters(self, standard: Tensor) -> dict[str, Tensor]:
        return Numbers.of(self.problem, standard).values

    def conditional(self, network: Network, weights: Tensor) -> ParameterLaw:
        """Without the physics, the potential is the data's alone but theta still follows (4.4)."""
        largest = max(len(term.points) for term in self.data_terms + self.physics_terms)
        split = batches(len(weights), largest * max(network.sizes))
        parts = [self._conditional(network, weights[part]) for part in split]
        return ParameterLaw(*map(torch.cat, zip(*parts, strict=True)))

    def _conditional(self, network: Network, weights: Tensor) -> tuple[Tensor, Tensor]:
        terms, count = self.data_terms + self.physics_terms, len(self.problem.parameters)
        origin = Numbers.of(self.problem, weights.new_zeros(len(weights), count))
        rows = [
            term.linearise(term.tangent({**jets, **origin.values}), origin.slopes)
            for term, jets in zip(terms, self.jets(network, weights, terms), strict=True)
        ]
        prior = torch.eye(count + 1, count).to(weights).expand(len(weights), -1, -1)
        law = LinearGaussian(qr_factor(torch.cat([*rows, prior], 2)))
        if self.physics.enabled:
            potential = -law.log_mass
        else:
            potential = torch.cat(rows[: len(self.data_terms)], 2)[:, -1].square().sum(1) / 2
        potential = potential + sum(term.rest for term in self.data_terms) / 2
        return law.factor, potential.nan_to_num(torch.inf, torch.inf)

    def probes(self, network: Network, weights: Tensor) -> Tensor:
        form = self.form(network)
        points = probe_points(self.problem.domain).to(weights)
        return form(weights, points, [Jet(form.name)]).network.output()

    def shift_on_refining(self, network: Network, weights: Tensor) -> float:
        """A bound, in posterior sd, on how far finer nodes and the raw data would move the answer.

        Theta is integrated out of the potential, so its conditional law is compared directly.
        """
        raw_is_cheap = self.problem.size * len(weights) <= BUDGET
        finer = replace(self, level=self.level + 2, is_raw=raw_is_cheap)
        here, there = self.conditional(network, weights), finer.conditional(network, weights)
        moved = (there.upper @ (here.mean - there.mean)[..., None]).norm(dim=(1, 2))
        return reweighting_shift(here.potential - there.potential) + float(moved.mean())
