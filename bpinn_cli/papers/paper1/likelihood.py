"""The log likelihood of (4.2) for one network, with its gradients and theta's law.

    l(W, z) = -sum(r^2) / 2 over the terms' residuals r,    grad l = -sum(r grad r).

One pass through the network serves any number of values of theta, since only the residuals
depend on it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.network import Jets, Network
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.network.terms import Term
from bpinn_cli.solvers.unknowns import Numbers


class _Group:
    """Terms that need the same derivatives, and so share a pass."""

    def __init__(self, terms: list[Term], coordinates: tuple[str, ...]) -> None:
        self.terms, self.sizes = terms, [len(term.points) for term in terms]
        self.inputs = torch.cat([term.points for term in terms]).T.contiguous()
        self.orders = {jet: jet.order(coordinates) for jet in terms[0].operator.jets}


class Likelihood:
    """It computes in the precision of its terms."""

    def __init__(self, problem: Problem, network: Network, terms: Sequence[Term]) -> None:
        self.problem, self.network, self.terms = problem, network, terms
        self.dtype = terms[0].points.dtype
        self.has_parameters = any(term.operator.parameters for term in terms)
        self.groups = [
            _Group([t for t in terms if tuple(t.operator.jets) == jets], problem.domain.coordinates)
            for jets in dict.fromkeys(tuple(term.operator.jets) for term in terms)
        ]

    def numbers(self, standard: Tensor) -> Numbers:
        """The parameters at z."""
        return Numbers.of(self.problem, standard[None].to(self.dtype))


class LikelihoodAt:
    """The likelihood at (P,) weights, as a function of theta."""

    def __init__(self, likelihood: Likelihood, weights: Tensor) -> None:
        self.likelihood, self.weights = likelihood, weights
        rounded = weights[None].to(likelihood.dtype)
        self.passes = [
            likelihood.network(rounded, group.inputs, group.orders.values())
            for group in likelihood.groups
        ]
        self.jets: list[list[tuple[Term, dict[str, Tensor]]]] = []
        for group, own in zip(likelihood.groups, self.passes, strict=True):
            parts = {
                jet.symbol.name: own.output(order).split_with_sizes(group.sizes, 1)
                for jet, order in group.orders.items()
            }
            self.jets.append(
                [(t, {name: parts[name][k] for name in parts}) for k, t in enumerate(group.terms)]
            )

    def gradient(self, numbers: Numbers) -> Tensor:
        """Of l, in the weights."""
        total = torch.zeros_like(self.weights)
        for group, own, terms in zip(self.likelihood.groups, self.passes, self.jets, strict=True):
            pulls = []
            for term, jets in terms:
                tangent = term.tangent(jets | numbers.values)
                residual = term.weigh(tangent.value) - term.target
                is_diagonal = term.weights.dim() == 1
                pull = residual * term.weights if is_diagonal else residual @ term.weights.T
                pulls.append({jet: pull * slope for jet, slope in tangent.by_jet.items()})
            coefficients: Jets = {
                order: torch.cat([pull[jet] for pull in pulls], 1)
                for jet, order in group.orders.items()
            }
            if coefficients:
                total -= own.gradient(coefficients)[0]
        return total

    def rows(self, numbers: Numbers, every_term: bool = True) -> Tensor:
        """The residuals' slopes in z, and then the residuals, as (parameters + 1, rows)."""
        rows = [
            term.linearise(term.tangent(jets | numbers.values), numbers.slopes)[0]
            for terms in self.jets
            for term, jets in terms
            if every_term or term.operator.parameters
        ]
        return torch.cat(rows, 1).to(self.weights)

    def parameter_law(self, origin: Numbers) -> LinearGaussian:
        """The Gaussian (4.4) of z, if the terms are all that hold theta. `origin` is at z = 0."""
        rows = self.rows(origin, every_term=False)
        prior = torch.eye(len(rows), len(rows) - 1).to(rows)
        return LinearGaussian(qr_factor(torch.cat([rows, prior], 1)[None]))
