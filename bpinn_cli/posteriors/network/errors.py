"""Inferred errors for the network: each column's least squares, reshaped to match their average."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Felt
from bpinn_cli.noise.inferred import InferredColumn
from bpinn_cli.noise.matching import Matched, matched
from bpinn_cli.noise.selection import MOST_MODELS, PLAIN, Selection, select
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
    """`reshaped` is None where the errors are plain beyond doubt.

    `distance` is from the point that it was inferred at to its own best fit, in posterior sds.
    """

    selection: Selection
    reshaped: Reshaped | None
    doubts: list[tuple[str, str]]
    distance: float = 0.0


def infer_errors(
    point: Linearisation, columns: Mapping[str, InferredColumn], generator: np.random.Generator
) -> dict[str, Inferred]:
    """Each column in turn, with the others as they are in the point's system."""
    found = {name: _inferred(point, column, generator) for name, column in columns.items()}
    return {name: one for name, one in found.items() if one}


def _inferred(
    point: Linearisation, column: InferredColumn, generator: np.random.Generator
) -> Inferred | None:
    system, index, observation = point.system, column.index, column.observation
    posterior, level = system.posterior, observation.stated_sigma or observation.sigma_prior
    term = posterior.independent(system.model)[index]
    rows, sigma = _rows(point, term), point.numbers.sigmas[index]
    watched = system.size + np.arange(posterior.count)
    felt = Felt.of(qr_factor(rows / sigma).cpu(), point.without(index).cpu(), watched)
    directions, raw = torch.from_numpy(felt.directions).to(rows), posterior.data_terms(None)[index]

    def along_directions(part: slice) -> Tensor:
        own = _rows(point, raw.subset(part))
        return torch.cat([directions.T @ own[:-1], own[-1:]]).T.cpu()

    each = torch.cat(map_batches(along_directions, len(raw.points), 4 * system.size)).numpy()
    errors = each[:, -1]
    if column.is_overstated(errors, level):
        return None
    linear, signal = felt.linear(errors, each[:, :-1], level), errors + observation.additive.numpy()
    selection = select(linear, column.rows, signal, column.is_additive, MOST_MODELS, generator)
    models, doubts = column.models(selection), []
    if isinstance(level, float):
        fitted = errors + linear.slopes @ linear.verdict(models[0]).x
        doubts = column.excess(models[0].whiten(fitted) / level)
    if selection.forms == [PLAIN]:
        return Inferred(selection, None, doubts)
    match = matched(linear, models, np.array(selection.shares))
    return Inferred(selection, _reshaped(term, rows, directions, match), doubts, match.distance)


def _rows(point: Linearisation, term: Term) -> Tensor:
    """The term's (columns, rows) at the point, for a sigma of one."""
    system = System(point.system.posterior, point.system.model, [], [term])
    numbers = replace(point.numbers, sigmas=[point.free.new_ones(1, 1)])
    return system.rows(point.free[None], numbers, True)[1][0, :, -len(term.target) :]


def _reshaped(term: Term, rows: Tensor, directions: Tensor, match: Matched) -> Reshaped:
    """The matched rows along the felt directions, and the term's own, scaled, across the others.

    Those others say nothing to first order, but keep what the data say of a nonlinear model.
    """
    count, residual = directions.shape[1], rows[-1]
    basis, upper = torch.linalg.qr(torch.cat([directions.T @ rows[:-1], rows]).T)
    felt, others = basis[:, :count], basis[:, count:]
    to_x = torch.linalg.solve_triangular(upper[:count, :count].T, felt, upper=False, left=False)
    scale = math.sqrt(match.squares / (float((residual @ others).square().sum()) + term.rest))
    along, target = to_x @ torch.from_numpy(match.rows.T).to(rows), torch.from_numpy(match.target)
    mixing = torch.cat([along, scale * others], 1)
    target = torch.cat(
        [(residual + term.target) @ along + target.to(rows), scale * term.target @ others]
    )
    weights = term.weights
    mixing = weights[:, None] * mixing if weights.dim() == 1 else weights @ mixing
    packed = Compression(term.points.cpu(), mixing.cpu(), target.cpu(), scale**2 * term.rest)
    return Reshaped(packed, match.count)


def with_errors(
    outcome: Outcome, columns: Mapping[str, InferredColumn], found: Mapping[str, Inferred]
) -> Outcome:
    """With what was found, its doubts, and an error model for each draw of the fields."""
    summaries, draws, doubts = {}, {}, list(outcome.doubts)
    for name, one in found.items():
        selection, shares = one.selection, np.array(one.selection.shares)
        findings = columns[name].findings(selection, shares, list(columns[name].problem.parameters))
        summaries[name] = findings.summary()
        doubts += findings.doubts() + one.doubts
        chosen = _by_shares(shares, len(outcome.standard))
        draws[name] = ErrorDraws(selection.forms, selection.signal, chosen)
    details = outcome.details | {"errors": summaries}
    return replace(outcome, doubts=doubts, details=details, errors=draws)


def _by_shares(shares: ndarray, count: int) -> ndarray:
    """Indices in proportion to the shares along any stretch, by the golden ratio's sequence."""
    places = (np.arange(count) * (math.sqrt(5) - 1) / 2) % 1
    return np.searchsorted(shares.cumsum()[:-1], places)
