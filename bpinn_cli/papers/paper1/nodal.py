"""A quadratic stand-in for paper 1's potential that needs only the network's values at nodes.

The field is replaced by its polynomial interpolant, every residual is linearised around a
reference field, and theta is integrated out. What is left, |u(nodes) @ matrix - target|^2 / 2,
costs a tenth of the true potential. It guides searches and proposals; it never accepts a draw.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.polynomials import Polynomials, choose_nodes, degree_for
from bpinn_cli.papers.paper1.posterior import PaperPosterior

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


def nodal_model(
    posterior: PaperPosterior, reference: tuple[Network, Tensor] | None, detail: int = 0
) -> NodalModel:
    """Linearise around a network, or else around the polynomial that fits best."""
    problem = posterior.problem
    coordinates, count = problem.domain.coordinates, len(problem.parameters)
    size = most_nodes(posterior, detail)
    faces = [face.quadrature(2 * size)[0] for face in problem.domain.boundary]
    candidates = torch.cat([problem.domain.interior.quadrature(8 * size)[0], *faces])
    candidates = candidates.to(posterior.device)
    polynomials = Polynomials.around(candidates, degree_for(len(coordinates), size))
    nodes = candidates[choose_nodes(torch.linalg.qr(polynomials(candidates).T).Q.T)]
    cardinal = torch.linalg.inv(polynomials(nodes))
    bases = [
        {
            jet: cardinal @ polynomials(term.points, jet.order(coordinates))
            for jet in term.operator.jets
        }
        for term in posterior.terms
    ]

    def system(values: Tensor, standard: Tensor) -> Tensor:
        """The rows [d/dz, d/dvalues, residual at zero] of the linearised least squares."""
        rows = [torch.eye(count, count + len(nodes) + 1).to(nodes)]
        for term, basis in zip(posterior.terms, bases, strict=True):
            jets = {jet.symbol.name: values[None] @ part for jet, part in basis.items()}
            residual, slopes = posterior.regression(term, jets, standard[None])
            tangent = term.tangent(jets | posterior.parameters(standard[None]))
            by_value = torch.stack([tangent.by_jet[jet] * part for jet, part in basis.items()]).sum(
                0
            )
            jacobian = torch.cat([slopes[0], term.weigh(by_value)])
            rows.append(
                torch.cat([jacobian, residual - torch.cat([standard, values]) @ jacobian]).T
            )
        return torch.cat(rows).nan_to_num(0, 0, 0)

    if reference is None:
        point = nodes.new_zeros(count + len(nodes))
        # A faint pull to zero stands in for the network's prior where nothing else holds a value.
        ridge = torch.eye(len(point), len(point) + 1).to(nodes)[count:] / len(nodes) ** 0.5
        for _ in range(REFERENCE_STEPS):
            rows = torch.cat([system(point[count:], point[:count]), ridge])
            point = -torch.linalg.lstsq(rows[:, :-1], rows[:, -1:], driver="gels").solution[:, 0]
        values, standard = point[count:], point[:count]
    else:
        network, weights = reference
        values = network(weights[None], nodes.T).output()[0]
        standard = posterior.conditional(network, weights[None]).mean[0]
    factor = torch.linalg.qr(system(values, standard), mode="r").R[count:, count:]
    return NodalModel(nodes.T.contiguous(), factor[:, :-1].T.contiguous(), -factor[:, -1])
