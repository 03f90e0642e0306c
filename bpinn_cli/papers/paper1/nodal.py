"""A quadratic stand-in for paper 1's potential that needs only the network's values at nodes.

The field is replaced by its polynomial interpolant, every residual is linearised around a
reference field, and theta is integrated out. What is left, |u(nodes) @ matrix - target|^2 / 2,
costs a tenth of the true potential. It guides searches and proposals; it never accepts a draw.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.gauss_newton import least_squares
from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.polynomials import Polynomials, choose_nodes, degree_for
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.solvers.unknowns import Numbers

REFERENCE_STEPS = 8


@dataclass(frozen=True)
class NodalModel:
    nodes: Tensor
    matrix: Tensor
    target: Tensor

    def single(self) -> NodalModel:
        return replace(self, **{name: part.float() for name, part in vars(self).items()})


def most_nodes(posterior: PaperPosterior, detail: int) -> int:
    """Each step of `detail` has half as many again."""
    dimension = len(posterior.problem.domain.coordinates)
    return int({1: 20, 2: 80, 3: 170}.get(dimension, 260) * 1.5**detail)


class Interpolant:
    """Nodes, and for each term the matrices that take the values there to its derivatives."""

    def __init__(self, posterior: PaperPosterior, detail: int = 0) -> None:
        domain, size = posterior.problem.domain, most_nodes(posterior, detail)
        faces = [face.quadrature(2 * size)[0] for face in domain.boundary]
        candidates = torch.cat([domain.interior.quadrature(8 * size)[0], *faces])
        candidates = candidates.to(posterior.device)
        polynomials = Polynomials.around(candidates, degree_for(len(domain.coordinates), size))
        self.posterior = posterior
        self.nodes = candidates[choose_nodes(torch.linalg.qr(polynomials(candidates).T).Q.T)]
        cardinal = torch.linalg.inv(polynomials(self.nodes))
        self.bases = [
            {
                jet: cardinal @ polynomials(term.points, jet.order(domain.coordinates))
                for jet in term.operator.jets
            }
            for term in posterior.terms
        ]


def nodal_model(interpolant: Interpolant, reference: tuple[Network, Tensor] | None) -> NodalModel:
    """Linearise around a network, or else around the polynomial that fits best."""
    posterior, nodes, bases = interpolant.posterior, interpolant.nodes, interpolant.bases
    problem = posterior.problem
    size, count = len(nodes), len(problem.parameters)

    def rows_at(x: Tensor) -> Tensor:
        """The (1, columns, rows) of least squares at x, which is the values and then z."""
        numbers, columns = Numbers.of(problem, x[:, size:]), size + count + 1
        parts = [torch.cat([torch.eye(size + count).to(x), x])[None, :, size:]]
        for term, basis in zip(posterior.terms, bases, strict=True):
            jets = {jet.symbol.name: x[:, :size] @ part for jet, part in basis.items()}
            tangent = term.tangent(jets | numbers.values)
            chain = [(slice(size), part, tangent.by_jet[jet]) for jet, part in basis.items()]
            out = x.new_zeros(1, columns, len(term.target))
            parts.append(term.linearise(tangent, numbers.slopes, chain, out))
        return torch.cat(parts, 2).nan_to_num(0, 0, 0)

    def with_ridge(x: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        # A faint pull to zero stands in for the network's prior where nothing else holds a value.
        ridge = torch.cat([torch.eye(size + count).to(x), x])[None, :, :size] / size**0.5
        rows = torch.cat([rows_at(x), ridge], 2)
        return rows[:, -1], rows[:, :-1]

    if reference is None:
        zero = nodes.new_zeros(1, size + count)
        x = least_squares(with_ridge, zero, REFERENCE_STEPS, damping=0.0, patience=math.inf).x
    else:
        network, weights = reference
        values = network(weights[None], nodes.T).output()
        x = torch.cat([values, posterior.conditional(network, weights[None]).mean], 1)
    by_value, by_z, residual = rows_at(x)[0].split([size, count, 1])
    at_zero = residual - x @ torch.cat([by_value, by_z])
    # With z's columns first, the rest of the factor is the values' marginal law.
    factor = qr_factor(torch.cat([by_z, by_value, at_zero]))[count:, count:]
    return NodalModel(nodes.T.contiguous(), factor[:, :-1].T.contiguous(), -factor[:, -1])
