"""Inferred errors for the network: each column's least squares, reshaped to match their average."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Felt
from bpinn_cli.noise.inferred import Siblings
from bpinn_cli.noise.likelihoods import white_errors
from bpinn_cli.noise.matching import Matched, matched
from bpinn_cli.noise.selection import MOST_MODELS, PLAIN, Selection
from bpinn_cli.numerics.compression import Compression
from bpinn_cli.numerics.memory import map_batches
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.samplers.base import Outcome
from bpinn_cli.solvers.network.mode import Linearisation
from bpinn_cli.solvers.network.model import Reshaped
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Term


@dataclass(frozen=True)
class Inferred:
    """`reshaped` has one entry a column, or none where the errors are plain beyond doubt.

    `distance` is from the point that it was inferred at to its own best fit, in posterior sds.
    """

    selection: Selection
    reshaped: list[Reshaped]
    doubts: list[tuple[str, str]]
    distance: float = 0.0


def infer_errors(
    point: Linearisation, columns: Mapping[str, Siblings], generator: np.random.Generator
) -> dict[str, Inferred]:
    """Each set of siblings in turn, with the others as they are in the point's system."""
    found = {name: _inferred(point, siblings, generator) for name, siblings in columns.items()}
    return {name: one for name, one in found.items() if one}


def _inferred(
    point: Linearisation, siblings: Siblings, generator: np.random.Generator
) -> Inferred | None:
    system, indices = point.system, siblings.indices
    posterior, sigmas = system.posterior, [float(point.numbers.sigmas[i]) for i in indices]
    independent = posterior.independent(system.model)
    terms = [independent[i].scaled(1 / sigma) for i, sigma in zip(indices, sigmas, strict=True)]
    rows = torch.cat([_rows(point, term) for term in terms], 1)
    watched = system.size + np.arange(posterior.count)
    felt = Felt.of(qr_factor(rows).cpu(), point.without(indices).cpu(), watched)
    directions = torch.from_numpy(felt.directions).to(rows)

    def along_directions(raw: Term) -> Tensor:
        def of_some(part: slice) -> Tensor:
            own = _rows(point, raw.subset(part))
            return torch.cat([directions.T @ own[:-1], own[-1:]]).T.cpu()

        return torch.cat(map_batches(of_some, len(raw.points), 4 * system.size))

    each = torch.cat([along_directions(posterior.data_terms(None)[i]) for i in indices]).numpy()
    if not (noisy := siblings.noisy(errors := each[:, -1])):
        return None
    if noisy is not siblings:
        return _inferred(point, noisy, generator)
    linear = felt.linear(errors, each[:, :-1], siblings.levels)
    signal = errors + torch.cat([o.additive for o in siblings.observations]).numpy()
    selection = siblings.select(linear, signal, MOST_MODELS, generator)
    models = siblings.models(selection, is_linear=True)
    fitted = errors + linear.slopes @ linear.verdict(models[0]).x
    doubts = siblings.excess(
        white_errors(models[0], fitted) / siblings.rows.by_row(np.array(sigmas))
    )
    if selection.forms == [PLAIN]:
        return Inferred(selection, [], doubts)
    match = matched(linear, models, np.array(selection.shares))
    return Inferred(selection, _reshaped(terms, rows, directions, match), doubts, match.distance)


def _rows(point: Linearisation, term: Term) -> Tensor:
    """The term's (columns, rows) at the point, for a sigma of one."""
    system = System(point.system.posterior, point.system.model, [], [term])
    numbers = replace(point.numbers, sigmas=[point.free.new_ones(1, 1)])
    return system.rows(point.free[None], numbers, True)[1][0, :, -len(term.target) :]


def _reshaped(
    terms: Sequence[Term], rows: Tensor, directions: Tensor, match: Matched
) -> list[Reshaped]:
    """The matched rows along the felt directions, and the terms' own, scaled, across the others.

    Those others say nothing to first order, but keep what the data say of a nonlinear model.
    Siblings measure one expression, so the first carries all the rows. The rest keep only what they
    say of their own noise level.
    """
    count, residual = directions.shape[1], rows[-1]
    measured, rest = torch.cat([term.target for term in terms]), sum(term.rest for term in terms)
    basis, upper = torch.linalg.qr(torch.cat([directions.T @ rows[:-1], rows]).T)
    felt, others = basis[:, :count], basis[:, count:]
    to_x = torch.linalg.solve_triangular(upper[:count, :count].T, felt, upper=False, left=False)
    scale = math.sqrt(match.squares[0] / (float((residual @ others).square().sum()) + rest))
    along, target = to_x @ torch.from_numpy(match.rows.T).to(rows), torch.from_numpy(match.target)
    target = torch.cat([(residual + measured) @ along + target.to(rows), scale * measured @ others])
    parts = torch.cat([along, scale * others], 1).split([len(term.target) for term in terms])
    mixing = torch.cat(
        [
            term.weights[:, None] * own if term.weights.dim() == 1 else term.weights @ own
            for term, own in zip(terms, parts, strict=True)
        ]
    )
    points, zero = torch.cat([term.points for term in terms]).cpu(), rows.new_zeros(1).cpu()
    packed = Compression(points, mixing.cpu(), target.cpu(), scale**2 * rest)
    # Columns with the same stated sigma have one level between them.
    spare = [0.0] * (len(terms) - len(match.counts))
    squares, counts = match.squares.tolist() + spare, match.counts.tolist() + spare
    return [Reshaped(packed, counts[0])] + [
        Reshaped(Compression(points[:1], zero, zero, own), count)
        for own, count in zip(squares[1:], counts[1:], strict=True)
    ]


def with_errors(
    outcome: Outcome, columns: Mapping[str, Siblings], found: Mapping[str, Inferred]
) -> Outcome:
    """With what was found, its doubts, and an error model for each draw of the fields."""
    doubts = list(outcome.doubts)
    summaries: dict[str, object] = {}
    draws: dict[str, ErrorDraws] = {}
    for name, one in found.items():
        selection, shares = one.selection, np.array(one.selection.shares)
        siblings = columns[name].among(selection.columns)
        findings = siblings.findings(selection, shares, list(siblings.problem.parameters))
        summaries |= findings.summaries()
        doubts += findings.doubts() + one.doubts
        draws |= siblings.draws(selection, _by_shares(shares, len(outcome.standard)))
    details = outcome.details | {"errors": summaries}
    return replace(outcome, doubts=doubts, details=details, errors=draws)


def _by_shares(shares: ndarray, count: int) -> ndarray:
    """Indices in proportion to the shares along any stretch, by the golden ratio's sequence."""
    places = (np.arange(count) * (math.sqrt(5) - 1) / 2) % 1
    return np.searchsorted(shares.cumsum()[:-1], places)
